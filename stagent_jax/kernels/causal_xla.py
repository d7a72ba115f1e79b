"""Portable causal attention.

Query heads that share a key head are folded into the rows of one matmul, so keys are never repeated.
Long rows go a block of queries at a time, and the gradient computes each block's scores again.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from stagent_jax.kernels.padding import pad_to_multiple

_BLOCK = 256

_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


def xla_attention(
    q: Float[Array, "B T H D"],
    k: Float[Array, "B T KV D"],
    v: Float[Array, "B T KV D"],
    segment_ids: Int[Array, "B T"] | None,
) -> Float[Array, "B T H D"]:
    """Computes `attention` in plain XLA, in memory that grows linearly with T."""
    batch, length, heads, head_dim = q.shape
    kv_heads = k.shape[2]
    # Held in float32 so that their gradients add up over the blocks in float32.
    k, v = (x.swapaxes(1, 2).astype(jnp.float32) for x in (k, v))

    def attend_block(q: Float[Array, "B block H D"], start: Array | int) -> Float[Array, "B block H D"]:
        positions = jnp.minimum(start + jnp.arange(q.shape[1]), length - 1).repeat(heads // kv_heads)
        visible = (jnp.arange(length) <= positions[:, None])[None]
        if segment_ids is not None:
            visible &= segment_ids[:, positions, None] == segment_ids[:, None, :]
        grouped = q.reshape(batch, q.shape[1], kv_heads, -1).swapaxes(1, 2)
        rows = grouped.reshape(batch, kv_heads, -1, head_dim)
        out = _attend(rows, k.astype(q.dtype), v.astype(q.dtype), visible[:, None])
        return out.reshape(grouped.shape).swapaxes(1, 2).reshape(q.shape)

    if length <= _BLOCK:
        return attend_block(q, 0)
    blocks = pad_to_multiple(q, _BLOCK, axis=1).reshape(batch, -1, _BLOCK, heads, head_dim).swapaxes(0, 1)
    out = lax.map(lambda x: jax.checkpoint(attend_block)(*x), (blocks, jnp.arange(0, length, _BLOCK)))
    return out.swapaxes(0, 1).reshape(batch, -1, heads, head_dim)[:, :length]


@jax.custom_vjp
def _attend(
    q: Float[Array, "B KV R D"],
    k: Float[Array, "B KV T D"],
    v: Float[Array, "B KV T D"],
    visible: Bool[Array, "#B 1 R T"],
) -> Float[Array, "B KV R D"]:
    """Softmax attention, with a gradient that makes fewer passes over the scores than autodiff's."""
    return _forward(q, k, v, visible)[0]


def _forward(q: Array, k: Array, v: Array, visible: Array) -> tuple[Array, tuple[Array, ...]]:
    scores = jnp.where(visible, _einsum("bkrd,bktd->bkrt", q, k) * q.shape[-1] ** -0.5, -jnp.inf)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    total = weights.sum(-1, keepdims=True)
    weights = weights.astype(v.dtype)
    out = _einsum("bkrt,bktd->bkrd", weights, v) / total
    return out.astype(q.dtype), (q, k, v, weights, total, out)


def _backward(residuals: tuple[Array, ...], cotangent: Array) -> tuple[Array | None, ...]:
    q, k, v, weights, total, out = residuals
    d_out = (cotangent / total).astype(q.dtype)
    d_weights = _einsum("bkrd,bktd->bkrt", d_out, v) - jnp.sum(d_out * out, -1, keepdims=True)
    d_scores = (weights * d_weights * q.shape[-1] ** -0.5).astype(q.dtype)
    d_q = _einsum("bkrt,bktd->bkrd", d_scores, k)
    # With the large operand second, XLA transposes the small one.
    d_k = _einsum("bkrd,bkrt->bkdt", q, d_scores).mT
    d_v = _einsum("bkrd,bkrt->bkdt", d_out, weights).mT
    return d_q.astype(q.dtype), d_k.astype(k.dtype), d_v.astype(v.dtype), None


_attend.defvjp(_forward, _backward)
