"""Loads a user's policy loss, and tries it on a few made-up episodes before a run depends on it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stagent_jax import losses
from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object, name_of

type PolicyLoss = Callable[..., tuple[jax.Array, dict[str, jax.Array]]]
"""Called as `losses.gspo_loss` is."""

_SHARED_METRICS = ("clip_fraction", "ratio")
_NO_WEIGHT = 1e-9
"""Stands for 0, since a loss may take the logarithm of its weights."""
_LENGTHS = (2, 11, 4, 7, 1, 9, 5, 0)
"""Each made-up episode's sampled tokens. The last row is padding."""
_DRIFTS = (0, 0, 1e-4, 0.01, 0.1, 0.5, 1.5, 0)
"""How far each is off policy, so that some are inside any clip range and some outside it."""


def load_loss(code: Any, clips: dict[str, float], per_token: bool = False) -> PolicyLoss:
    """Loads `loss.kind`, and puts `loss/` before its metrics. The result takes a weight for each token.

    It is tried with the `clips` that the run will give it, and with advantages `per_token` if it has those.
    """
    function, where = load_object(code, "loss.kind"), f"loss.kind {name_of(code)!r}"

    def loss(*arrays: Any, **options: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
        result = function(*arrays, **options)
        value, metrics = result if isinstance(result, tuple) else (result, {})
        return value, {name if name in _SHARED_METRICS else f"loss/{name}": metrics[name] for name in metrics}

    def corrected(logprobs: Any, old: Any, advantages: Any, mask: Any, *, weights: Any, **clips: Any) -> Any:
        """The function gets each episode's mean weight. The gradient of what it multiplies by that is then
        shared out by the tokens' own weights, and that of its other terms is left as it is.
        """
        mean = jnp.maximum(losses.token_mean(weights, mask), _NO_WEIGHT)
        fixed, none = jax.lax.stop_gradient(logprobs), _NO_WEIGHT * mean
        shared = fixed + (logprobs - fixed) * weights / mean[:, None]
        value, metrics = loss(shared, old, advantages, mask, weights=mean, **clips)
        plain, tilted = (loss(x, old, advantages, mask, weights=none, **clips)[0] for x in (logprobs, shared))
        return value + (plain - tilted), metrics

    where += ", given an advantage for each token," if per_token else ""
    _check(corrected, clips, where, _made_up(per_token))
    return corrected


def _check(loss: PolicyLoss, clips: dict[str, float], where: str, episodes: tuple[np.ndarray, ...]) -> None:
    @jax.jit
    def attempt(logprobs: Any, old: Any, advantages: Any, mask: Any, weights: Any) -> Any:
        with_gradient = jax.value_and_grad(loss, has_aux=True)
        return with_gradient(logprobs, old, advantages, mask, weights=weights, **clips)

    try:
        (value, metrics), whole = jax.device_get(attempt(*episodes))
        alone = [jax.device_get(attempt(*_alone(episodes, row)))[1] for row in range(len(_LENGTHS) - 1)]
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
    accumulated = np.concatenate(alone) / len(alone)
    expected = whole[:-1, : accumulated.shape[1]]
    if not np.allclose(accumulated, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()):
        raise InputError(
            f"{where} is not a mean over episodes: an episode's gradient depends on the other rows or on the "
            "padding, so it would change with batch.microbatch and the mesh. Average with "
            "losses.episode_mean. For another mean set loss.aggregation, and put what else depends on other "
            "episodes into loss.advantage."
        )


def _made_up(per_token: bool) -> tuple[np.ndarray, ...]:
    """Rows of one prompt token, the sampled tokens, and padding."""
    rng, rows, positions = np.random.default_rng(0), len(_LENGTHS), np.arange(2 * max(_LENGTHS))
    old = rng.uniform(-6, -0.1, (rows, len(positions)))
    logprobs = np.minimum(old + np.array(_DRIFTS)[:, None] * rng.normal(size=old.shape), 0)
    mask = (positions > 0) & (positions <= np.array(_LENGTHS)[:, None])
    advantages, weights = np.array([1, -1, 0.5, -0.3, 0, 2, -1.5, 0]), rng.uniform(0.5, 1.5, old.shape)
    if per_token:
        advantages = advantages[:, None] * rng.uniform(0.5, 1.5, old.shape) * mask
    return logprobs, old, advantages, mask, weights


def _alone(episodes: tuple[np.ndarray, ...], row: int) -> list[np.ndarray]:
    """One episode as a microbatch of its own, with less padding."""
    return [
        each[row : row + 1, : max(_LENGTHS) + 1] if each.ndim > 1 else each[row : row + 1]
        for each in episodes
    ]
