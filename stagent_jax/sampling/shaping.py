"""Sampling options that only the server uses: top-k, top-p, min-p, token masks and top log-probs.

A dispatch in which no row is shaped runs a program that has none of this.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

MAX_TOP_LOGPROBS = 20

type Logits = Float[Array, "rows vocab"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Shaping:
    """Narrows the tempered distribution, in the order of these fields. Ties at a cut are all kept."""

    allowed: np.ndarray | None = None
    """The ids that may be sampled, of which there must be one: id i is bit i % 8 of byte i // 8."""
    top_k: int = 0
    """0 keeps all."""
    top_p: float = 1.0
    min_p: float = 0.0
    """A fraction of the likeliest token's probability."""
    raw_logprobs: bool = False
    """Whether the completion is to have `RawLogprobs` for each token."""


class RawLogprobs(NamedTuple):
    """The model's own log-probs, before any temperature or shaping: a token's, and the likeliest ones'."""

    logprob: Any
    top_ids: Any
    top_logprobs: Any


class Shapings(NamedTuple):
    """The `Shaping` of each row of a dispatch, as arrays."""

    allowed: Any
    top_k: Any
    top_p: Any
    min_p: Any
    raw_logprobs: Any

    @classmethod
    def of(cls, shaped: Mapping[int, Shaping], rows: int, vocab_size: int) -> Self:
        each = [shaped.get(row, Shaping()) for row in range(rows)]
        allowed = np.full((rows, math.ceil(vocab_size / 8)), 255, np.uint8)
        for row, shaping in shaped.items():
            if shaping.allowed is not None:
                allowed[row] = np.pad(shaping.allowed, (0, allowed.shape[1]))[: allowed.shape[1]]
        return cls(
            allowed,
            np.array([one.top_k if one.top_k < vocab_size else 0 for one in each], np.int32),
            np.array([one.top_p for one in each], np.float32),
            np.array([one.min_p for one in each], np.float32),
            np.array([one.raw_logprobs for one in each]),
        )


@jax.named_scope("narrow")
def narrow(logits: Logits, temperature: Float[Array, " rows"], by: Shapings) -> Logits:
    """Sets to -inf the logits of what may not be sampled. A cut that no row wants costs nothing."""
    allowed = jnp.unpackbits(by.allowed, axis=-1, count=logits.shape[1], bitorder="little")
    logits = jnp.where(allowed, logits, -jnp.inf)
    sampled = temperature > 0

    def truncate() -> Logits:
        weights = jnp.exp(
            (logits - logits.max(-1, keepdims=True)) / jnp.where(sampled, temperature, 1)[:, None]
        )
        floor = _floor(weights, jnp.ones_like(weights), by.top_k, by.top_k > 0)
        weights = jnp.where(weights < floor, 0, weights)
        floor = jnp.maximum(floor, _floor(weights, weights, by.top_p * weights.sum(-1), by.top_p < 1))
        return jnp.where(weights < jnp.maximum(floor, by.min_p[:, None]), -jnp.inf, logits)

    wanted = sampled & ((by.top_k > 0) | (by.top_p < 1) | (by.min_p > 0))
    return jax.lax.cond(wanted.any(), truncate, lambda: logits)


def _floor(weights: Logits, values: Logits, least: Array, wanted: Bool[Array, " rows"]) -> Array:
    """The highest bar, up to 1, at which the `values` of the weights that reach it add up to `least`.

    It is found bit by bit, since floats of one sign are ordered as their bits are. A sort is far slower.
    """

    def try_bit(index: Array, bar: Array) -> Array:
        higher = bar | (1 << (29 - index))
        total = jnp.where(weights.view(jnp.int32) >= higher[:, None], values, 0).sum(-1)
        return jnp.where(wanted & (total >= least), higher, bar)

    bar = jax.lax.fori_loop(0, 30 * wanted.any(), try_bit, jnp.zeros(len(weights), jnp.int32))
    return jnp.minimum(bar.view(jnp.float32), 1)[:, None]


@jax.named_scope("raw_logprobs")
def raw_logprobs_of(logits: Logits, token: Int[Array, " rows"], by: Shapings) -> RawLogprobs:
    def compute() -> RawLogprobs:
        logprobs = jax.nn.log_softmax(logits)
        top, ids = jax.lax.top_k(logprobs, MAX_TOP_LOGPROBS)
        return RawLogprobs(jnp.take_along_axis(logprobs, token[:, None], -1)[:, 0], ids, top)

    return jax.lax.cond(by.raw_logprobs.any(), compute, lambda: zero_logprobs(len(logits)))


def zero_logprobs(*shape: int) -> RawLogprobs:
    top = (*shape, MAX_TOP_LOGPROBS)
    return RawLogprobs(jnp.zeros(shape), jnp.zeros(top, jnp.int32), jnp.zeros(top))
