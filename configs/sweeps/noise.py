"""Sends none, a quarter or all of the noise region to RL, beside the learnable queries.

    python -m experiments.sweep --config=sweeps/noise

The arms of a seed share both SFT stages, and have the same RL steps.
"""

from configs.sweeps._bases import small_cascade
from experiments.sweep import Sweep, grid, seeds

get_config = small_cascade


def get_sweep() -> Sweep:
    return Sweep(
        command="cascade",
        trials=grid({"cascade.curriculum.keep_noise": [0.0, 0.25, 1.0]}, seeds(3)),
        metrics=("eval/reward", "eval/greedy_success", "mean/flat_groups"),
    )
