"""Batching, the losses that a step minimises, the optimizer, and the updates."""

from stagent_jax.training.batching import BatchConfig, sft_minibatch
from stagent_jax.training.learner import Learner
from stagent_jax.training.objectives import LossConfig, policy_objective, sft_objective
from stagent_jax.training.optimizer import OptimizerConfig
from stagent_jax.training.trainer import Trainer, TrainState

__all__ = [
    "BatchConfig",
    "Learner",
    "LossConfig",
    "OptimizerConfig",
    "TrainState",
    "Trainer",
    "policy_objective",
    "sft_minibatch",
    "sft_objective",
]
