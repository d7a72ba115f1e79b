"""Several subjects in one table: what `compare` names, and where a score has dropped."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from experiments.evaluate import report
from experiments.evaluate.report import Report
from stagent_jax import load_config
from stagent_jax.config.cascade import TRAINING_STAGES
from stagent_jax.errors import InputError
from stagent_jax.evaluation.comparison import Drop, find_drops
from stagent_jax.files.writing import write_json, write_whole
from stagent_jax.storage.stages import StageFolder, first_change
from stagent_jax.storage.workdir import read_config

_RESERVED = ("llm", "model", "superseded", "trajectories", "checkpoints")
"""Folders that mean something else in a workdir, so no column may be named after them."""


class Column(NamedTuple):
    source: str
    finished: Report | None = None


def read_columns(sources: tuple[str, ...]) -> dict[str, Column]:
    """By a distinct label that can name a folder. A cascade stands for its start and its finished stages."""
    columns: dict[str, Column] = {}
    for source in sources:
        for name, column in _columns_of(source).items():
            label = re.sub(r"[^\w-]+", "_", name).strip("_") or "model"
            while label in columns or label in _RESERVED:
                label += f"_{len(columns) + 1}"
            columns[label] = column
    if len(columns) < 2:
        raise InputError(f"compare has only {sources[0]}. Add another, or give it as model.path.")
    return columns


def _columns_of(source: str) -> dict[str, Column]:
    folder = Path(source).expanduser()
    parts = Path(os.path.abspath(folder)).parts  # noqa: PTH100, as a link keeps its own name.
    name = parts[-2] if parts[-1] == "model" else parts[-1]
    stored = read_config(folder) if _is_workdir(folder) else {}
    if stored.get("command") == "evaluate":
        return {name: Column(source, Report.read(folder))}
    if stored.get("command") == "cascade":
        found = (StageFolder.read(folder / stage) for stage in TRAINING_STAGES)
        stages = {
            each.path.name: Column(str(each.path)) for each in found if each and each.metrics is not None
        }
        if not stages:
            raise InputError(
                f"compare: no stage of the cascade in {source} has finished training. Resume it."
            )
        return {"start": _checked(start)} | stages if (start := stored["model"]["path"]) else stages
    return {name: Column(source) if stored else _checked(source)}


def _checked(model: str) -> Column:
    """So that a mistyped name is refused before those ahead of it have run."""
    try:
        load_config(model)
    except InputError as error:
        raise InputError(f"compare: {error}") from None
    return Column(model)


def _is_workdir(folder: Path) -> bool:
    try:
        return "command" in json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError, TypeError):
        return False


@dataclasses.dataclass(frozen=True)
class Comparison:
    reports: Mapping[str, Report]
    limit: float

    @property
    def drops(self) -> dict[str, list[Drop]]:
        """Of each headline figure that some column has."""
        rows = {name: [each.figures.get(name) for each in self.reports.values()] for name in report.HEADLINES}
        return {
            name: find_drops(row, self.limit, is_fault=name.endswith(report.FAULTS))
            for name, row in rows.items()
            if any(row)
        }

    def write(self, folder: Path) -> None:
        labels, results = list(self.reports), {"drops": float(sum(map(len, self.drops.values())))}
        for label, each in self.reports.items():
            results |= {f"{label}/{name}": figure.value for name, figure in each.figures.items()}
        drops = [
            {"figure": name, **drop._asdict(), "column": labels[drop.column], "best": labels[drop.best]}
            for name, found in self.drops.items()
            for drop in found
        ]
        columns = {label: each.subject for label, each in self.reports.items()}
        write_json(folder / report.REPORT, {"format": report.FORMAT, "columns": columns, "drops": drops})
        write_whole(folder / "comparison.txt", [self.tables(), "\n"])
        write_json(folder / report.RESULTS, results)

    def tables(self) -> str:
        labels, notes = list(self.reports), []
        rows = [["", *(f"{label}  " for label in labels)]]
        for name, drops in self.drops.items():
            figures = [each.figures.get(name) for each in self.reports.values()]
            flagged = {drop.column for drop in drops}
            cells = (report.number(name, figure.value) if figure else "-" for figure in figures)
            title = report.HEADLINES[name]
            rows.append([title, *(cell + (" !" if at in flagged else "  ") for at, cell in enumerate(cells))])
            notes += [
                f"! {title}: {labels[drop.column]} is {drop.share:.1%} worse than {labels[drop.best]}; their "
                f"intervals {'are apart' if drop.beyond_noise else 'overlap, so it may be chance'}."
                for drop in drops
            ]
        notes = notes or [f"No score is over {100 * self.limit:g}% worse than an earlier one."]
        return "\n".join([report.table(rows), "", *notes, *self._mismatches()])

    def _mismatches(self) -> list[str]:
        first: dict[str, str] = {}
        notes = []
        for label, each in self.reports.items():
            for benchmark, conditions in each.conditions.items():
                earlier = first.setdefault(benchmark, label)
                if change := first_change(self.reports[earlier].conditions[benchmark], conditions):
                    notes.append(f"Not alike: {earlier} and {label} ran {benchmark} with other {change}.")
        for benchmark, label in first.items():
            if sum(benchmark in each.conditions for each in self.reports.values()) == 1:
                notes.append(f"Not compared: only {label} ran {benchmark}.")
        return notes
