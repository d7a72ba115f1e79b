"""What a training step minimises."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from stagent_jax import losses
from stagent_jax.plugins import Code, name_of
from stagent_jax.settings import Settings
from stagent_jax.training.own_loss import PolicyLoss, load_loss


class Episodes(NamedTuple):
    """A microbatch as a loss sees it: [episodes, tokens], where entry t describes an episode's token t.

    Log-probs and entropies are 0 outside `mask`. A row whose mask is all false is padding.
    """

    logprobs: jax.Array
    entropy: jax.Array
    mask: jax.Array
    advantages: Any = None
    sampler_logprobs: Any = None
    old_logprobs: Any = None
    reference_logprobs: Any = None


type Metrics = dict[str, jax.Array]
type Objective = Callable[[Episodes], tuple[jax.Array, Metrics]]
"""The loss and metrics of one microbatch, each a mean in which episodes count by their `weight`."""

POLICY_LOSSES: dict[str, PolicyLoss] = {
    "gspo": losses.gspo_loss,
    "gspo_token": losses.gspo_token_loss,
    "grpo": losses.grpo_loss,
}
"""Each is proportional to the advantages, which `LossConfig.skips_zeros` relies on."""


class LossConfig(Settings):
    kind: Code = "gspo"
    """RL: `gspo`, `gspo_token`, `grpo`, or your own function, or its `file.py:name` or `module:name`."""
    clip_low: float | None = Field(default=None, ge=0, le=1)
    """RL: how far below 1 the ratio may go. None is the loss's own: 3e-4 for GSPO, 0.2 for GRPO."""
    clip_high: NonNegativeFloat | None = None
    """RL: how far above 1. None is 4e-4 for GSPO, 0.2 for GRPO."""
    min_spread: NonNegativeFloat = 0.0
    """RL: a group whose rewards lie this close gets no advantage. Dividing by the standard deviation would
    otherwise make the least difference between two failures teach as much as a success does."""
    max_weight: PositiveFloat = 2.0
    """RL: the cap on the weight that corrects an episode for staleness and sampler noise."""
    kl: NonNegativeFloat = 0.0
    """RL: the weight of the KL term to the starting policy. At 0 no reference is kept."""
    balance: NonNegativeFloat = 0.0
    """The weight of the router's balance loss."""

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: Any) -> Any:
        if isinstance(kind, str) and kind not in POLICY_LOSSES and ":" not in kind:
            raise ValueError(f"must be one of {', '.join(POLICY_LOSSES)}, or your own as file.py:name")
        return kind

    @property
    def skips_zeros(self) -> bool:
        """Whether episodes with no advantage add nothing to the gradient, and so need not be computed."""
        return name_of(self.kind) in POLICY_LOSSES and not (self.kl or self.balance)


def policy_objective(config: LossConfig) -> Objective:
    clips = config.model_dump(include={"clip_low", "clip_high"}, exclude_none=True)
    policy_loss = POLICY_LOSSES.get(name_of(config.kind)) or load_loss(config.kind, clips)

    def objective(batch: Episodes) -> tuple[jax.Array, Metrics]:
        logprobs, old, mask = batch.logprobs, batch.old_logprobs, batch.mask
        weights = losses.sampler_weights(old, batch.sampler_logprobs, mask, limit=config.max_weight)
        loss, metrics = policy_loss(logprobs, old, batch.advantages, mask, weights=weights, **clips)
        if config.kl:
            metrics["kl"] = losses.kl_penalty(logprobs, batch.reference_logprobs, mask)
            loss += config.kl * metrics["kl"]
        metrics["logprob_gap"] = losses.episode_mean(jnp.abs(old - batch.sampler_logprobs), mask)
        metrics["sampler_weight"] = losses.episode_mean(weights[:, None], mask)
        metrics["entropy"] = losses.episode_mean(batch.entropy, mask)
        return loss, metrics

    return objective


def sft_objective(batch: Episodes) -> tuple[jax.Array, Metrics]:
    return losses.sft_loss(batch.logprobs, batch.mask), {}
