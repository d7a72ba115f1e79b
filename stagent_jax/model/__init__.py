"""Flax Qwen3, MoE and dense, and Llama; how they are sharded; and Hugging Face checkpoints.

Start at `transformer.py`. `sharding.py` says where each array lies, and `pretrained.py` loads and saves,
through the `hf_*` files. `encoder.py` stands apart: it is the sentence encoder that curation uses.
"""

from stagent_jax.model.config import QWEN3_30B_A3B, ModelConfig, Yarn
from stagent_jax.model.lora import Adapted, LoraConfig
from stagent_jax.model.mesh import MeshConfig, make_mesh
from stagent_jax.model.params import init_params
from stagent_jax.model.transformer import Transformer

__all__ = [
    "QWEN3_30B_A3B",
    "Adapted",
    "LoraConfig",
    "MeshConfig",
    "ModelConfig",
    "Transformer",
    "Yarn",
    "init_params",
    "make_mesh",
]
