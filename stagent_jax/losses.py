"""Advantages and losses, as functions of arrays.

`mask` marks the tokens that the policy sampled. Nothing under a false mask, not even NaN, changes a value
or a gradient. A row with no true entry leaves the denominator, which is how an unscored episode or a row
of padding is left out.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Shaped

type PerToken = Float[ArrayLike, "batch length"]
type PerEpisode = Float[ArrayLike, " batch"]
type Mask = Shaped[ArrayLike, "batch length"]
type Scalar = Float[Array, ""]

_MAX_LOG_RATIO = 20.0
"""Keeps `exp` finite. A ratio this large is far outside any clip range."""


def group_advantages(
    rewards: Float[ArrayLike, "queries group"], min_spread: float = 0.0
) -> Float[Array, "queries group"]:
    """A = (r − mean r) / std r within each group, with the sample standard deviation (ddof 1).

    NaN means unscored: it leaves the baseline and gets 0. A group whose rewards differ by no more than
    float32 rounding or `min_spread`, or that has one scored episode, gets exactly 0.
    """
    xp = jnp if isinstance(rewards, jax.Array) else np  # NumPy's float64 holds rewards that float32 cannot.
    rewards = xp.asarray(rewards, float)
    # Dividing by a power of two is exact, and keeps the squares within float32's range.
    _, exponent = xp.frexp(xp.nanmax(xp.abs(rewards), -1, keepdims=True, initial=0))
    return _standardize(xp.ldexp(rewards, -exponent), xp.minimum(xp.ldexp(float(min_spread), -exponent), 2))


def gspo_loss(
    logprobs: PerToken,
    old_logprobs: PerToken,
    advantages: PerEpisode,
    mask: Mask,
    *,
    clip_low: float = 3e-4,
    clip_high: float = 4e-4,
    weights: PerEpisode | None = None,
) -> tuple[Scalar, dict[str, Scalar]]:
    """Group Sequence Policy Optimization (arXiv 2507.18071).

    −mean over episodes of w · min(s·A, clip(s, 1 − clip_low, 1 + clip_high)·A), where
    s = exp(mean over the episode's sampled tokens of log π − log π_old).

    Returns the loss, and the `clip_fraction` and mean `ratio` over episodes.
    """
    log_ratio = token_mean(_difference(logprobs, old_logprobs, mask), mask)
    return _clipped_loss(log_ratio[:, None], advantages, mask, clip_low, clip_high, weights)


def gspo_token_loss(
    logprobs: PerToken,
    old_logprobs: PerToken,
    advantages: PerEpisode | PerToken,
    mask: Mask,
    *,
    clip_low: float = 3e-4,
    clip_high: float = 4e-4,
    weights: PerEpisode | None = None,
) -> tuple[Scalar, dict[str, Scalar]]:
    """GSPO's token form, with the ratio sg[s] · πₜ / sg[πₜ], which allows an advantage for each token.

    With one advantage for each episode, it has the value and the gradient of `gspo_loss`.
    """
    each = _difference(logprobs, old_logprobs, mask)
    log_ratio = jax.lax.stop_gradient(token_mean(each, mask))[:, None] + (each - jax.lax.stop_gradient(each))
    return _clipped_loss(log_ratio, advantages, mask, clip_low, clip_high, weights)


def grpo_loss(
    logprobs: PerToken,
    old_logprobs: PerToken,
    advantages: PerEpisode | PerToken,
    mask: Mask,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
    weights: PerEpisode | None = None,
) -> tuple[Scalar, dict[str, Scalar]]:
    """Group Relative Policy Optimization (arXiv 2402.03300): each token's ratio is clipped by itself."""
    log_ratio = _difference(logprobs, old_logprobs, mask)
    return _clipped_loss(log_ratio, advantages, mask, clip_low, clip_high, weights)


def kl_penalty(logprobs: PerToken, reference_logprobs: PerToken, mask: Mask) -> Scalar:
    """exp(d) − d − 1 with d = log π_ref − log π, averaged over an episode's tokens, then over episodes."""
    d = jnp.minimum(_difference(reference_logprobs, logprobs, mask), _MAX_LOG_RATIO)
    return episode_mean(jnp.expm1(d) - d, mask)


def sampler_weights(
    old_logprobs: PerToken, sampler_logprobs: PerToken, mask: Mask, *, limit: float = 2.0
) -> Float[Array, " batch"]:
    """w = sg[min(exp(mean(log π_old − log π_sampler)), limit)], against stale weights and sampler noise."""
    log_ratio = token_mean(_difference(old_logprobs, sampler_logprobs, mask), mask)
    return jax.lax.stop_gradient(jnp.minimum(jnp.exp(log_ratio), limit))


def sft_loss(logprobs: PerToken, mask: Mask) -> Scalar:
    """The mean negative log-likelihood of the marked tokens."""
    mask = jnp.asarray(mask, bool)
    return -jnp.where(mask, logprobs, 0.0).sum() / jnp.maximum(mask.sum(), 1)


def token_mean(values: PerToken, mask: Mask) -> Float[Array, " batch"]:
    """Each episode's mean over its marked tokens, or 0 if it has none."""
    mask = jnp.asarray(mask, bool)
    return jnp.where(mask, values, 0.0).sum(-1) / jnp.maximum(mask.sum(-1), 1)


def episode_mean(values: PerToken, mask: Mask) -> Scalar:
    """The mean of `token_mean` over the episodes that have marked tokens: long ones weigh no more."""
    return token_mean(values, mask).sum() / jnp.maximum(jnp.any(mask, -1).sum(), 1)


@jax.jit
def _standardize(rewards: Array, min_spread: Array) -> Array:
    deviations = rewards - jnp.nanmean(rewards, -1, keepdims=True)
    std = jnp.nanstd(rewards, -1, ddof=1, keepdims=True)
    rounding = 8 * jnp.finfo(jnp.float32).eps * jnp.nanmax(jnp.abs(rewards), -1, keepdims=True)
    spread = jnp.nanmax(rewards, -1, keepdims=True) - jnp.nanmin(rewards, -1, keepdims=True)
    return jnp.where((spread > rounding + min_spread) & ~jnp.isnan(rewards), deviations / std, 0.0)


def _difference(a: PerToken, b: PerToken, mask: Mask) -> Array:
    return jnp.where(mask, jnp.asarray(a, jnp.float32) - jnp.asarray(b, jnp.float32), 0.0)


def _clipped_loss(
    log_ratio: Array, advantages: ArrayLike, mask: Mask, low: float, high: float, weights: PerEpisode | None
) -> tuple[Scalar, dict[str, Scalar]]:
    advantages = jnp.reshape(jnp.asarray(advantages), (len(log_ratio), -1))
    if weights is not None:
        advantages *= jnp.asarray(weights)[:, None]
    advantages = jnp.where(mask, advantages, 0.0)
    ratio = jnp.exp(jnp.minimum(log_ratio, _MAX_LOG_RATIO))
    clipped = jnp.where(advantages > 0, ratio > 1 + high, (advantages < 0) & (ratio < 1 - low))
    gain = jnp.where(clipped, jnp.clip(ratio, 1 - low, 1 + high), ratio) * advantages
    metrics = {"clip_fraction": episode_mean(clipped, mask), "ratio": episode_mean(ratio, mask)}
    return -episode_mean(gain, mask), metrics
