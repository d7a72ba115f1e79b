"""GSPO with LoRA on SmolLM2-135M-Instruct, on reasoning-gym's sums and differences of single digits.

    pip install -e '.[reasoning-gym]'
    python -m experiments.gspo --config=reasoning_gym

docs/results.md has its results.
"""

import functools
import re

import ml_collections

import stagent_jax
from stagent_jax.envs import reasoning_gym


def last_number(reply: str) -> str:
    """So small a model writes no answer tags. This accepts the answer in any wording."""
    return ["", *re.findall(r"-?\d+(?:\.\d+)?", reply)][-1]


def get_config() -> ml_collections.ConfigDict:
    config = stagent_jax.default_config()
    config.update(steps=30, checkpoint_every=10, keep_checkpoints=1)
    config.model.update(path="HuggingFaceTB/SmolLM2-135M-Instruct")
    config.model.lora.rank = 8
    config.data.queries = reasoning_gym.rows("chain_sum", max_terms=2, max_digits=1)
    config.data.held_out = 0.4
    config.env.factory = functools.partial(
        reasoning_gym.ReasoningGym, system="Reply with only the answer.", extract=last_number
    )

    config.agent.update(max_tokens=64, max_turn_tokens=20)
    config.engine.update(slots=32, decode_steps=10, prefill_rows=16, prefill_chunk=16, halvings=0)
    config.rollout.update(queries=4, group_size=8, staleness=0, replace_flat=0)
    config.batch.update(minibatches=1, microbatch=1, length_step=192)
    config.loss.min_spread = 0.9  # Only a right answer teaches, and no partial credit.
    config.optimizer.update(learning_rate=3e-4, schedule="linear")
    return config
