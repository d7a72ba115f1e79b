"""Causal attention over whole rows, for training."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.backends import AttentionBackend


def attention(
    q: Float[Array, "B T H D"],
    k: Float[Array, "B T KV D"],
    v: Float[Array, "B T KV D"],
    segment_ids: Int[Array, "B T"] | None,
    *,
    backend: AttentionBackend,
) -> Float[Array, "B T H D"]:
    mask = None if segment_ids is None else (segment_ids[:, :, None] == segment_ids[:, None, :])[:, None]
    return jax.nn.dot_product_attention(q, k, v, mask=mask, is_causal=True)
