"""The mask of prefix trees that are laid out depth first, and the blocks of it that are not empty.

Token j's descendants are the tokens after it and before `ends[j]`. They and it are the queries that see it.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


def sees(queries: Int[Array, "..."], keys: Int[Array, "..."], ends: Int[Array, "..."]) -> Bool[Array, "..."]:
    """Whether the queries at these indices see the keys at those, whose subtrees have these ends."""
    return (keys <= queries) & (queries < ends)


def reach(ends: Int[Array, "*B T"], block: int) -> Int[Array, "*B blocks"]:
    """Where the queries that see each block of keys end. They start with the block itself."""
    return ends.reshape(*ends.shape[:-1], -1, block).max(-1)


def visible_blocks(
    ends: Int[Array, "*B T"], query_block: int, key_block: int
) -> tuple[Int[Array, "*B query_blocks key_blocks"], Int[Array, "*B query_blocks"]]:
    """Lists the blocks of keys for each block of queries, the visible ones first, and counts those."""
    length = ends.shape[-1]
    first = jnp.arange(0, length, query_block)[:, None]
    started = jnp.arange(0, length, key_block) < first + query_block
    visible = started & (first < reach(ends, key_block)[..., None, :])
    return jnp.argsort(~visible).astype(jnp.int32), visible.sum(-1, dtype=jnp.int32)
