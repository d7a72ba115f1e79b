"""No veto against STAgent's hard one, with five seeds that go on from one `cascade_full`'s second SFT.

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
    config.steps = 60
    config.loss.min_spread = 0.03  # Or the loss would not see the veto among wrong answers.
    return config


def get_sweep() -> Sweep:
    families = [name for name in FAMILIES if name not in _AT_MOST_ONE_FACT]
    metrics = ("vetoed", "greedy_vetoed", "greedy_success", "wrong_refusals", "truncated")
    return Sweep(
        command="cascade",
        trials=grid({"reward.veto": ["none", "hard"]}, seeds(5)),
        evaluation={"data.families": families, "eval.queries": 720},
        metrics=tuple(f"evaluation/eval/{name}" for name in metrics),
        target_metric="",
    )
