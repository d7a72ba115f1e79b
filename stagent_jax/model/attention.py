"""Grouped-query attention, over a whole sequence or over a KV cache."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax import kernels
from stagent_jax.kernels.backends import AttentionBackend
from stagent_jax.model import rope, sharding
from stagent_jax.model.layers import Activations, Layer, RMSNorm

HEAD_AXES = "batch _ heads _"
"""The logical axes of queries, keys, values and the cache."""


class KV(NamedTuple):
    """One layer's cache. A slot holds one sequence, indexed by position."""

    keys: Float[Array, "slots capacity kv_heads dim"]
    values: Float[Array, "slots capacity kv_heads dim"]


class Layout(NamedTuple):
    """Where the tokens of a batch stand."""

    positions: Int[Array, "batch length"]
    """Negative for padding, which is not cached and reaches no expert."""
    rotation: rope.Rotation
    segment_ids: Int[Array, "batch length"] | None = None
    """Keeps apart the sequences that share a row."""
    slots: Int[Array, " batch"] | None = None
    """Each row's slot, counted among those of the row's own shard; None when row i is slot i."""


class Attention(Layer):
    @nn.compact
    def __call__(self, x: Activations, layout: Layout, cache: KV | None) -> tuple[Activations, KV | None]:
        config = self.config

        def project(name: str, heads: int) -> Array:
            weight = self.weight(name, config.width, heads, config.head_dim, fan_in=config.width)
            return sharding.constrain(self.matmul("btw,whd->bthd", x, weight), self.mesh, HEAD_AXES)

        q = project("query", config.num_heads)
        k = project("key", config.num_kv_heads)
        v = project("value", config.num_kv_heads)
        if config.qk_norm:
            q = RMSNorm(config.norm_eps, name="query_norm")(q)
            k = RMSNorm(config.norm_eps, name="key_norm")(k)
        q, k = rope.rotate(q, layout.rotation), rope.rotate(k, layout.rotation)

        backend = self.backends().attention
        if cache is None:
            attend = functools.partial(kernels.attention, backend=backend)
            inputs = [HEAD_AXES] * 3 + ["batch"]
            y = sharding.per_shard(attend, self.mesh, inputs, HEAD_AXES)(q, k, v, layout.segment_ids)
        else:
            extend = functools.partial(_attend_with_cache, backend=backend)
            inputs = [HEAD_AXES] * 3 + ["batch"] * 2
            y, cache = sharding.per_shard(extend, self.mesh, inputs, HEAD_AXES)(
                q, KV(k, v), cache, layout.positions, layout.slots
            )

        fan_in = config.num_heads * config.head_dim
        out = self.weight("out", config.num_heads, config.head_dim, config.width, fan_in=fan_in)
        return self.matmul("bthd,hdw->btw", y, out), cache


def _attend_with_cache(
    q: Array, new: KV, cache: KV, positions: Array, slots: Array | None, *, backend: AttentionBackend
) -> tuple[Array, KV]:
    rows = jnp.arange(len(q)) if slots is None else slots
    columns = jnp.where(positions < 0, cache.keys.shape[1], positions)  # Past the end is dropped.
    cache = jax.tree.map(lambda old, new: old.at[rows[:, None], columns].set(new, mode="drop"), cache, new)
    k, v = cache if slots is None else (buffer[slots] for buffer in cache)
    return kernels.cached_attention(q, k, v, positions, backend=backend), cache
