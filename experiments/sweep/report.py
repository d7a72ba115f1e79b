"""Writes a sweep's results: its tables, `report.html`, `curves.png`, and what it prints."""

import collections
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.sweep import plot
from experiments.sweep.plan import Plan
from experiments.sweep.results import Comparison, Outcome, Results, over_seeds
from experiments.sweep.trial import as_text
from stagent_jax.errors import disk_errors
from stagent_jax.files.writing import write_whole
from stagent_jax.report.charts import Chart
from stagent_jax.report.curves import rounded
from stagent_jax.report.page import TEMPLATES, number, write_page
from stagent_jax.report.unscored import percent, unscored_name
from stagent_jax.rollout.intervals import Estimate
from stagent_jax.runs.summary import printable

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


def draw(plan: Plan, results: Results) -> bool:
    """Whether there was a curve to draw."""
    path = plan.folder / "curves.png"
    if charts := _charts(plan, results):
        with disk_errors(plan.folder):
            plot.draw(charts, path)
    else:
        path.unlink(missing_ok=True)
    return bool(charts)


def table(results: Results) -> str:
    def shown(estimate: Estimate | None) -> str:
        return f"{number(estimate.value)} {_interval(estimate)}".strip() if estimate else "-"

    rows = [["", "seeds", "mean (95% interval)", "difference from the first", "unscored"]]
    for metric, arms in results.comparisons.items():
        rows.append([metric, "", "", "", ""])
        for arm, each in arms.items():
            count = f"{len(each.values)}/{each.trials}" + (f", {each.failed} failed" if each.failed else "")
            cells = count, shown(each.mean), shown(each.difference), percent(each.unscored)
            rows.append([f"  {printable(arm)}", *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _interval(estimate: Estimate) -> str:
    return "" if estimate.low is None else f"({number(estimate.low)} to {number(estimate.high)})"


def _trial_rows(results: Results) -> list[dict[str, Any]]:
    """Every row has the same first columns, whether its trial has metrics or not."""
    labels = dict.fromkeys(label for each in results.outcomes for label in each.trial.labels)
    return [
        {"trial": each.trial.name, **labels, **each.trial.labels, "seed": each.trial.seed}
        | {"status": each.status, "error": each.error, **dict.fromkeys(results.comparisons), **each.metrics}
        for each in results.outcomes
    ]


def _summary_rows(results: Results) -> list[dict[str, Any]]:
    def columns(estimate: Estimate | None, *names: str) -> dict[str, Any]:
        return dict(zip(names, estimate or (None, None, None, 0), strict=False))

    return [
        {"metric": metric, "arm": arm, "trials": each.trials, "finished": each.finished}
        | {"failed": each.failed, "seeds": len(each.values)}
        | columns(each.mean, "mean", "low", "high")
        | columns(each.difference, "difference", "difference_low", "difference_high", "pairs")
        | {"unscored": each.unscored}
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
    names = [metric.removeprefix("mean/").removeprefix("median/") for metric in plan.sweep.metrics]
    if plan.sweep.command == "sft":
        names.append("loss")
    elif "eval/reward" in names:  # A sweep that leaves it out may have rewards that differ in meaning.
        names.append("reward")
    curves = [each.curves for each in results.outcomes]
    names += [  # Beside a mean goes what it leaves out, if that is anything.
        found for name in names for own in curves if (found := unscored_name(name, own)) and own[found].total
    ]
    charts = []
    for name in dict.fromkeys(names):
        series = [
            {"name": arm, "colour": colour, "points": points}
            for colour, (arm, outcomes) in enumerate(results.arms.items())
            if (points := _mean_curve(outcomes, name))
        ]
        note = "On held-out queries" if name.startswith("eval/") else "In training"
        charts += [{"title": name, "note": note, "axis": "step", "series": series}] if series else []
    return charts


def _mean_curve(outcomes: Sequence[Outcome], name: str) -> list[tuple[float, ...]]:
    """The step, the mean and its interval, at each step that all the finished trials have."""
    finished, by_step = [each for each in outcomes if each.status == "done"], collections.defaultdict(list)
    for curve in filter(None, (each.curves.get(name) for each in finished)):
        for step, value in curve.points():
            by_step[step].append(value)
    means = {step: over_seeds(values) for step, values in by_step.items() if len(values) == len(finished)}
    return [(step, *(rounded(each) for each in mean[:3] if each is not None)) for step, mean in means.items()]
