"""AdamW with gradient clipping and a learning-rate schedule."""

from collections.abc import Callable
from typing import Literal

import jax
import optax
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from stagent_jax.model.sharding import PyTree
from stagent_jax.settings import Settings

_UNDECAYED = ("scale", "query_bias", "key_bias", "value_bias")


class OptimizerConfig(Settings):
    learning_rate: NonNegativeFloat = 1e-6
    """AdamW's, at its peak."""
    final_norm_factor: NonNegativeFloat = 1.0
    """Multiplies the rate of the last norm's scale, which sets how sharp the policy is. At a rate that the
    other weights can bear, a short run hardly moves it."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the rate rises to its peak."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls after the warm-up."""
    final_fraction: float = Field(default=0.1, ge=0, le=1)
    """The fraction of the rate that is left at the last step, unless it is constant."""
    beta1: float = Field(default=0.9, ge=0, lt=1)
    """The decay of Adam's mean gradient."""
    beta2: float = Field(default=0.99, ge=0, lt=1)
    """The decay of Adam's mean squared gradient."""
    eps: PositiveFloat = 1e-8
    """Added to Adam's denominator."""
    weight_decay: NonNegativeFloat = 0.0
    """Applies to every weight but the biases and the norms' scales."""
    max_grad_norm: PositiveFloat = 1.0
    """A gradient with a larger global norm is scaled down to this."""


def make_schedule(config: OptimizerConfig, steps: int, updates_per_step: int = 1) -> optax.Schedule:
    """The rate at each update. The warm-up starts above 0, so that no batch is wasted."""
    peak, warmup = config.learning_rate, config.warmup_steps * updates_per_step
    rest = max(steps * updates_per_step - warmup, 1)
    decay = {
        "constant": optax.constant_schedule(peak),
        "linear": optax.linear_schedule(peak, peak * config.final_fraction, rest),
        "cosine": optax.cosine_decay_schedule(peak, rest, config.final_fraction),
    }[config.schedule]
    if not warmup:
        return decay
    return optax.join_schedules([optax.linear_schedule(peak / (warmup + 1), peak, warmup), decay], [warmup])


def make_optimizer(config: OptimizerConfig, schedule: optax.Schedule) -> optax.GradientTransformation:
    def where(test: Callable[[tuple], bool]) -> Callable[[PyTree], PyTree]:
        return lambda params: jax.tree.map_with_path(lambda path, _: test(path), params)

    return optax.chain(
        optax.clip_by_global_norm(config.max_grad_norm),
        optax.scale_by_adam(config.beta1, config.beta2, config.eps),
        optax.add_decayed_weights(config.weight_decay, where(lambda path: path[-1].key not in _UNDECAYED)),
        optax.masked(optax.scale(config.final_norm_factor), where(lambda path: path[0].key == "final_norm")),
        optax.scale_by_learning_rate(schedule),
    )
