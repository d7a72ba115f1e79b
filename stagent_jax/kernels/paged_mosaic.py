"""Paged attention on Hopper GPUs, which reads the pages where they lie, and stops at each row's length.

A thread block takes one key head of one row, and 64 of the pairs of a query and a head that share it. When
that would leave most of the GPU idle, several blocks take turns at the keys, and their results are merged.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from stagent_jax.kernels import mosaic
from stagent_jax.kernels.mosaic import ROWS, Ref
from stagent_jax.kernels.padding import pad_to_multiple

_KEYS, _STAGES = 64, 2
_BUSY = 256
"""Thread blocks that fill the GPU."""
_MOST_SPLITS = 16


@jax.jit  # So that all layers share one trace and lowering.
def mosaic_attention(
    q: Float[Array, "B T H D"],
    pages: Float[Array, "pages size 2*KV D"],
    table: Int[Array, "B N"],
    positions: Int[Array, "B T"],
) -> Float[Array, "B T H D"]:
    rows, queries, heads, head_dim = q.shape
    size, kv_heads = pages.shape[1], pages.shape[2] // 2
    pairs, piece = queries * heads // kv_heads, math.gcd(size, _KEYS)
    folded = q.reshape(rows, queries, kv_heads, -1).swapaxes(1, 2).reshape(rows, kv_heads, pairs, head_dim)
    folded = pad_to_multiple(folded, ROWS, axis=2)
    lengths = pad_to_multiple((positions + 1).repeat(heads // kv_heads, 1), ROWS, axis=1)
    longest = lengths.reshape(rows, -1, ROWS).max(-1)
    splits = min(max(_BUSY // (longest.size * kv_heads), 1), _MOST_SPLITS)

    def kernel(q: Ref, entries: Ref, table: Ref, lengths: Ref, longest: Ref, *refs: Ref) -> None:
        output, logsumexp, q_buffer, k_buffers, v_buffers, q_barrier, barriers = refs
        row, tile = lax.axis_index("row"), lax.axis_index("tile")
        head, split = lax.rem(lax.axis_index("part"), kv_heads), lax.div(lax.axis_index("part"), kv_heads)
        own = pl.ds(tile * ROWS, ROWS)
        steps = lax.div(lax.div(longest[row, tile] + _KEYS - 1, _KEYS) + splits - 1 - split, splits)

        def fetch(step: Array | int) -> None:
            @pl.when(step < steps)
            def _() -> None:
                stage, first = lax.rem(step, _STAGES), (step * splits + split) * _KEYS
                for offset in range(0, _KEYS, piece):
                    page = table[row, jnp.minimum(lax.div(first + offset, size), table.shape[1] - 1)]
                    tokens = pl.ds(page * size + lax.rem(first + offset, size), piece)
                    for which, buffers in enumerate((k_buffers, v_buffers)):
                        source = entries.at[tokens, 2 * head + which]
                        plgpu.copy_gmem_to_smem(
                            source, buffers.at[stage, pl.ds(offset, piece)], barriers.at[stage]
                        )

        plgpu.copy_gmem_to_smem(q.at[row, head, own], q_buffer, q_barrier)
        for step in range(_STAGES):
            fetch(step)
        seen = plgpu.load(lengths.at[row, own], layout=mosaic.PER_ROW, optimized=False)
        plgpu.barrier_wait(q_barrier)

        def add_keys(step: Array, softmax: mosaic.Softmax) -> mosaic.Softmax:
            stage = lax.rem(step, _STAGES)
            plgpu.barrier_wait(barriers.at[stage])
            scores = mosaic.dot_transposed(q_buffer, k_buffers.at[stage]) * mosaic.base_two_scale(head_dim)
            keys = (step * splits + split) * _KEYS + mosaic.indices(1, scores)
            scores = jnp.where(keys < mosaic.along(0, seen, scores), scores, mosaic.MASKED)
            softmax = softmax.add(scores, v_buffers.at[stage])
            fetch(step + _STAGES)
            return softmax

        out, log_total = lax.fori_loop(0, steps, add_keys, mosaic.Softmax.start(head_dim)).finish()
        logsumexp[split, row, head, own] = log_total
        q_buffer[...] = out.astype(q_buffer.dtype)
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(q_buffer, output.at[split, row, head, own])
        plgpu.wait_smem_to_gmem(0)

    out, logsumexp = plgpu.kernel(
        kernel,
        out_type=[
            jax.ShapeDtypeStruct((splits, *folded.shape), q.dtype),
            jax.ShapeDtypeStruct((splits, *folded.shape[:-1]), jnp.float32),
        ],
        scratch_types=[
            plgpu.SMEM((ROWS, head_dim), q.dtype, transforms=mosaic.TILED),
            *[plgpu.SMEM((_STAGES, _KEYS, head_dim), q.dtype, transforms=mosaic.TILED)] * 2,
            plgpu.Barrier(),
            plgpu.Barrier(num_arrivals=2 * _KEYS // piece, num_barriers=_STAGES),
        ],
        grid=(*longest.shape, splits * kv_heads),
        grid_names=("row", "tile", "part"),
        compiler_params=mosaic.PARAMS,
    )(folded, pages.reshape(-1, *pages.shape[2:]), table, lengths, longest)
    out, logsumexp = out[..., :pairs, :], logsumexp[..., :pairs, None]
    out = out[0] if splits == 1 else (out * jax.nn.softmax(logsumexp * math.log(2), 0)).sum(0).astype(q.dtype)
    return out.reshape(rows, kv_heads, queries, -1).swapaxes(1, 2).reshape(q.shape)
