"""DAPO (arXiv 2503.14476) on the demo's task.

python -m experiments.gspo --config=dapo
"""

import ml_collections

from configs import demo


def get_config() -> ml_collections.ConfigDict:
    config = demo.get_config()
    config.loss.update(kind="grpo", clip_low=0.2, clip_high=0.28, advantage="grpo", aggregation="token")
    config.loss.overlong_buffer = config.agent.max_turn_tokens // 5
    config.rollout.replace_flat = 10  # Dynamic sampling.
    return config
