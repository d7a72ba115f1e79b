"""Paged attention for a CPU: an online softmax over one block of a few rows at a time.

Those blocks stay in the core's cache, and the rows stop at the longest's length. When decoding, neighbouring
rows read the pages that they share, such as the system prompt's, once between them.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

_BUNDLE = 8
"""Neighbouring rows that are decoded together."""

_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)

type Softmax = tuple[Float[Array, "B KV T G 1"], Float[Array, "B KV T G 1"], Float[Array, "B KV T G D"]]
"""An online softmax's state: the highest score, the sum of the weights, and the values' weighted sum."""


@jax.jit
def looped_attention(
    q: Float[Array, "B T H D"],
    pages: Float[Array, "pages size 2*KV D"],
    table: Int[Array, "B N"],
    positions: Int[Array, "B T"],
) -> Float[Array, "B T H D"]:
    (rows, queries, _, head_dim), size = q.shape, pages.shape[1]
    grouped = q.reshape(rows, queries, pages.shape[2] // 2, -1, head_dim).swapaxes(1, 2)
    zeros = jnp.zeros((*grouped.shape[:-1], 1), jnp.float32)
    softmax = (zeros + jnp.finfo(jnp.float32).min, zeros, jnp.zeros(grouped.shape, jnp.float32))
    start = jnp.zeros(rows, jnp.int32)

    if queries == 1 and (bundle := math.gcd(rows, _BUNDLE)) > 1:
        # A bundle's rows become the queries of one row, for as long as they agree with the first.
        tables, last = table.reshape(-1, bundle, table.shape[1]), positions.reshape(-1, bundle)
        differ = ((tables != tables[:, :1]) & (last[..., None] >= 0)).any(1)
        shared = jnp.where(differ, jnp.arange(table.shape[1]), table.shape[1]).min(1)
        bundled = jax.tree.map(
            lambda x: x.reshape(-1, bundle, *x.shape[1:])[:, :, :, 0].swapaxes(1, 2), (grouped, softmax)
        )
        last = jnp.minimum(last, shared[:, None] * size - 1)
        softmax = _fold(pages, bundled[0], bundled[1], tables[:, 0], last, 0 * shared, block=64, together=4)
        softmax = jax.tree.map(lambda x: x.swapaxes(1, 2).reshape(*grouped.shape[:-1], -1), softmax)
        start = shared.repeat(bundle)

    block, together = (32, _BUNDLE) if queries == 1 else (64, 2)
    _, total, out = _fold(pages, grouped, softmax, table, positions, start, block, together)
    # The peak alone adds 1 to the total, unless the query saw nothing.
    return (out / jnp.maximum(total, 1)).swapaxes(1, 2).reshape(q.shape).astype(q.dtype)


def _fold(
    pages: Array,
    q: Float[Array, "B KV T G D"],
    softmax: Softmax,
    table: Int[Array, "B N"],
    positions: Int[Array, "B T"],
    start: Int[Array, " B"],
    block: int,
    together: int,
) -> Softmax:
    """Adds each row's pages from `start` on, `block` keys of `together` rows at a time."""
    _, size, _, head_dim = pages.shape
    per_block, together = max(block // size, 1), math.gcd(len(q), together)

    def fold_rows(inputs: tuple) -> Softmax:
        q, softmax, table, positions, start = inputs

        def step(index: Array, softmax: Softmax) -> Softmax:
            peak, total, out = softmax
            first = start[:, None] + index * per_block
            named = jnp.take_along_axis(table, first + jnp.arange(per_block), 1, mode="clip")
            entries = (
                pages.at[named].get(mode="promise_in_bounds").reshape(together, -1, q.shape[1], 2, head_dim)
            )
            k, v = entries[:, :, :, 0].swapaxes(1, 2), entries[:, :, :, 1].swapaxes(1, 2)
            visible = (first * size + jnp.arange(per_block * size))[:, None] <= positions[..., None]
            scores = _einsum("bktgd,bksd->bktgs", q, k) * head_dim**-0.5
            scores = jnp.where(visible[:, None, :, None], scores, -jnp.inf)
            new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
            weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            total = total * decay + weights.sum(-1, keepdims=True)
            return new_peak, total, out * decay + _einsum("bktgs,bksd->bktgd", weights.astype(v.dtype), v)

        return lax.fori_loop(0, ((positions.max(1) // size - start) // per_block).max() + 1, step, softmax)

    inputs = jax.tree.map(
        lambda x: x.reshape(-1, together, *x.shape[1:]), (q, softmax, table, positions, start)
    )
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), lax.map(fold_rows, inputs))
