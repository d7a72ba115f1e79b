"""Several subjects in one table: what `compare` names, and where a score has dropped."""

import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stagent_jax.config.cascade import TRAINING_STAGES
from stagent_jax.errors import InputError
from stagent_jax.evaluation import report
from stagent_jax.evaluation.benchmark import Headlines
from stagent_jax.evaluation.report import Report
from stagent_jax.files.writing import write_json, write_whole
from stagent_jax.model.pretrained import load_config
from stagent_jax.report.unscored import percent
from stagent_jax.rollout.intervals import Estimate, Estimates, estimate
from stagent_jax.storage.stages import StageFolder, first_change
from stagent_jax.storage.workdir import read_config

TABLE = "comparison.txt"
RESERVED = ("llm", "model", "superseded", "trajectories", "checkpoints")
"""Folders that mean something else in a workdir, so no column or benchmark may be named after them."""


class Column(NamedTuple):
    source: str
    finished: Report | None = None


def read_columns(sources: tuple[str, ...]) -> dict[str, Column]:
    """The columns, by labels that can name folders. A cascade gives its start and its finished stages."""
    columns: dict[str, Column] = {}
    for source in sources:
        for name, column in _columns_of(source).items():
            label = re.sub(r"[^\w-]+", "_", name).strip("_") or "model"
            while label in columns or label in RESERVED:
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
    """Refuses a mistyped name before the columns ahead of it have run."""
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


class Drop(NamedTuple):
    column: int
    best: int
    """The earlier column that it is measured against."""
    fraction: float
    """How much of that column's score is lost."""
    beyond_noise: bool
    """Whether the two intervals do not overlap."""


def find_drops(row: Sequence[Estimate | None], limit: float, *, is_fault: bool = False) -> list[Drop]:
    """The columns that are lower than the best before them by more than `limit`, relative to that best.

    With `is_fault` the row is a rate of faults, and the score is the fraction without one. Otherwise a rise
    from one fault in a thousand to two would count as 100%.
    """
    known = {column: each for column, each in enumerate(row) if each}
    scores = {column: 1 - each.value if is_fault else each.value for column, each in known.items()}
    drops = []
    for column in list(known)[1:]:
        best = max((earlier for earlier in known if earlier < column), key=scores.__getitem__)
        lost = scores[best] - scores[column]
        fraction = lost / abs(scores[best]) if scores[best] else float(lost > 0)
        if fraction > limit and not math.isclose(fraction, limit):
            drops.append(Drop(column, best, fraction, _apart(known[best], known[column])))
    return drops


def _apart(one: Estimate, other: Estimate) -> bool:
    lower, upper = sorted((one, other), key=lambda each: each.value)
    return lower.high is not None and upper.low is not None and lower.high < upper.low


@dataclasses.dataclass(frozen=True)
class Comparison:
    reports: Mapping[str, Report]
    limit: float
    headlines: Headlines = dataclasses.field(default_factory=dict)

    @property
    def drops(self) -> dict[str, list[Drop]]:
        """The drops in each headline metric that some column has."""
        return {
            name: find_drops(row, self.limit, is_fault=headline.is_fault)
            for name, headline in self._shown.items()
            if any(row := self._row(name))
        }

    @property
    def differences(self) -> dict[str, Estimates]:
        """Each later column's headline metrics less the first's, paired by query, where both have queries."""
        first, *later = self.reports
        found: dict[str, Estimates] = {}
        for label, name in itertools.product(later, self._shown):
            pairs = zip(self.reports[first].by_query, self.reports[label].by_query, strict=False)
            if gaps := [[new[name] - old[name]] for old, new in pairs if name in old and name in new]:
                gap = estimate(gaps, top=None)  # An interval of no width would pass for certainty.
                found.setdefault(label, {})[name] = (
                    gap._replace(low=None, high=None) if gap.low == gap.high else gap
                )
        return found

    @property
    def results(self) -> dict[str, float]:
        results = {"drops": float(sum(map(len, self.drops.values())))}
        for label, each in self.reports.items():
            results |= {f"{label}/{name}": value for name, value in each.results.items()}
        return results

    def write(self, folder: Path) -> None:
        labels = list(self.reports)
        drops = [
            {
                "figure": name,
                "column": labels[drop.column],
                "best": labels[drop.best],
                "share": drop.fraction,
                "beyond_noise": drop.beyond_noise,
            }
            for name, found in self.drops.items()
            for drop in found
        ]
        columns = {label: each.subject for label, each in self.reports.items()}
        differences = {
            label: {name: each._asdict() for name, each in own.items()}
            for label, own in self.differences.items()
        }
        stored = {"columns": columns, "drops": drops, "differences": differences}
        write_json(folder / report.REPORT, {"format": report.FORMAT, **stored})
        write_whole(folder / TABLE, [self.tables(), "\n"])
        write_json(folder / report.RESULTS, self.results)

    def tables(self) -> str:
        labels, notes = list(self.reports), []
        rows = [["", *(f"{label}  " for label in labels)]]
        for name, drops in self.drops.items():
            (title, decimals, _), flagged = self._shown[name], {drop.column for drop in drops}
            cells = (report.number(metric, decimals) for metric in self._row(name))
            rows.append([title, *(cell + (" !" if at in flagged else "  ") for at, cell in enumerate(cells))])
            if any(unscored := [each.unscored(name) for each in self.reports.values()]):
                rows.append(["  unscored", *(f"{percent(each)}  " for each in unscored)])
            notes += [
                f"! {title}: {labels[drop.column]} is {drop.fraction:.1%} worse than {labels[drop.best]}; "
                f"their intervals {'are apart' if drop.beyond_noise else 'overlap, so it may be chance'}."
                for drop in drops
            ]
        notes = notes or [f"No score is over {100 * self.limit:g}% worse than an earlier one."]
        paired = itertools.starmap(self._against_first, self.differences.items())
        return "\n\n".join([report.table(rows), *paired, "\n".join([*notes, *self._mismatches()])])

    def _against_first(self, label: str, differences: Estimates) -> str:
        rows = [[f"{label} against {next(iter(self.reports))}", "", "95% interval"]]
        for name, each in differences.items():
            title, decimals, _ = self._shown[name]
            rows.append([title, f"{each.value:+.{decimals}f}", report.interval(each, decimals)])
        return report.table(rows)

    @property
    def _shown(self) -> Headlines:
        benchmarks = (name for each in self.reports.values() for name in each.conditions)
        return report.with_scores(self.headlines, benchmarks)

    def _row(self, name: str) -> list[Estimate | None]:
        return [each.metrics.get(name) for each in self.reports.values()]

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
