"""No veto, a soft one and STAgent's hard one, by hallucination rate.

    python -m experiments.sweep --config=sweeps/veto

The veto changes what a reward means, so no reward is compared. The judge finds unsupported facts, and
decides success, in the same way under each. `eval/truncated` shows a policy that stops answering instead.
"""

import ml_collections

from configs.sweeps._bases import small
from experiments.sweep import Sweep, grid, seeds


def get_config() -> ml_collections.ConfigDict:
    # Nearly all that this model invents is in wrong answers, which score under 0.3 in any case. The demo's
    # min_spread would hide the veto from the loss, and the default soft penalty would be a hard one.
    config = small()
    config.loss.min_spread = 0.03
    config.reward.soft_penalty = 0.1
    return config


def get_sweep() -> Sweep:
    return Sweep(
        trials=grid({"reward.veto": ["none", "soft", "hard"]}, seeds(3)),
        metrics=("eval/vetoed", "eval/greedy_vetoed", "eval/greedy_success", "eval/truncated"),
        target_metric="eval/success",
    )
