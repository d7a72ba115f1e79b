"""Paged attention for a CPU: an online softmax over one block of one row at a time.

A block stays in the core's cache, and a row stops at its own length. When decoding, neighbouring rows read
the pages that they share, such as the system prompt's, once between them.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.padding import pad_to_multiple

_BLOCK, _BUNDLE = 64, 8

_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)

type Softmax = tuple[Float[Array, "*B T KV G 1"], Float[Array, "*B T KV G 1"], Float[Array, "*B T KV G D"]]
"""An online softmax's state: the highest score, the sum of the weights, and the values' weighted sum."""


@jax.jit
def looped_attention(
    q: Float[Array, "B T H D"],
    pages: Float[Array, "pages size 2*KV D"],
    table: Int[Array, "B N"],
    positions: Int[Array, "B T"],
) -> Float[Array, "B T H D"]:
    rows, queries, _, head_dim = q.shape
    per_block = max(_BLOCK // pages.shape[1], 1)
    blocks = pad_to_multiple(table, per_block, axis=1).reshape(rows, -1, per_block)
    grouped = q.reshape(rows, queries, pages.shape[2] // 2, -1, head_dim)
    zeros = jnp.zeros((*grouped.shape[:-1], 1), jnp.float32)
    softmax = (zeros + jnp.finfo(jnp.float32).min, zeros, jnp.zeros(grouped.shape, jnp.float32))
    start, stop = jnp.zeros(rows, jnp.int32), positions.max(1) // (per_block * pages.shape[1]) + 1

    def fold(*each_row: Array | Softmax) -> Softmax:
        return lax.map(lambda row: _fold_blocks(pages, *row), each_row)

    if queries == 1 and (bundle := math.gcd(rows, _BUNDLE)) > 1:
        # A bundle's rows become the queries of one row, for as long as they agree with the first.
        tables, stops = blocks.reshape(-1, bundle, *blocks.shape[1:]), stop.reshape(-1, bundle)
        agree = (tables == tables[:, :1]).all(-1) | (stops[..., None] == 0)
        shared = jnp.minimum(agree.all(1).cumprod(-1).sum(-1), stops.max(1))
        bundled = jax.tree.map(lambda x: x.reshape(-1, bundle, *x.shape[2:]), (grouped, positions, softmax))
        softmax = fold(*bundled, tables[:, 0], jnp.zeros_like(shared), shared)
        softmax, start = (
            jax.tree.map(lambda x: x.reshape(rows, 1, *x.shape[2:]), softmax),
            shared.repeat(bundle),
        )

    _, total, out = fold(grouped, positions, softmax, blocks, start, stop)
    # The peak alone adds 1 to the total, unless the query saw nothing.
    return (out / jnp.maximum(total, 1)).reshape(q.shape).astype(q.dtype)


def _fold_blocks(
    pages: Array,
    q: Float[Array, "T KV G D"],
    positions: Int[Array, " T"],
    softmax: Softmax,
    blocks: Int[Array, "blocks pages"],
    start: Array,
    stop: Array,
) -> Softmax:
    _, kv_heads, _, head_dim = q.shape
    q = q.swapaxes(0, 1)

    def step(index: Array, softmax: Softmax) -> Softmax:
        peak, total, out = softmax
        entries = pages.at[blocks[index]].get(mode="promise_in_bounds").reshape(-1, kv_heads, 2, head_dim)
        k, v = entries[:, :, 0].swapaxes(0, 1), entries[:, :, 1].swapaxes(0, 1)
        visible = index * len(entries) + jnp.arange(len(entries)) <= positions[:, None, None]
        scores = jnp.where(visible, _einsum("ktgd,ksd->ktgs", q, k) * head_dim**-0.5, -jnp.inf)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        total = total * decay + weights.sum(-1, keepdims=True)
        return new_peak, total, out * decay + _einsum("ktgs,ksd->ktgd", weights.astype(v.dtype), v)

    def swap(softmax: Softmax) -> Softmax:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), softmax)

    return swap(lax.fori_loop(start, stop, step, swap(softmax)))
