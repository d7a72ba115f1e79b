"""Dr. GRPO (arXiv 2503.20783) on the demo's task.

python -m experiments.gspo --config=dr_grpo
"""

import ml_collections

from configs import demo


def get_config() -> ml_collections.ConfigDict:
    config = demo.get_config()
    config.loss.update(kind="grpo", clip_low=0.2, clip_high=0.2, advantage="mean", aggregation="constant")
    return config
