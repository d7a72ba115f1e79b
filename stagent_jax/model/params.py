"""Making parameter trees, and converting between their two layouts."""

import operator

import jax
import jax.numpy as jnp

from stagent_jax.model import sharding
from stagent_jax.model.sharding import PyTree
from stagent_jax.model.transformer import Transformer


def abstract_params(model: Transformer) -> PyTree:
    """The shape and sharding of every float32 parameter, with no memory behind them."""
    shapes = jax.eval_shape(lambda: _initializer(model)(jax.random.key(0)))
    return sharding.with_shardings(shapes, model.mesh)


def init_params(model: Transformer, seed: int) -> PyTree:
    """Random float32 parameters, each made on the devices that hold it."""
    shardings = sharding.param_shardings(abstract_params(model), model.mesh)
    return jax.jit(_initializer(model), out_shardings=shardings)(jax.random.key(seed))


def unstack_layers(params: PyTree) -> PyTree:
    """Parameters for `scan=False`, from either layout."""
    params = dict(params)
    if (stacked := params.pop("layers", None)) is not None:
        for index in range(len(stacked["mlp_norm"]["scale"])):
            params[f"layers_{index}"] = jax.tree.map(operator.itemgetter(index), stacked)
    return params


def cast_for_inference(model: Transformer, params: PyTree) -> PyTree:
    """Rounds each weight as the model would on using it, so the result computes the same function."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf if path[-1].key in ("scale", "router") else leaf.astype(model.dtype), params
    )


def _initializer(model: Transformer) -> jax.stages.Wrapped:
    return jax.jit(lambda key: model.clone(mesh=None).init(key, jnp.zeros((1, 1), jnp.int32))["params"])
