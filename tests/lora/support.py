"""Small models with adapters, and the plain models that they must equal."""

import jax
import numpy as np
from flax import traverse_util

from stagent_jax.model import Adapted, LoraConfig, MeshConfig, Transformer, make_mesh, sharding
from stagent_jax.model.adapters import abstract_trained
from stagent_jax.model.params import unstack_layers
from tests.support import TINY_GQA, weights

MOE = TINY_GQA.model_copy(update={"num_layers": 1})
DENSE = MOE.model_copy(update={"num_experts": 0, "top_k": 0})
LORA = LoraConfig(rank=3, alpha=2)


def adapted(config=MOE, lora=LORA, *, fsdp=False, axes=None, **options):
    """A model and its weights, with both factors of every adapter away from 0."""
    mesh = axes and make_mesh(MeshConfig(**{"fsdp": 1, **axes}))
    model, random = Transformer(config, mesh=mesh, scan=False, lora=lora, **options), np.random.default_rng(1)
    base = unstack_layers(weights(config))
    adapters = jax.tree.map(lambda x: np.float32(random.normal(0, 0.2, x.shape)), abstract_trained(model))
    if mesh:
        base = jax.device_put(base, sharding.param_shardings(base, mesh, fsdp=fsdp))
        adapters = jax.device_put(adapters, sharding.param_shardings(adapters, mesh))
    return model, Adapted(base, adapters)


def merge(base, adapters, lora=LORA):
    """W + (alpha / rank) aᵀb, for a model without adapters."""
    merged, factors = (traverse_util.flatten_dict(tree, sep="/") for tree in (base, adapters))
    for path in {name[:-2] for name in factors}:
        change = factors[f"{path}_a"].swapaxes(-1, -2) @ factors[f"{path}_b"]
        merged[path] = merged[path] + lora.alpha / lora.rank * change.reshape(merged[path].shape)
    return traverse_util.unflatten_dict(merged, sep="/")
