"""The gradient with 64 experts against 8, at the same top-k and so the same useful FLOPs."""

import dataclasses

import jax

from experiments.bench import synthetic
from experiments.bench.harness import Harness, median_seconds
from experiments.bench.results import Result, Target
from stagent_jax.model import ModelConfig, Transformer


@dataclasses.dataclass(frozen=True)
class Workload:
    model: ModelConfig
    batch: int
    length: int
    repeats: int


_SHAPES = {"width": 256, "num_layers": 2, "num_heads": 4, "num_kv_heads": 2, "head_dim": 64, "mlp_width": 512}
FULL = Workload(synthetic.TOY.model_copy(update=_SHAPES), batch=16, length=256, repeats=7)
"""The experts do about three quarters of the FLOPs, so the other layers cannot hide their cost."""
SMALL = Workload(synthetic.TOY, batch=2, length=128, repeats=1)


def run(harness: Harness) -> list[Result]:
    work = SMALL if harness.small else FULL
    many, few = (1e3 * harness.ours(measure, work, experts) for experts in (64, 8))
    return [Result("Gradient, 64 experts", "ms", many, few, "8 experts", target=Target("ratio", "<=", 2))]


def measure(work: Workload, experts: int) -> float:
    learner = synthetic.make_learner(Transformer(work.model.model_copy(update={"num_experts": experts})))
    minibatch = synthetic.minibatch(learner, synthetic.random_tokens(work.model, work.batch, work.length))
    return median_seconds(lambda: jax.block_until_ready(learner.gradient(minibatch)), work.repeats)
