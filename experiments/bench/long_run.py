"""Resident memory along a run of 500 small steps, with a checkpoint after each tenth of them."""

import itertools
import statistics

from experiments.bench import loop
from experiments.bench.harness import Harness
from experiments.bench.results import Result, Target


def run(harness: Harness) -> list[Result]:
    steps, fields = (10, loop.SMALL) if harness.small else (500, {"rollout.queries": 2, "engine.slots": 16})
    tenth = steps // 10
    record = harness.ours(loop.train, fields | {"steps": steps, "checkpoint_every": tenth})
    resident = [row["resident_bytes"] / 2**20 for row in record.steps]
    tenths = [statistics.median(some) for some in itertools.batched(resident, tenth)]
    return [
        Result(
            f"Resident memory, steps {9 * tenth + 1}-{steps}",
            "MiB",
            tenths[-1],
            tenths[2],  # By then most shapes have compiled, and checkpoints have been written.
            f"steps {2 * tenth + 1}-{3 * tenth}",
            target=Target("ratio", "<=", 1.02),
            note=f"The median of each tenth is {', '.join(f'{each:.0f}' for each in tenths)} MiB.",
        )
    ]
