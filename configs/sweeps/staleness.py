"""How far sampling may run ahead of training: what it costs in reward, and what it saves in time.

    python -m experiments.sweep --config=sweeps/staleness

Compare the seconds only if the trials ran one at a time, on an idle machine.
"""

from configs.sweeps._bases import small
from experiments.sweep import Sweep, grid, seeds

get_config = small


def get_sweep() -> Sweep:
    return Sweep(
        trials=grid({"rollout.staleness": [0, 1, 2, 4]}, seeds(3)),
        metrics=(
            "eval/reward",
            "eval/greedy_success",
            "median/seconds",
            "mean/logprob_gap",
            "mean/staleness",
        ),
    )
