"""The grouped matmul on Hopper GPUs, by JAX's Mosaic kernels. They leave unused rows uninitialised."""

import functools
from typing import Any

import jax
from jax.experimental.pallas.ops.gpu.ragged_dot_mgpu import ragged_dot
from jax.experimental.pallas.ops.gpu.transposed_ragged_dot_mgpu import transposed_ragged_dot
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.padding import clear_unused_rows, pad_to_multiple

_BLOCK_ROWS = 128
_PIPELINE: dict[str, Any] = {"block_k": 64, "max_concurrent_steps": 4, "grid_block_n": 4}


@functools.partial(jax.jit, static_argnames="transpose")  # So that all layers share one trace and lowering.
def matmul(
    rows: Float[Array, "M K"],
    weights: Float[Array, "G _ _"],
    group_sizes: Int[Array, " G"],
    *,
    transpose: bool,
) -> Float[Array, "M N"]:
    """Multiplies each group's rows by its weights: [G, N, K] if `transpose`, and else [G, K, N]."""
    out = ragged_dot(
        pad_to_multiple(rows, _BLOCK_ROWS),
        weights,
        group_sizes=group_sizes,
        block_m=_BLOCK_ROWS,
        block_n=_block(weights.shape[1 if transpose else 2], (192, 128, 64)),
        transpose_rhs=transpose,
        **_PIPELINE,
    )
    return clear_unused_rows(out[: len(rows)], group_sizes)


@jax.jit
def weight_gradient(
    rows: Float[Array, "M K"], cotangent: Float[Array, "M N"], group_sizes: Int[Array, " G"]
) -> Float[Array, "G K N"]:
    """Multiplies each group's rows, transposed, by its cotangents."""
    # The kernel masks a group's neighbours by multiplying them by zero, which a NaN would survive.
    rows, cotangent = (
        pad_to_multiple(clear_unused_rows(x, group_sizes), _BLOCK_ROWS) for x in (rows, cotangent)
    )
    return transposed_ragged_dot(
        rows,
        cotangent,
        group_sizes=group_sizes,
        block_m=_block(rows.shape[1], (128, 64)),
        block_n=_block(cotangent.shape[1], (192, 128, 64)),
        **_PIPELINE,
    )


def _block(width: int, candidates: tuple[int, ...]) -> int:
    """Returns the first candidate that divides `width`."""
    for block in candidates:
        if width % block == 0:
            return block
    raise ValueError(f"The mosaic back end needs widths that are multiples of 64, not {width}. Use 'tiled'.")
