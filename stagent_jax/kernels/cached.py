"""Attention to a KV cache, for decoding and chunked prefill."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.backends import AttentionBackend

_BLOCK = 256

_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


def cached_attention(
    q: Float[Array, "B T H D"],
    k_cache: Float[Array, "B L KV D"],
    v_cache: Float[Array, "B L KV D"],
    positions: Int[Array, "B T"],
    *,
    backend: AttentionBackend,
) -> Float[Array, "B T H D"]:
    """Each query attends to its row of the cache, from entry 0 to its position inclusive. No gradient.

    The queries' own keys and values must be in the cache already; later entries may hold any finite
    values. A negative position marks padding or an idle slot, and gives zeros.
    """
    with jax.named_scope("cached_attention"):
        if backend == "cudnn" and q.shape[1] == 1:
            return _cudnn_decode(q, k_cache, v_cache, positions)
        return _blockwise(q, k_cache, v_cache, positions)


def _cudnn_decode(q: Array, k_cache: Array, v_cache: Array, positions: Int[Array, "B 1"]) -> Array:
    lengths = jnp.maximum(positions[:, 0] + 1, 1)  # An idle slot reads one entry, so no softmax is empty.
    out = jax.nn.dot_product_attention(
        q, k_cache, v_cache, key_value_seq_lengths=lengths, implementation="cudnn"
    )
    return jnp.where(positions[:, :, None, None] >= 0, out, 0)


def _blockwise(q: Array, k_cache: Array, v_cache: Array, positions: Int[Array, "B T"]) -> Array:
    """An online softmax over blocks of the cache, which stops after the last block that any query sees."""
    batch, queries, heads, head_dim = q.shape
    _, length, kv_heads, _ = k_cache.shape
    size = min(length, _BLOCK)
    # A matmul per key head makes XLA transpose the cache, which costs a single query more than the
    # matmul does. So decoding scores the keys of all heads as they lie, and masks the other heads'.
    splits = 1 if queries == 1 else kv_heads

    def split_heads(x: Array) -> Float[Array, "B*splits rows D"]:
        x = x.reshape(batch, x.shape[1], splits, -1).swapaxes(1, 2) if splits > 1 else x
        return x.reshape(batch * splits, -1, head_dim)

    query, query_head = np.divmod(np.arange(queries * heads // splits), heads // splits)
    entry, key_head = np.divmod(np.arange(size * kv_heads // splits), kv_heads // splits)
    own_head = jnp.equal(key_head, query_head[:, None] // (heads // kv_heads))
    last_visible = positions[:, query, None].repeat(splits, axis=0)
    rows = split_heads(q)

    def step(block: Array | int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, out = state
        start = jnp.minimum(block * size, length - size)  # The last block reaches back, not past the end.
        k, v = (split_heads(lax.dynamic_slice_in_dim(x, start, size, axis=1)) for x in (k_cache, v_cache))
        visible = own_head & (block * size <= start + entry) & (start + entry <= last_visible)
        scores = jnp.where(visible, _einsum("brd,bsd->brs", rows, k) * head_dim**-0.5, -jnp.inf)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        total = total * decay + weights.sum(-1, keepdims=True)
        return new_peak, total, out * decay + _einsum("brs,bsd->brd", weights.astype(v.dtype), v)

    zeros = jnp.zeros(last_visible.shape, jnp.float32)
    state = (zeros + jnp.finfo(jnp.float32).min, zeros, jnp.zeros(rows.shape, jnp.float32))
    blocks = positions.max() // size + 1
    _, total, out = step(0, state) if size == length else lax.fori_loop(0, blocks, step, state)
    out /= jnp.maximum(total, 1)  # The peak alone adds 1 to the total, unless the query saw nothing.
    return out.reshape(batch, splits, queries, -1).swapaxes(1, 2).reshape(q.shape).astype(q.dtype)
