"""Each trial's metrics, and their means and intervals over the seeds of each arm."""

import collections
import dataclasses
import json
import math
import statistics
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from experiments.sweep.plan import Plan
from experiments.sweep.trial import Status, Trial, as_text
from stagent_jax.errors import InputError, describe
from stagent_jax.report.curves import Curve
from stagent_jax.report.unscored import unscored_name
from stagent_jax.rollout.intervals import Estimate, estimate
from stagent_jax.storage.logs import is_evaluation, read_metrics

TO_TARGET = "episodes_to_target"

_CURVE_POINTS = 24
"""Few enough that each is a mean of some steps, and its interval is about seeds and not about one batch."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    trial: Trial
    status: Status
    error: str = ""
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    curves: dict[str, Curve] = dataclasses.field(default_factory=dict)
    evaluations: list[tuple[int, dict[str, float]]] = dataclasses.field(default_factory=list)
    """Each with the episodes that were sampled for training before it."""


class Comparison(NamedTuple):
    """One arm on one metric. Unless all its finished trials have the metric, it has no mean."""

    values: dict[int, float]
    """By seed."""
    trials: int
    finished: int
    failed: int
    """A trial may fail by diverging, and then the mean of the others flatters its arm."""
    mean: Estimate | None
    difference: Estimate | None
    """From the first arm, paired by seed."""
    unscored: float | None
    """The mean fraction of episodes that the values leave out."""


@dataclasses.dataclass(frozen=True)
class Results:
    outcomes: list[Outcome]
    arms: dict[str, list[Outcome]]
    """The trials that differ only in their seed."""
    comparisons: dict[str, dict[str, Comparison]]
    """By metric, and then by arm."""


def read_outcome(trial: Trial) -> Outcome:
    status, error = trial.outcome()
    if status != "done":
        return Outcome(trial, status, error)
    try:
        return _finished(trial)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as fault:
        cause = str(fault) if isinstance(fault, InputError) else describe(fault)
        return Outcome(trial, "failed", f"its results cannot be read ({cause})")


def gather(plan: Plan, outcomes: Sequence[Outcome]) -> Results:
    outcomes = [
        dataclasses.replace(each, metrics=each.metrics | _target_metrics(plan, each, outcomes))
        for each in outcomes
    ]
    arms: dict[str, list[Outcome]] = {}
    for each in outcomes:
        arms.setdefault(_arm(each.trial, plan.axes), []).append(each)
    targeted = any("target" in each.metrics for each in outcomes)
    compared = (*plan.sweep.metrics, TO_TARGET) if targeted else plan.sweep.metrics
    return Results(outcomes, arms, {metric: _compare(arms, metric) for metric in compared})


def over_seeds(values: Iterable[float]) -> Estimate:
    """The mean, with Student's 95% interval."""
    return estimate(([value] for value in values), top=None)


def _finished(trial: Trial) -> Outcome:
    """A cascade's metrics are those of its last stage that trains; each stage's also go by its name."""
    stages = _read(trial.folder / "stages.json") if trial.command == "cascade" else None
    last = trial.folder / next(reversed(stages or [""]))
    rows = read_metrics(last)
    if not rows and stages != {}:
        raise InputError(f"{last} has no metrics")
    curves = collections.defaultdict[str, Curve](lambda: Curve(_CURVE_POINTS))
    trained, evaluations, episodes = collections.defaultdict(list), [], 0
    for row in rows:
        for name, value in _numbers(row).items():
            curves[name].add(row["step"], value)
            if not is_evaluation(row):
                trained[name].append(value)
        episodes += row.get("episodes", 0)
        evaluations += [(episodes, _numbers(row))] if is_evaluation(row) else []

    metrics = dict(evaluations[-1][1] if evaluations else {})
    if trained:
        metrics |= {"episodes": episodes, "median/seconds": statistics.median(trained["seconds"])}
    metrics |= {f"mean/{name}": statistics.fmean(values) for name, values in trained.items()}
    for stage, own in (stages or {}).items():
        metrics |= {f"{stage}/{name}": value for name, value in _numbers(own).items()}
    if trial.evaluation:
        scored = _numbers(_read(trial.folder / "evaluation/results.json"))
        metrics |= {f"evaluation/{name}": value for name, value in scored.items()}
    return Outcome(trial, "done", "", metrics, dict(curves), evaluations)


def _target_metrics(plan: Plan, outcome: Outcome, outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The target, and the episodes before the first evaluation that reached it, if one did."""
    metric, target = plan.sweep.target_metric, plan.sweep.target
    if not (outcome.metrics.get("episodes") and metric in outcome.metrics):
        return {}
    if target is None:  # A trial that got worse would set a target that all meet before they start.
        peers = [
            each for each in outcomes if each.trial.seed == outcome.trial.seed and metric in each.metrics
        ]
        improved = [each for each in peers if each.metrics[metric] > _series(each, metric)[0][1]]
        if not improved:
            return {}
        target = min(each.metrics[metric] for each in improved)
    reached = [episodes for episodes, value in _series(outcome, metric) if value >= target]
    return {"target": target} | ({TO_TARGET: reached[0]} if reached else {})


def _series(outcome: Outcome, metric: str) -> list[tuple[int, float]]:
    return [(episodes, row[metric]) for episodes, row in outcome.evaluations if metric in row]


def _compare(arms: dict[str, list[Outcome]], metric: str) -> dict[str, Comparison]:
    comparisons: dict[str, Comparison] = {}
    for arm, outcomes in arms.items():
        values = {each.trial.seed: each.metrics[metric] for each in outcomes if metric in each.metrics}
        states = collections.Counter(each.status for each in outcomes)
        mean = _mean(values.values()) if len(values) == states["done"] else None
        first, gaps = next(iter(comparisons.values()), None), []
        if mean and first and first.mean:
            gaps = [value - first.values[seed] for seed, value in values.items() if seed in first.values]
        counts = len(outcomes), states["done"], states["failed"]
        fractions = [each.metrics.get(unscored_name(metric, each.metrics)) for each in outcomes]
        unscored = statistics.fmean(known) if (known := [x for x in fractions if x is not None]) else None
        comparisons[arm] = Comparison(values, *counts, mean, _mean(gaps), unscored)
    return comparisons


def _mean(values: Collection[float]) -> Estimate | None:
    """Seeds often agree on a coarse metric by chance. An interval of no width would pass for certainty."""
    if not values:
        return None
    mean = over_seeds(values)
    return mean._replace(low=None, high=None) if math.isclose(min(values), max(values)) else mean


def _arm(trial: Trial, axes: Sequence[str]) -> str:
    """With one axis, the value alone."""
    labels = {axis: as_text(trial.labels[axis]) for axis in axes if axis in trial.labels}
    parts = labels.values() if len(axes) == 1 else (f"{axis}={text}" for axis, text in labels.items())
    return ", ".join(parts) if labels else "default"


def _numbers(row: dict[str, Any]) -> dict[str, float]:
    numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
    return {name: value for name, value in numbers.items() if name != "step" and math.isfinite(value)}


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))
