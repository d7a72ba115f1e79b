"""The useful arithmetic of the model, for MFU. Padding and what is computed again do not count."""

from stagent_jax.model.config import ModelConfig


def forward_flops(config: ModelConfig, *, tokens: float, attended: float, predicted: float) -> float:
    """The matmuls' FLOPs in a forward pass. A gradient takes three times as many.

    Args:
        tokens: How many go through the layers.
        attended: The sum of their context lengths.
        predicted: How many go through the head.
    """
    projections = 2 * (config.num_heads + config.num_kv_heads) * config.head_dim
    mlp = 3 * config.mlp_width * (config.top_k if config.num_experts else 1) + config.num_experts
    layer = tokens * config.width * (projections + mlp) + attended * 2 * config.num_heads * config.head_dim
    return 2.0 * (config.num_layers * layer + predicted * config.width * config.vocab_size)
