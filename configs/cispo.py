"""CISPO (arXiv 2506.13585) on the demo's task.

    python -m experiments.gspo --config=cispo

As in the paper, the ratio has no lower bound, and dynamic sampling and the length penalty are DAPO's. The
cap of 5 is ours.
"""

import ml_collections

from configs import demo


def get_config() -> ml_collections.ConfigDict:
    config = demo.get_config()
    config.loss.update(kind="cispo", clip_low=1.0, clip_high=4.0, advantage="grpo", aggregation="token")
    config.loss.overlong_buffer = config.agent.max_turn_tokens // 5
    config.rollout.replace_flat = 10
    return config
