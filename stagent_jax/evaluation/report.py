"""An evaluation's files, and the tables that it prints."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from stagent_jax.errors import InputError, check_format
from stagent_jax.evaluation.benchmark import Headline, Headlines
from stagent_jax.files.writing import write_json
from stagent_jax.report.unscored import percent, unscored_name
from stagent_jax.rollout.intervals import Estimate, Estimates

FORMAT = 1
RESULTS, REPORT = "results.json", "report.json"

_IN_PARTS = {"reward": "reward", "vetoed": "hallucinated", "tool_error_rate": "tool errors"}


@dataclasses.dataclass
class Report:
    subject: str
    conditions: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """Of each benchmark."""
    metrics: Estimates = dataclasses.field(default_factory=dict)
    """They are stored under the key `figures`."""
    headlines: Headlines = dataclasses.field(default_factory=dict)
    by_query: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """Each query's metrics. They are not stored."""

    @property
    def results(self) -> dict[str, float]:
        return {name: float(metric.value) for name, metric in self.metrics.items()}

    def write(self, folder: Path) -> None:
        metrics = {name: metric._asdict() for name, metric in self.metrics.items()}
        stored = {"subject": self.subject, "conditions": self.conditions, "figures": metrics}
        write_json(folder / REPORT, {"format": FORMAT, **stored})
        write_json(folder / RESULTS, self.results)

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / REPORT).read_bytes())
            check_format(folder / REPORT, int(stored["format"]), FORMAT)
            metrics = {name: Estimate(**metric) for name, metric in stored["figures"].items()}
            return cls(str(stored["subject"]), dict(stored["conditions"]), metrics)
        except InputError:
            raise
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise InputError(
                f"{folder} has no readable {REPORT} of one subject. Run that evaluation again, to its end."
            ) from None

    def tables(self) -> str:
        """The headline metrics, and then the held-out queries' parts."""
        rows = [[self.subject, "", "95% interval", "queries", "unscored"]]
        for name, (title, decimals, _) in with_scores(self.headlines, self.conditions).items():
            if metric := self.metrics.get(name):
                cells = number(metric, decimals), interval(metric, decimals), str(metric.queries)
                rows.append([title, *cells, percent(self.unscored(name))])
        return "\n\n".join(filter(None, [table(rows), self._parts("family"), self._parts("difficulty")]))

    def unscored(self, name: str) -> float | None:
        """The fraction of episodes that this metric leaves out, if it is known."""
        return found.value if (found := self.metrics.get(unscored_name(name, self.metrics))) else None

    def _parts(self, kind: str) -> str:
        scopes = dict.fromkeys(name.rpartition("/")[0] for name in self.metrics if f"eval/{kind}/" in name)
        rows = [[f"By {kind}", "success", "95% interval", *_IN_PARTS.values(), "queries", "unscored"]]
        for scope in scopes:
            success, *others = (self.metrics.get(f"{scope}/{name}") for name in ("success", *_IN_PARTS))
            values = [number(each) for each in (success, *others)]
            queries = max((each.queries for each in (success, *others) if each), default=0)
            label = json.dumps(scope.split("/", 2)[2], ensure_ascii=False)[1:-1]
            unscored = percent(self.unscored(f"{scope}/reward"))
            rows.append([label, values[0], interval(success), *values[1:], str(queries), unscored])
        return table(rows) if len(scopes) > 1 else ""


def with_scores(headlines: Headlines, benchmarks: Iterable[str]) -> Headlines:
    """The headlines, and then `NAME/score` for each of these benchmarks."""
    scores = {f"{name}/score": Headline(name) for name in benchmarks}
    return {**headlines, **{name: each for name, each in scores.items() if name not in headlines}}


def number(metric: Estimate | None, decimals: int = 3) -> str:
    return f"{metric.value:.{decimals}f}" if metric else "-"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading, and the first column holds the labels."""
    indented = [rows[0], *([f"  {label}", *cells] for label, *cells in rows[1:])]
    first, *widths = (max(map(len, column)) for column in zip(*indented, strict=True))
    return "\n".join(
        "   ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for label, *cells in indented
    )


def interval(metric: Estimate | None, decimals: int = 3) -> str:
    if not metric or metric.low is None or metric.high is None:
        return "-"
    return f"{metric.low:.{decimals}f} to {metric.high:.{decimals}f}"
