"""Moving arrays between the host and the devices in small blocks.

One stacked expert parameter of Qwen3-30B-A3B is 19 GB in bfloat16, and on one GPU that is a single shard.
It fits neither on the host nor a second time on the device, so it is filled, and read back, in place.
A block's position is an argument of the programs that do so, and all layers share them.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, Sharding

type Block = tuple[range, ...]
"""The positions that a part of an array covers, along each axis."""

BLOCK_BYTES = 16 * 2**20


def to_devices(like: jax.ShapeDtypeStruct, cut_axes: int, read: Callable[[Block], np.ndarray]) -> jax.Array:
    """Makes an array from what `read` returns. It is asked once for each block of this process's shards.

    Only the first `cut_axes` axes of a shard are cut, so a block may be larger than `BLOCK_BYTES`.
    """
    shard = _shard_shape(like)
    blocks = _blocks(shard, shard, cut_axes, like.dtype.itemsize)
    if len(blocks) == 1:
        return _from_each_shard(like, blocks[0], read).block_until_ready()
    array = _zeros(like.sharding)(like.shape, like.dtype)
    for block in blocks:
        values = _from_each_shard(like, block, read)
        array.block_until_ready()  # Or else blocks would queue up in memory.
        array = _insert(like.sharding)(array, values, _corner(block))
    return array.block_until_ready()


def to_host(array: jax.Array | np.ndarray, cut_axes: int) -> Iterator[tuple[Block, np.ndarray]]:
    """The array's blocks in row-major order. If it spans several processes, all must go through them."""
    for block in _blocks(array.shape, _shard_shape(array), cut_axes, array.dtype.itemsize):
        shape = tuple(map(len, block))
        if not isinstance(array, jax.Array):
            yield block, array[tuple(slice(span.start, span.stop) for span in block)]
        elif shape == array.shape and array.is_fully_addressable:
            # An array holds on to its host copy for life, so we read a short-lived twin.
            yield block, np.asarray(jax.device_put(array, may_alias=False))
        else:
            yield block, np.asarray(_extract(array.sharding, array.shape, shape)(array, _corner(block)))


def _blocks(shape: tuple[int, ...], shard: tuple[int, ...], cut_axes: int, itemsize: int) -> list[Block]:
    """Tiles a shape in row-major order. Along each axis, a block is whole or lies within one shard."""
    spans = [[range(size)] for size in shape]
    for axis in range(cut_axes):
        if math.prod(shape[axis:]) * itemsize <= BLOCK_BYTES:
            break
        step = max(1, BLOCK_BYTES // (math.prod(shape[axis + 1 :]) * itemsize))
        spans[axis] = [
            range(first, first + shard[axis])[start : start + step]
            for first in range(0, shape[axis], shard[axis])
            for start in range(0, shard[axis], step)
        ]
    return list(itertools.product(*spans))


def _from_each_shard(
    like: jax.ShapeDtypeStruct, block: Block, read: Callable[[Block], np.ndarray]
) -> jax.Array:
    """An array that is sharded as `like` is, and holds the same block of each of its shards."""
    if like.sharding is None:
        return jax.device_put(read(block))
    shard = _shard_shape(like)

    @functools.cache  # Replicas share one read.
    def read_shard(index: tuple[slice, ...]) -> np.ndarray:
        firsts = (
            (part.start or 0) // len(span) * n for part, span, n in zip(index, block, shard, strict=True)
        )
        return read(
            tuple(range(i + span.start, i + span.stop) for i, span in zip(firsts, block, strict=True))
        )

    shape = tuple(size // n * len(span) for size, n, span in zip(like.shape, shard, block, strict=True))
    return jax.make_array_from_callback(shape, like.sharding, read_shard)


@functools.cache
def _zeros(sharding: NamedSharding | None) -> Callable[..., jax.Array]:
    return jax.jit(jnp.zeros, static_argnums=(0, 1), out_shardings=sharding)


@functools.cache
def _insert(sharding: NamedSharding | None) -> Callable[..., jax.Array]:
    """A program that overwrites the same block of each shard, in place."""

    def insert(shard: jax.Array, values: jax.Array, corner: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice(shard, values, tuple(corner))

    if sharding is None:
        return jax.jit(insert, donate_argnums=0)
    specs = (sharding.spec, sharding.spec, PartitionSpec())
    each = jax.shard_map(insert, mesh=sharding.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
    return jax.jit(each, donate_argnums=0, out_shardings=sharding)


@functools.cache
def _extract(sharding: Sharding, shape: tuple[int, ...], block: tuple[int, ...]) -> Callable[..., jax.Array]:
    """A program that copies out one block, so that every process has all of it.

    Asked to slice a sharded axis, the compiler would gather the whole array first. So each device slices
    its own shard, and those that do not hold the block add zeros to the bits of the one that does.
    """
    if not isinstance(sharding, NamedSharding):
        return jax.jit(lambda array, corner: lax.dynamic_slice(array, tuple(corner), block))
    mesh, spec, shard = sharding.mesh, sharding.spec, np.array(sharding.shard_shape(shape))
    cut = [axis for axis, names in enumerate(spec) if names and block[axis] < shape[axis]]

    def extract(values: jax.Array, corner: jax.Array) -> jax.Array:
        part = lax.dynamic_slice(values, tuple(corner % shard), np.minimum(block, shard).tolist())
        bits = part.view(f"uint{8 * part.itemsize}")
        for axis in cut:
            holds = lax.axis_index(spec[axis]) == corner[axis] // shard[axis]
            bits = lax.psum(jnp.where(holds, bits, 0), spec[axis])
        return bits.view(values.dtype)

    rest = PartitionSpec(*(None if axis in cut else names for axis, names in enumerate(spec)))
    each = jax.shard_map(
        extract, mesh=mesh, in_specs=(spec, PartitionSpec()), out_specs=rest, check_vma=False
    )
    return jax.jit(
        each, out_shardings=NamedSharding(mesh, rest if sharding.is_fully_addressable else PartitionSpec())
    )


def _shard_shape(array: jax.Array | jax.ShapeDtypeStruct | np.ndarray) -> tuple[int, ...]:
    sharding = getattr(array, "sharding", None)
    return array.shape if sharding is None else sharding.shard_shape(array.shape)


def _corner(block: Block) -> np.ndarray:
    return np.array([span.start for span in block], np.int32)
