"""An evaluation's files, and the tables that it prints."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from stagent_jax.errors import InputError, check_format
from stagent_jax.files.writing import write_json
from stagent_jax.rollout.intervals import Estimate, Estimates

FORMAT = 1
RESULTS, REPORT = "results.json", "report.json"

HEADLINES = {
    "eval/reward": "reward",
    "eval/success": "success",
    "eval/greedy_success": "greedy success",
    "eval/vetoed": "hallucination rate",
    "eval/tool_error_rate": "tool error rate",
    "eval/right_refusals": "right refusals",
    "eval/wrong_refusals": "wrong refusals",
    "travelbench/score": "TravelBench, unofficial",
    "travelbench/single_turn/score": "TravelBench single-turn",
    "travelbench/multi_turn/score": "TravelBench multi-turn",
    "travelbench/unsolvable/score": "TravelBench unsolvable",
    "travelbench/unsolvable/false_refusals": "TravelBench false refusals",
    "bfcl/overall": "BFCL v3, overall",
    "bfcl/score": "BFCL v3, questions run",
    "acebench/score": "ACEBench",
    "ifeval/score": "IFEval",
    "mmlu_pro/score": "MMLU-Pro",
    "aime24/score": "AIME 2024",
    "aime25/score": "AIME 2025",
    "live_code_bench/score": "LiveCodeBench",
    "arena_hard/score": "ArenaHard-v2",
}
FAULTS = ("vetoed", "tool_error_rate", "wrong_refusals", "false_refusals")
"""The endings of the figures that are better when lower."""

_IN_PARTS = {"reward": "reward", "vetoed": "hallucinated", "tool_error_rate": "tool errors"}


@dataclasses.dataclass
class Report:
    subject: str
    conditions: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """Of each benchmark."""
    figures: Estimates = dataclasses.field(default_factory=dict)

    def write(self, folder: Path) -> None:
        figures = {name: figure._asdict() for name, figure in self.figures.items()}
        write_json(folder / REPORT, {"format": FORMAT, **vars(self), "figures": figures})
        write_json(folder / RESULTS, {name: figure.value for name, figure in self.figures.items()})

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / REPORT).read_bytes())
            check_format(folder / REPORT, int(stored["format"]), FORMAT)
            figures = {name: Estimate(**figure) for name, figure in stored["figures"].items()}
            return cls(str(stored["subject"]), dict(stored["conditions"]), figures)
        except InputError:
            raise
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise InputError(
                f"{folder} has no readable {REPORT} of one subject. Run that evaluation again, to its end."
            ) from None

    def tables(self) -> str:
        """The headline figures, and then the held-out queries' parts."""
        figures = self.figures
        rows = [[self.subject, "", "95% interval", "queries"]]
        rows += [
            [label, number(name, figure.value), _interval(name, figure), str(figure.queries)]
            for name, label in HEADLINES.items()
            if (figure := figures.get(name))
        ]
        return "\n\n".join(filter(None, [table(rows), self._parts("family"), self._parts("difficulty")]))

    def _parts(self, kind: str) -> str:
        scopes = dict.fromkeys(name.rpartition("/")[0] for name in self.figures if f"eval/{kind}/" in name)
        rows = [[f"By {kind}", "success", "95% interval", *_IN_PARTS.values(), "queries"]]
        for scope in scopes:
            success, *others = (self.figures.get(f"{scope}/{name}") for name in ("success", *_IN_PARTS))
            values = [number(scope, each.value) if each else "-" for each in (success, *others)]
            queries = max((each.queries for each in (success, *others) if each), default=0)
            label = json.dumps(scope.split("/", 2)[2], ensure_ascii=False)[1:-1]
            rows.append([label, values[0], _interval(scope, success), *values[1:], str(queries)])
        return table(rows) if len(scopes) > 1 else ""


def number(name: str, value: float) -> str:
    return f"{value:.1f}" if name.startswith("travelbench/") and name.endswith("score") else f"{value:.3f}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading, and the first column holds the labels."""
    indented = [rows[0], *([f"  {label}", *cells] for label, *cells in rows[1:])]
    first, *widths = (max(map(len, column)) for column in zip(*indented, strict=True))
    return "\n".join(
        "   ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for label, *cells in indented
    )


def _interval(name: str, figure: Estimate | None) -> str:
    if not figure or figure.low is None or figure.high is None:
        return "-"
    return f"{number(name, figure.low)} to {number(name, figure.high)}"
