"""The useful arithmetic of the model, for MFU. Padding and what is computed again do not count."""

from stagent_jax.model.config import ModelConfig
from stagent_jax.model.lora import LoraConfig


def forward_flops(config: ModelConfig, *, tokens: float, attended: float, predicted: float) -> float:
    """The matmuls' FLOPs in a forward pass.

    Args:
        tokens: How many go through the layers.
        attended: The sum of their context lengths.
        predicted: How many go through the head.
    """
    projections = 2 * (config.num_heads + config.num_kv_heads) * config.head_dim
    mlp = 3 * config.mlp_width * (config.top_k if config.num_experts else 1) + config.num_experts
    layer = tokens * config.width * (projections + mlp) + attended * 2 * config.num_heads * config.head_dim
    return 2.0 * (config.num_layers * layer + predicted * config.width * config.vocab_size)


def gradient_flops(
    config: ModelConfig, lora: LoraConfig, *, tokens: float, attended: float, predicted: float
) -> float:
    """The FLOPs of both passes. A matmul costs as much again for each operand that has a gradient."""
    weights = forward_flops(config, tokens=tokens, attended=0, predicted=predicted)
    attention = forward_flops(config, tokens=0, attended=attended, predicted=0)
    return (2 if lora.rank else 3) * weights + 3 * (attention + adapter_flops(config, lora, tokens=tokens))


def adapter_flops(config: ModelConfig, lora: LoraConfig, *, tokens: float) -> float:
    """The FLOPs that adapters add to a forward pass."""
    inputs_and_outputs = {
        "attention": 4 * config.width + 2 * (config.num_heads + config.num_kv_heads) * config.head_dim,
        "mlp": 3 * (config.width + config.mlp_width) * (config.top_k if config.num_experts else 1),
    }
    per_rank = sum(size for target, size in inputs_and_outputs.items() if target in lora.targets)
    return 2.0 * config.num_layers * tokens * lora.rank * per_rank
