"""A control for `cascade_full`: RL's time goes to more SFT, on the teacher's answers to new tasks.

python -m experiments.sft --config=control_more_sft --workdir=runs/more_sft
"""

import ml_collections

from configs import cascade_full


def get_config() -> ml_collections.ConfigDict:
    config = cascade_full.get_config()
    config.steps = 1900
    config.model.path, config.model.architecture = "runs/full/sft/model", None
    config.data.update(tasks=12_000, task_seed=2, skip_long=True)
    config.batch.conversations, config.loss.balance = (
        config.cascade.sft.conversations,
        config.cascade.sft.balance,
    )
    config.optimizer = config.cascade.sft.optimizer
    return config
