"""Causal attention over whole rows, for training."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.backends import AttentionBackend
from stagent_jax.kernels.causal_xla import xla_attention
from stagent_jax.kernels.padding import pad_to_multiple


def attention(
    q: Float[Array, "B T H D"],
    k: Float[Array, "B T KV D"],
    v: Float[Array, "B T KV D"],
    segment_ids: Int[Array, "B T"] | None,
    *,
    backend: AttentionBackend,
) -> Float[Array, "B T H D"]:
    """Causal grouped-query attention, with scores scaled by `D ** -0.5`.

    A token attends to itself and to earlier tokens with the same segment id. Pass None for rows that
    hold one sequence each, padded on the right: causality already hides the padding.
    """
    implementation = {"splash": _splash, "cudnn": _cudnn, "xla": xla_attention}[backend]
    with jax.named_scope("attention"):
        return implementation(q, k, v, segment_ids)


def _splash(q: Array, k: Array, v: Array, segment_ids: Array | None) -> Array:
    # Imported on demand, so that other platforms do not load Pallas.
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, length, heads, head_dim = q.shape
    q, k, v = (pad_to_multiple(x, 128 if length <= 512 else 512, axis=1).swapaxes(1, 2) for x in (q, k, v))
    padded = q.shape[2]
    block = min(padded, 512)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.CausalMask((padded, padded))] * heads),
        block_sizes=splash.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            block_q_dq=block,
            block_kv_dq=block,
        ),
    )
    segments = None
    if segment_ids is not None:
        segment_ids = pad_to_multiple(segment_ids, block, axis=1)
        segments = splash.SegmentIds(q=segment_ids, kv=segment_ids)
    # The scale is applied in float32: in bfloat16 the constant itself would be rounded.
    scaled = (q.astype(jnp.float32) * head_dim**-0.5).astype(q.dtype)
    return jax.vmap(kernel)(scaled, k, v, segments).swapaxes(1, 2)[:, :length]


def _cudnn(q: Array, k: Array, v: Array, segment_ids: Array | None) -> Array:
    length = q.shape[1]
    q, k, v = (pad_to_multiple(x, 2, axis=1) for x in (q, k, v))  # JAX refuses the gradient for an odd T.
    mask = None
    if segment_ids is not None:  # This call takes segments only as one T × T mask per row.
        segment_ids = pad_to_multiple(segment_ids, 2, axis=1)
        mask = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    return jax.nn.dot_product_attention(q, k, v, mask=mask, is_causal=True, implementation="cudnn")[
        :, :length
    ]
