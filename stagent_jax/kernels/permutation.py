"""Sorting rows and putting them back, with a cheap gradient."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int


def sorting(keys: Array) -> tuple[Int[Array, " rows"], Int[Array, " rows"]]:
    """Returns the stable order that sorts `keys`, and its inverse."""
    order = jnp.argsort(keys)
    return order, jnp.zeros_like(order).at[order].set(jnp.arange(len(order)), unique_indices=True)


@jax.custom_vjp
def permute(rows: Array, order: Array, inverse: Array) -> Array:
    """Returns `rows[order]`. Its gradient gathers by the inverse where autodiff would scatter and add."""
    return rows[order]


permute.defvjp(
    lambda rows, order, inverse: (rows[order], inverse),
    lambda inverse, gradient: (gradient[inverse], None, None),
)
