"""`sweeps/veto` on the whole agent's pool, with five seeds that go on from one `cascade_full`'s second SFT.

    python -m experiments.sweep --config=sweeps/veto_full --fork=runs/full/sft

It is scored on the families whose answers have several facts.
"""

import ml_collections

from configs.sweeps._bases import full_cascade
from experiments.sweep import Sweep, grid, seeds
from tools_env.tasks.families import FAMILIES

_AT_MOST_ONE_FACT = ("open_nearby", "faster_mode", "missing_fact", "arrival_sum", "fare_sum", "decline")


def get_config() -> ml_collections.ConfigDict:
    config = full_cascade()
    config.loss.min_spread, config.reward.soft_penalty = 0.03, 0.1  # For the reasons in `veto.py`.
    return config


def get_sweep() -> Sweep:
    families = [name for name in FAMILIES if name not in _AT_MOST_ONE_FACT]
    metrics = ("vetoed", "greedy_vetoed", "greedy_success", "wrong_refusals", "truncated")
    return Sweep(
        command="cascade",
        trials=grid({"reward.veto": ["none", "soft", "hard"]}, seeds(5)),
        evaluation={"data.families": families, "eval.queries": 720},
        metrics=tuple(f"evaluation/eval/{name}" for name in metrics),
        target_metric="",
    )
