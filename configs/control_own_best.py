"""A control for `cascade_full`: its last stage imitates the policy's own best episodes, in place of GSPO.

    python -m experiments.cascade --config=control_own_best --fork=runs/full/sft --workdir=runs/own_best

It samples the same queries from the policy as it learns, and keeps the optimizer that was chosen for GSPO.
"""

from typing import Any

import jax
import ml_collections
import numpy as np

from configs import cascade_full
from stagent_jax.losses import episode_mean


def perfect(rewards: np.ndarray, trajectories: Any) -> np.ndarray:
    return (rewards >= 1).astype(np.float32)


def likelihood(
    logprobs: jax.Array,
    old_logprobs: jax.Array,
    advantages: jax.Array,
    mask: jax.Array,
    *,
    weights: jax.Array,
) -> jax.Array:
    return -episode_mean(advantages[:, None] * logprobs, mask)


def get_config() -> ml_collections.ConfigDict:
    config = cascade_full.get_config()
    config.loss.update(kind=likelihood, advantage=perfect, min_spread=0.0)
    return config
