"""An optimizer update of 4 full-width layers, with its peak memory, against transformers."""

import dataclasses

import jax
import jax.numpy as jnp

from experiments.bench import floors, machine, synthetic
from experiments.bench.harness import Harness, median_seconds
from experiments.bench.results import GIB, Result, Target, scaled
from stagent_jax.errors import RunError
from stagent_jax.model import ModelConfig, Transformer


@dataclasses.dataclass(frozen=True)
class Workload:
    model: ModelConfig
    batch: int
    length: int
    repeats: int


FULL = Workload(synthetic.QWEN.model_copy(update={"num_layers": 4}), batch=4, length=4096, repeats=5)
SMALL = Workload(synthetic.TOY, batch=2, length=32, repeats=1)


def run(harness: Harness) -> list[Result]:
    work = SMALL if harness.small else FULL
    ceilings = harness.ours(floors.ceilings, harness.small)
    floor = ceilings.seconds(floors.train(work.model, work.batch, work.length))
    narrow, wide = (harness.ours(measure, work, dtype) for dtype in ("bfloat16", "float32"))
    tokens = synthetic.random_tokens(work.model, work.batch, work.length)
    peer = harness.peer("train", synthetic.for_transformers(work.model), tokens, work.repeats)
    return [
        Result(
            "Train step, bfloat16 state",
            "ms",
            1e3 * narrow["seconds"],
            scaled(peer.get("seconds"), 1e3),
            "transformers",
            1e3 * floor,
            Target("ratio", ">=", 1.4),
            speedup=True,
            note=f"{floor / narrow['seconds']:.0%} of the floor's rate, at {ceilings}.",
        ),
        Result(
            "Peak memory, bfloat16 state",
            "GiB",
            narrow["bytes"] / GIB,
            scaled(peer.get("bytes"), 1 / GIB),
            "transformers",
            target=Target("ratio", "<=", 1),
        ),
        Result("Train step, float32 state", "ms", 1e3 * wide["seconds"], floor=1e3 * floor),
        Result("Peak memory, float32 state", "GiB", wide["bytes"] / GIB),
    ]


def measure(work: Workload, state_dtype: str) -> dict[str, float]:
    """Returns an update's `seconds` and peak `bytes`, in bfloat16 with the train state in `state_dtype`."""
    learner = synthetic.make_learner(Transformer(work.model, jnp.bfloat16), state_dtype)
    minibatch = synthetic.minibatch(learner, synthetic.random_tokens(work.model, work.batch, work.length))

    def update() -> None:
        metrics = learner.update(minibatch)
        jax.block_until_ready(learner.state)
        if not metrics["grad_norm"] > 0:
            raise RunError(f"The gradient's norm is {metrics['grad_norm']}, so the timing means nothing.")

    return {"seconds": median_seconds(update, work.repeats), "bytes": machine.peak_bytes()}
