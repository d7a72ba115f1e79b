"""An optimizer update of 4 full-width layers, with its peak memory, against transformers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from experiments.bench import floors, machine, packing, synthetic
from experiments.bench.harness import Harness, median_seconds
from experiments.bench.results import GIB, Result, Target, scaled
from stagent_jax.errors import RunError
from stagent_jax.model import ModelConfig, Transformer


@dataclasses.dataclass(frozen=True)
class Workload:
    model: ModelConfig
    groups: int
    batch: int
    """Episodes in a group. transformers takes one group in each pass."""
    system: int
    """Tokens that all the episodes start with."""
    query: int
    """Tokens that follow those in all of a group."""
    length: int
    repeats: int

    @property
    def prompt(self) -> int:
        return max(self.system + self.query, 1)

    def tokens(self) -> np.ndarray:
        tokens = synthetic.random_tokens(self.model, self.groups, self.batch, self.length)
        tokens[:, :, : self.system + self.query] = tokens[:, :1, : self.system + self.query]
        tokens[:, :, : self.system] = tokens[0, 0, : self.system]
        return tokens


_LAYERS = synthetic.QWEN.model_copy(update={"num_layers": 4})
FULL = Workload(_LAYERS, groups=1, batch=4, system=0, query=0, length=4096, repeats=5)
SHARED = Workload(
    _LAYERS, 4, 8, packing.SYSTEM, packing.QUERY, packing.SYSTEM + packing.QUERY + packing.OWN, 5
)
SMALL = Workload(synthetic.TOY, groups=1, batch=2, system=0, query=0, length=32, repeats=1)


def run(harness: Harness) -> list[Result]:
    work, shared = (
        (SMALL, dataclasses.replace(SMALL, groups=2, system=8, query=8)) if harness.small else (FULL, SHARED)
    )
    ceilings = harness.ours(floors.ceilings, harness.small)
    floor = ceilings.seconds(floors.train(work.model, work.batch, work.length))
    narrow, wide = (harness.ours(measure, work, dtype) for dtype in ("bfloat16", "float32"))
    peer, shared_peer = (
        harness.peer(
            "train", synthetic.for_transformers(each.model), each.tokens(), each.prompt, each.repeats
        )
        for each in (work, shared)
    )
    return [
        Result(
            "Train step, bfloat16 state",
            "ms",
            1e3 * narrow["seconds"],
            scaled(peer.get("seconds"), 1e3),
            "transformers",
            1e3 * floor,
            Target("ratio", ">=", 1.5),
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
        Result(
            "Train step, bfloat16 state, shared prompts",
            "ms",
            1e3 * harness.ours(measure, shared, "bfloat16")["seconds"],
            scaled(shared_peer.get("seconds"), 1e3),
            "transformers",
            target=Target("ratio", ">=", 6),
            speedup=True,
        ),
        Result("Train step, float32 state", "ms", 1e3 * wide["seconds"], floor=1e3 * floor),
        Result("Peak memory, float32 state", "GiB", wide["bytes"] / GIB),
    ]


def measure(work: Workload, state_dtype: str) -> dict[str, float]:
    """Returns an update's `seconds` and peak `bytes`, in bfloat16 with the train state in `state_dtype`."""
    learner = synthetic.make_learner(Transformer(work.model, jnp.bfloat16), state_dtype)
    minibatch = synthetic.minibatch(learner, work.tokens().reshape(-1, work.length), work.prompt)

    def update() -> None:
        metrics = learner.update(minibatch)
        jax.block_until_ready(learner.state)
        if not metrics["grad_norm"] > 0:
            raise RunError(f"The gradient's norm is {metrics['grad_norm']}, so the timing means nothing.")

    return {"seconds": median_seconds(update, work.repeats), "bytes": machine.peak_bytes()}
