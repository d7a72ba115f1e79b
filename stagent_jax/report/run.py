"""The page of a training run, or of a cascade of them."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stagent_jax.report import charts
from stagent_jax.report.curves import Curve
from stagent_jax.report.episodes import Sample
from stagent_jax.report.page import TEMPLATES, write_page

_STYLES, _SCRIPTS = ("charts.css", "run.css"), ("dom.js", "charts.js", "map.js", "episodes.js", "run.js")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunView:
    name: str
    config: dict[str, Any]
    curves: dict[str, Curve]
    samples: list[Sample]
    episodes: int
    """How many the run has stored in all."""
    has_tokenizer: bool

    @property
    def sections(self) -> dict[str, list[charts.Chart]]:
        return charts.sections(self.curves)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CascadeView:
    stages: dict[str, dict[str, Any] | None]
    """The figures of each stage that has begun; None until it ends."""
    trained: dict[str, dict[str, Any]]
    """`stages.json`."""
    regions: str
    """The split's picture in base 64, if there is one."""


def write_run_page(
    path: Path, name: str, config: dict[str, Any], runs: Sequence[RunView], cascade: CascadeView | None
) -> None:
    write_page(
        path,
        TEMPLATES / "run.html",
        styles=[TEMPLATES / file for file in _STYLES],
        scripts=[TEMPLATES / file for file in _SCRIPTS],
        name=name,
        fields=dict(_flattened(config)),
        runs=runs,
        cascade=cascade,
    )


def _flattened(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
