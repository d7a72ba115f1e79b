"""How far the sampler's log-probs lie from the trainer's for the same weights, in bfloat16 and float32."""

import statistics

from experiments.bench import loop
from experiments.bench.harness import Harness
from experiments.bench.results import Result


def run(harness: Harness) -> list[Result]:
    fields = loop.SMALL | {"steps": 1} if harness.small else {"data.tasks": 64, "steps": 4}
    fields |= {"rollout.staleness": 0, "batch.minibatches": 1, "loss.min_spread": 0}
    results = []
    for dtype in ("bfloat16", "float32"):
        steps = harness.ours(loop.train, fields | {"model.dtype": dtype}).steps
        gap = statistics.fmean(row["logprob_gap"] for row in steps)
        results.append(Result(f"Log-prob gap, {dtype}", "nats/token", gap))
    return results
