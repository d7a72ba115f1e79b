"""REINFORCE leave-one-out (arXiv 2402.14740) on the demo's task.

    python -m experiments.gspo --config=rloo

The paper also takes a KL penalty from the reward, against a learnt reward model's flaws. This has none.
"""

import ml_collections

from configs import demo


def get_config() -> ml_collections.ConfigDict:
    config = demo.get_config()
    config.loss.update(kind="grpo", advantage="rloo", aggregation="constant")  # An episode is one action.
    config.batch.minibatches = 1  # So every ratio is 1, and the gradient is that of REINFORCE.
    return config
