"""The grouped matmul on TPUs, by JAX's megablox kernels. They leave unused rows uninitialised."""

from jax.experimental.pallas.ops.tpu.megablox.gmm import gmm, tgmm
from jaxtyping import Array, Float, Int

from stagent_jax.kernels.padding import clear_unused_rows, pad_to_multiple, tpu_stores_transposed


def matmul(
    rows: Float[Array, "M K"],
    weights: Float[Array, "G _ _"],
    group_sizes: Int[Array, " G"],
    *,
    transpose: bool,
) -> Float[Array, "M N"]:
    """Multiplies each group's rows by its weights: [G, N, K] if `transpose`, and else [G, K, N]."""
    if tpu_stores_transposed(weights.shape):  # Read that way, it is not copied.
        weights, transpose = weights.swapaxes(1, 2), not transpose
    tiling = _tiling(rows, weights.shape[1 if transpose else 2], len(group_sizes))
    out = gmm(
        pad_to_multiple(rows, tiling[0]), weights, group_sizes, rows.dtype, tiling, transpose_rhs=transpose
    )
    return clear_unused_rows(out[: len(rows)], group_sizes)


def weight_gradient(
    rows: Float[Array, "M K"], cotangent: Float[Array, "M N"], group_sizes: Int[Array, " G"]
) -> Float[Array, "G K N"]:
    """Multiplies each group's rows, transposed, by its cotangents."""
    tiling = _tiling(rows, cotangent.shape[1], len(group_sizes))
    rows, cotangent = (pad_to_multiple(x, tiling[0]) for x in (rows, cotangent))
    return tgmm(rows.T, cotangent, group_sizes, rows.dtype, tiling)


def _tiling(rows: Float[Array, "M K"], columns: int, num_groups: int) -> tuple[int, int, int]:
    """Returns tile sizes along M, K and N that fit a v5e's 16 MiB of vector memory."""
    widest = 2048 // rows.dtype.itemsize
    # A tile is computed in full for every group that it touches, so small groups get small tiles.
    tile_rows = 512 if len(rows) >= 512 * num_groups else 128
    return tile_rows, min(rows.shape[1], widest), min(columns, widest)
