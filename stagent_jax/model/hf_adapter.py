"""Adapters in PEFT's format. Each expert has its own tensors, which PEFT fuses for transformers 5."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from stagent_jax.model import hf_blocks
from stagent_jax.model.hf_tensors import Header
from stagent_jax.model.hf_weights import LAYER_NAMES
from stagent_jax.model.lora import LoraConfig
from stagent_jax.model.sharding import PyTree

_MODULES = {
    "attention": ("q_proj", "k_proj", "v_proj", "o_proj"),
    "mlp": ("gate_proj", "up_proj", "down_proj"),
}


def to_config(lora: LoraConfig, base: str) -> dict[str, Any]:
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": [
            name for target, names in _MODULES.items() if target in lora.targets for name in names
        ],
    }


def to_tensors(adapters: PyTree, dtype: np.dtype) -> tuple[Header, Iterator[np.ndarray]]:
    """Each tensor's name, shape and type, and a lazy stream of their values in the same order."""
    leaves = traverse_util.flatten_dict(adapters, sep="/")
    header: Header = {}
    for path, leaf in leaves.items():
        layer, _, name = path[:-2].removeprefix("layers_").partition("/")
        template = f"base_model.model.model.layers.{layer}.{LAYER_NAMES[name]}.lora_{path[-1].upper()}.weight"
        *experts, rank, size = leaf.shape
        tensor = jax.ShapeDtypeStruct((rank, size) if path.endswith("_a") else (size, rank), dtype)
        header |= dict.fromkeys(itertools.starmap(template.format, np.ndindex(*experts)), tensor)
    stream = (
        np.ascontiguousarray(values if path.endswith("_a") else values.mT, dtype)
        for path, leaf in leaves.items()
        for _, values in hf_blocks.to_host(leaf, leaf.ndim - 2)
    )
    return header, stream
