"""Writes a sweep's results: `results.csv`, `summary.csv`, `report.html` and the table that it prints."""

import collections
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.summary import printable
from experiments.sweep.plan import Plan
from experiments.sweep.results import Comparison, Results, over_seeds
from experiments.sweep.trial import as_text
from stagent_jax.evaluation.intervals import Estimate
from stagent_jax.files.writing import write_whole
from stagent_jax.report.charts import Chart
from stagent_jax.report.curves import rounded
from stagent_jax.report.page import TEMPLATES, figure, write_page

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def write(plan: Plan, results: Results) -> None:
    _write_csv(plan.folder / "results.csv", _trial_rows(results))
    _write_csv(plan.folder / "summary.csv", _summary_rows(results))
    write_page(
        plan.folder / "report.html",
        Path(__file__).with_name("report.html"),
        styles=[TEMPLATES / "charts.css", Path(__file__).with_name("report.css")],
        scripts=[TEMPLATES / "dom.js", TEMPLATES / "charts.js"],
        name=plan.folder.absolute().name,
        sweep=plan.sweep,
        axes=plan.axes,
        results=results,
        ranges={metric: _range(arms) for metric, arms in results.comparisons.items()},
        charts=_charts(plan, results),
        interval=_interval,
    )


def table(results: Results) -> str:
    def shown(estimate: Estimate | None) -> str:
        return f"{figure(estimate.value)} {_interval(estimate)}".strip() if estimate else "-"

    rows = [["", "seeds", "mean (95% interval)", "difference from the first"]]
    for metric, arms in results.comparisons.items():
        rows.append([metric, "", "", ""])
        for arm, each in arms.items():
            count = f"{len(each.values)}/{each.finished}"
            rows.append([f"  {printable(arm)}", count, shown(each.mean), shown(each.difference)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _interval(estimate: Estimate) -> str:
    return "" if estimate.low is None else f"({figure(estimate.low)} to {figure(estimate.high)})"


def _trial_rows(results: Results) -> list[dict[str, Any]]:
    """Every row has the same first columns, whether its trial has figures or not."""
    labels = dict.fromkeys(label for each in results.outcomes for label in each.trial.labels)
    return [
        {"trial": each.trial.name, **labels, **each.trial.labels, "seed": each.trial.seed}
        | {"status": each.status, "error": each.error, **dict.fromkeys(results.comparisons), **each.figures}
        for each in results.outcomes
    ]


def _summary_rows(results: Results) -> list[dict[str, Any]]:
    return [
        {"metric": metric, "arm": arm, "finished": each.finished, "seeds": len(each.values)}
        | dict(zip(("mean", "low", "high"), each.mean or [None] * 3, strict=False))
        | dict(
            zip(
                ("difference", "difference_low", "difference_high"),
                each.difference or [None] * 3,
                strict=False,
            )
        )
        for metric, arms in results.comparisons.items()
        for arm, each in arms.items()
    ]


def _write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    columns, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerows(map(_cell, cells) for cells in [columns, *(map(row.get, columns) for row in rows)])
    write_whole(path, [text.getvalue()])


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _range(arms: dict[str, Comparison]) -> tuple[float, float]:
    """What a metric's plot must span."""
    values = [value for each in arms.values() for value in each.values.values()]
    values += [end for each in arms.values() if each.mean for end in each.mean[1:3] if end is not None]
    low, high = min(values, default=0), max(values, default=0)
    return (low, high) if low < high else (low - 1, high + 1)


def _charts(plan: Plan, results: Results) -> list[Chart]:
    """An arm's curve has the steps that all its finished trials have."""
    names = [metric.removeprefix("mean/").removeprefix("median/") for metric in plan.sweep.metrics]
    charts = []
    for name in dict.fromkeys([*names, "loss" if plan.sweep.command == "sft" else "reward"]):
        series = []
        for colour, (arm, outcomes) in enumerate(results.arms.items()):
            by_step = collections.defaultdict(list)
            for curve in filter(None, (each.curves.get(name) for each in outcomes)):
                for step, value in curve.points():
                    by_step[step].append(value)
            means = {step: over_seeds(each) for step, each in by_step.items() if len(each) == len(outcomes)}
            points = [
                (step, *(rounded(v) for v in mean[:3] if v is not None)) for step, mean in means.items()
            ]
            series += [{"name": arm, "colour": colour, "points": points}] if points else []
        note = "On held-out queries" if name.startswith("eval/") else "In training"
        charts += [{"title": name, "note": note, "axis": "step", "series": series}] if series else []
    return charts
