"""Attention to a KV cache, for decoding and chunked prefill."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.backends import AttentionBackend


def cached_attention(
    q: Float[Array, "B T H D"],
    k_cache: Float[Array, "B L KV D"],
    v_cache: Float[Array, "B L KV D"],
    positions: Int[Array, "B T"],
    *,
    backend: AttentionBackend,
) -> Float[Array, "B T H D"]:
    batch, length, kv_heads, head_dim = k_cache.shape
    size = min(length, 32 if length <= 512 else 512)
    grouped = q.reshape(batch, q.shape[1], kv_heads, -1, head_dim)

    def step(block: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, out = state
        start = jnp.minimum(block * size, length - size)
        k, v = (lax.dynamic_slice_in_dim(cache, start, size, axis=1) for cache in (k_cache, v_cache))
        index = start + jnp.arange(size)
        visible = (block * size <= index) & (index <= positions[:, None, :, None, None])
        scores = jnp.einsum("btkgd,bskd->bktgs", grouped, k, preferred_element_type=jnp.float32)
        scores = jnp.where(visible, scores * head_dim**-0.5, -jnp.inf)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        update = jnp.einsum(
            "bktgs,bskd->bktgd", weights.astype(v.dtype), v, preferred_element_type=jnp.float32
        )
        return new_peak, total * decay + weights.sum(-1, keepdims=True), out * decay + update

    out = jnp.zeros(grouped.swapaxes(1, 2).shape)
    state = (out[..., :1] + jnp.finfo(jnp.float32).min, out[..., :1], out)
    _, total, out = lax.fori_loop(0, positions.max() // size + 1, step, state)
    return (out / jnp.maximum(total, 1)).swapaxes(1, 2).reshape(q.shape).astype(q.dtype)
