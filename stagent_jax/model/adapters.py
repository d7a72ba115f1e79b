"""Making adapters and the frozen base beneath them, and merging the two."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Sharding
from jax.typing import DTypeLike

from stagent_jax.model import sharding
from stagent_jax.model.lora import Adapted
from stagent_jax.model.params import abstract_params, cast_for_inference
from stagent_jax.model.sharding import PyTree
from stagent_jax.model.transformer import Transformer

type Shape = tuple[int, ...]

_ADAPTABLE = {"query", "key", "value", "out", "gate", "up", "down", "expert_gate", "expert_up", "expert_down"}


def abstract_trained(model: Transformer) -> PyTree:
    """The shape and sharding of all that is trained: the adapters if the model has any, else its weights."""
    params, lora = abstract_params(model), model.lora
    if not lora.rank:
        return params
    factors = {}
    for (*module, name), weight in traverse_util.flatten_dict(params).items():
        if name in _ADAPTABLE and module[-1] in lora.targets:
            experts, *sides = _split_shape(name, weight.shape)
            for letter, side in zip("ab", sides, strict=True):
                shape = (*experts, lora.rank, math.prod(side))
                factors[*module, f"{name}_{letter}"] = jax.ShapeDtypeStruct(shape, jnp.float32)
    return sharding.with_shardings(traverse_util.unflatten_dict(factors), model.mesh)


def abstract_base(model: Transformer, *, fsdp: bool) -> PyTree:
    """The frozen weights' shapes, types and shardings for a sampler with this `fsdp`. A trainer takes any."""
    shapes = jax.eval_shape(functools.partial(cast_for_inference, model), abstract_params(model))
    return sharding.with_shardings(shapes, model.mesh, fsdp=fsdp)


def init_adapters(model: Transformer, seed: int) -> PyTree:
    """Adapters that change nothing yet. As in PEFT, `a` is uniform within ±inputs^-½, and `b` is 0."""

    def init(name: str, key: jax.Array, shape: Shape) -> jax.Array:
        bound = shape[-1] ** -0.5 if name.endswith("_a") else 0.0
        return jax.random.uniform(key, shape, minval=-bound, maxval=bound)

    return _init_each(init, abstract_trained(model), (seed, 0))


def init_base(model: Transformer, seed: int, *, fsdp: bool) -> PyTree:
    """Random frozen weights, from the same distribution as `init_params`."""

    def init(name: str, key: jax.Array, shape: Shape) -> jax.Array:
        if name == "scale":
            return jnp.ones(shape)
        if name.endswith("_bias"):
            return jnp.zeros(shape)
        inputs = shape[1:] if name in ("embedding", "head") else _split_shape(name, shape)[1]
        return jax.random.normal(key, shape) * math.prod(inputs) ** -0.5

    return _init_each(init, abstract_base(model, fsdp=fsdp), (seed, 1))


def merged_weight(model: Transformer, weights: Adapted, path: str, dtype: DTypeLike) -> jax.Array:
    """The weight at a path such as `layers_0/mlp/up`, with its adapter added in float32, if it has one."""
    weight = traverse_util.flatten_dict(weights.base, sep="/")[path]
    factors = traverse_util.flatten_dict(weights.adapters, sep="/")
    if f"{path}_a" not in factors:
        return weight
    merge = _merger(getattr(weight, "sharding", None), model.lora.scale, jnp.dtype(dtype))
    return merge(weight, factors[f"{path}_a"], factors[f"{path}_b"])


@functools.cache
def _merger(where: Sharding | None, scale: float, dtype: np.dtype) -> Callable[..., jax.Array]:
    def merge(weight: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        change = jnp.matmul(a.mT, b, precision="highest").reshape(weight.shape)
        return (weight + scale * change).astype(dtype)

    return jax.jit(merge, out_shardings=where)


def _split_shape(name: str, shape: Shape) -> tuple[Shape, Shape, Shape]:
    """A weight's axes: those of its experts, its inputs and its outputs."""
    start = int(name.startswith("expert_"))
    stop = start + (2 if name == "out" else 1)
    return shape[:start], shape[start:stop], shape[stop:]


def _init_each(
    init: Callable[[str, jax.Array, Shape], jax.Array], like: PyTree, seed: tuple[int, int]
) -> PyTree:
    """Makes one array at a time, in its own type and on its own devices, so a tree may nearly fill them."""

    @functools.cache  # All layers share a program.
    def program(name: str, leaf: jax.ShapeDtypeStruct) -> Callable[[np.ndarray], jax.Array]:
        def make(bits: jax.Array) -> jax.Array:
            key = jax.random.wrap_key_data(bits, impl="threefry2x32")
            return init(name, key, leaf.shape).astype(leaf.dtype)

        return jax.jit(make, out_shardings=leaf.sharding)

    leaves, tree = jax.tree.flatten_with_path(like)
    keys = np.random.SeedSequence(seed).generate_state(2 * len(leaves)).reshape(-1, 2)
    arrays = (program(path[-1].key, leaf)(key) for (path, leaf), key in zip(leaves, keys, strict=True))
    return jax.tree.unflatten(tree, map(jax.block_until_ready, arrays))
