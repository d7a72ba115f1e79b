"""Grouped-query attention, over a whole sequence or over a KV cache."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax import kernels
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
    """Each row's slot in the cache; None when row i is slot i."""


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

        kernel: Callable[..., Array]
        if cache is None:
            kernel, extent = kernels.attention, layout.segment_ids
        else:
            cache = KV(_write(cache.keys, k, layout), _write(cache.values, v, layout))
            k, v = cache if layout.slots is None else (buffer[layout.slots] for buffer in cache)
            kernel, extent = kernels.cached_attention, layout.positions
        attend = functools.partial(kernel, backend=self.backends().attention)
        y = sharding.per_shard(attend, self.mesh, [HEAD_AXES] * 3 + ["batch _"], HEAD_AXES)(q, k, v, extent)

        fan_in = config.num_heads * config.head_dim
        out = self.weight("out", config.num_heads, config.head_dim, config.width, fan_in=fan_in)
        return self.matmul("bthd,hdw->btw", y, out), cache


def _write(buffer: Array, new: Array, layout: Layout) -> Array:
    positions = jnp.where(layout.positions < 0, buffer.shape[1], layout.positions)  # Past the end is dropped.
    if layout.slots is None:  # A batched scatter tells the compiler that no row leaves its device.
        return jax.vmap(lambda slot, at, row: slot.at[at].set(row, mode="drop"))(buffer, positions, new)
    return buffer.at[layout.slots[:, None], positions].set(new, mode="drop")
