"""The optimizer, the SFT and policy steps, and the schedule of rollouts that feeds them."""

from stagent_jax.training.batching import BatchConfig, policy_minibatches, sft_minibatch
from stagent_jax.training.objectives import LossConfig, policy_objective, sft_objective
from stagent_jax.training.optimizer import OptimizerConfig
from stagent_jax.training.trainer import Trainer, TrainState

__all__ = [
    "BatchConfig",
    "LossConfig",
    "OptimizerConfig",
    "TrainState",
    "Trainer",
    "policy_minibatches",
    "policy_objective",
    "sft_minibatch",
    "sft_objective",
]
