"""The time and peak memory of a GSPO step with ten times the episodes."""

import statistics

from experiments.bench import loop
from experiments.bench.harness import Harness
from experiments.bench.results import GIB, Result, Target

_GROUP_SIZE, _FACTOR = 4, 10


def run(harness: Harness) -> list[Result]:
    queries, fields = (2, loop.SMALL | {"steps": 2}) if harness.small else (16, {"steps": 7})
    fields |= {
        "data.tasks": fields["steps"] * _FACTOR * queries,
        "rollout.group_size": _GROUP_SIZE,
        "rollout.staleness": 0,  # So that each step samples its own episodes,
        "optimizer.learning_rate": 0,  # and both runs have the same policy.
        "loss.balance": 0.01,  # Trains zero-variance groups too, so that their number does not matter.
    }
    many, few = (
        harness.ours(loop.train, fields | {"rollout.queries": count})
        for count in (_FACTOR * queries, queries)
    )
    episodes, target = queries * _GROUP_SIZE, Target("ratio", "<=", _FACTOR)

    def compare(what: str, unit: str, ours: float, peer: float) -> Result:
        work = f"{what}, {_FACTOR * episodes} episodes"
        return Result(work, unit, ours, peer, f"{episodes} episodes", target=target)

    return [
        compare("Step", "s", _step_seconds(many), _step_seconds(few)),
        compare("Peak memory", "GiB", many.peak_bytes / GIB, few.peak_bytes / GIB),
    ]


def _step_seconds(record: loop.Record) -> float:
    """The median of the steps that compiled nothing, or else the quickest."""
    warm = [row["seconds"] for row in record.steps if not row["compile_seconds"]]
    return statistics.median(warm) if warm else min(row["seconds"] for row in record.steps)
