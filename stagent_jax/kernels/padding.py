"""Padding to whole tiles."""

import jax.numpy as jnp
from jaxtyping import Array


def pad_to_multiple(array: Array, multiple: int, *, axis: int = 0, value: int = 0) -> Array:
    """Appends `value` along `axis` until the length is a multiple of `multiple`."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return jnp.pad(array, widths, constant_values=value) if widths[axis][1] else array
