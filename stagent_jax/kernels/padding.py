"""Padding to whole tiles, and clearing it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def pad_to_multiple(array: Array, multiple: int, *, axis: int = 0) -> Array:
    """Appends zeros along `axis` until the length is a multiple of `multiple`."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return jnp.pad(array, widths) if widths[axis][1] else array


def clear_unused_rows(rows: Float[Array, "M N"], group_sizes: Int[Array, " G"]) -> Float[Array, "M N"]:
    """Zeroes the rows past the last group, even where they hold NaN."""
    return jnp.where(jnp.arange(len(rows))[:, None] < group_sizes.sum(), rows, 0)


def transposed(x: Array) -> Array:
    """Transposes in memory. XLA would leave it to the matmul, which on a CPU then takes twice as long."""
    return jax.lax.optimization_barrier(x.mT)


def tpu_stores_transposed(shape: tuple[int, ...]) -> bool:
    """Whether a TPU swaps the last two axes of such a stack of matrices, to spare it padding."""
    return len(shape) == 3 and shape[2] % 128 != 0 and shape[1] % 128 == 0
