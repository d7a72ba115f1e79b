"""Loads a user's policy loss, and tries it on a few made-up episodes before a run depends on it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import logging

from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object, name_of

type PolicyLoss = Callable[..., tuple[jax.Array, dict[str, jax.Array]]]
"""Called as `losses.gspo_loss` is."""

_SHARED_METRICS = ("clip_fraction", "ratio")
_LENGTHS = (2, 7, 4, 0)
"""Each made-up episode's sampled tokens. The last row is padding."""


def load_loss(code: Any, clips: dict[str, float]) -> PolicyLoss:
    """Loads `loss.kind`, and puts `loss/` before its metrics.

    It is tried with the `clips` that the run will give it.
    """
    function = load_object(code, "loss.kind")

    def loss(*arrays: Any, **options: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
        result = function(*arrays, **options)
        value, metrics = result if isinstance(result, tuple) else (result, {})
        return value, {name if name in _SHARED_METRICS else f"loss/{name}": metrics[name] for name in metrics}

    _check(loss, clips, f"loss.kind {name_of(code)!r}")
    return loss


def _check(loss: PolicyLoss, clips: dict[str, float], where: str) -> None:
    @jax.jit
    def attempt(logprobs: Any, old: Any, advantages: Any, mask: Any, weights: Any) -> Any:
        with_gradient = jax.value_and_grad(loss, has_aux=True)
        return with_gradient(logprobs, old, advantages, mask, weights=weights, **clips)

    episodes = _made_up()
    try:
        (value, metrics), whole = jax.device_get(attempt(*episodes))
        _, alone = jax.device_get(attempt(*(array[:1] for array in episodes)))
    except Exception as error:
        options = ", ".join(["weights", *clips])
        raise InputError(
            f"{where} failed with {describe(error)}. It must take (logprobs, old_logprobs, advantages, mask, "
            f"*, {options}), work under jax.jit, and return a scalar, or a scalar and a dict of them."
        ) from error
    if wrong := [name for name, value in metrics.items() if np.ndim(value)]:
        raise InputError(f"{where}: its metric {wrong[0]} is not a scalar. Take its losses.episode_mean.")
    if not all(np.isfinite(each).all() for each in (value, whole, *metrics.values())):
        raise InputError(
            f"{where} is not finite on a batch with a row of padding, whose mask is all false. "
            "Average with losses.token_mean or losses.episode_mean."
        )
    if whole[~episodes[3]].any():
        raise InputError(
            f"{where} has a gradient where `mask` is false, on prompts and tools. Apply the mask."
        )
    if not np.allclose(whole[0] * np.count_nonzero(_LENGTHS), alone[0], rtol=1e-2, atol=1e-6):
        logging.warning(
            "%s is not a mean over the episodes that have sampled tokens, as losses.episode_mean is. Its "
            "gradient will depend on batch.microbatch and on the mesh.",
            where,
        )


def _made_up() -> tuple[np.ndarray, ...]:
    """The first episode is on policy, so that no clip hides its gradient."""
    rng, rows, length = np.random.default_rng(0), len(_LENGTHS), max(_LENGTHS) + 1
    old = rng.uniform(-3, -0.5, (rows, length)).astype(np.float32)
    logprobs = old + np.float32(0.01) * np.arange(rows, dtype=np.float32)[:, None]
    mask = np.arange(length)[::-1] < np.array(_LENGTHS)[:, None]
    return logprobs, old, np.array([1, -1, 0.5, 0], np.float32), mask, np.ones(rows, np.float32)
