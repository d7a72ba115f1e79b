"""Teaches SmolLM2-135M-Instruct the demo's tools, from the scripted teacher's conversations.

    python -m experiments.sft --config=smollm2_sft --workdir=runs/smollm2_sft

`smollm2` continues with GSPO. docs/results.md has the results of both.
"""

import ml_collections

from configs import smollm2


def get_config() -> ml_collections.ConfigDict:
    config = smollm2.get_config()
    config.update(steps=60, checkpoint_every=20)
    config.data.update(tasks=360, task_seed=0)
    config.batch.conversations = 6
    config.optimizer.update(learning_rate=4e-4, warmup_steps=4)
    return config
