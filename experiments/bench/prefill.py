"""Prefilling 64 prompts of 1,024 tokens, against transformers and the matmul rate."""

from experiments.bench import floors, generation
from experiments.bench.harness import Harness
from experiments.bench.results import Result, Target, rate


def run(harness: Harness) -> list[Result]:
    work = generation.SMALL if harness.small else generation.FULL  # As in `decode`, so one run serves both.
    ceilings = harness.ours(floors.ceilings, harness.small)
    ours, peer = generation.compare(harness, work)
    tokens = work.batch * work.length
    floor = ceilings.seconds(floors.prefill(work.model, work.batch, work.length))
    return [
        Result(
            f"Prefill, {work.batch} x {work.length:,}",
            "tok/s",
            tokens / ours["prefill"],
            rate(tokens, peer.get("prefill")),
            "transformers",
            tokens / floor,
            Target("ratio", ">=", 1.3),
            note=f"{floor / ours['prefill']:.0%} of the floor's rate, at {ceilings}.",
        )
    ]
