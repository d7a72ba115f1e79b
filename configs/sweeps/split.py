"""STAgent's split of the learnable queries between SFT and RL, against a random split of the same sizes.

    python -m experiments.sweep --config=sweeps/split

The arms of a seed share all stages up to the probe, and have the same RL steps.
"""

from configs.sweeps._bases import small_cascade
from experiments.sweep import Sweep, grid, seeds

get_config = small_cascade


def get_sweep() -> Sweep:
    return Sweep(
        command="cascade",
        trials=grid({"cascade.curriculum.split": ["random", "mean"]}, seeds(3)),
        metrics=("eval/reward", "eval/greedy_success", "sft/eval/reward", "mean/flat_groups"),
    )
