"""GSPO against GRPO on the mixture of experts, each with and without routing replay.

    python -m experiments.sweep --config=sweeps/loss

Each loss has its own clip range, and all else is equal. The learning rate was chosen for GSPO.
"""

import ml_collections

from configs.sweeps._bases import small
from experiments.sweep import Sweep, grid, named, seeds


def get_config() -> ml_collections.ConfigDict:
    config = small()
    config.batch.minibatches = 4  # As in the GSPO paper. The losses differ only after a step's first update.
    config.optimizer.learning_rate /= 2  # For twice the demo's updates.
    return config


def get_sweep() -> Sweep:
    arms = {
        f"{kind}{suffix}": {
            "loss.kind": kind,
            "loss.clip_low": None,
            "loss.clip_high": None,
            "rollout.routes": routes,
        }
        for kind in ("gspo", "grpo")
        for suffix, routes in (("", "compare"), ("+replay", "replay"))
    }
    return Sweep(
        trials=grid(named("loss", arms), seeds(3)),
        metrics=(
            "eval/reward",
            "eval/greedy_success",
            "mean/clip_fraction",
            "mean/routing_gap",
            "mean/entropy",
        ),
    )
