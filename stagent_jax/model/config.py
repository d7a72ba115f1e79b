"""The shapes of a model."""

from typing import Self

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from stagent_jax.settings import Settings


class Yarn(Settings):
    """YaRN's stretching of rotary positions (arXiv 2309.00071)."""

    factor: float = pydantic.Field(ge=1)
    """How many times longer the context becomes."""
    original_max_positions: PositiveInt
    """The context length of pretraining."""
    beta_fast: PositiveFloat = 32.0
    """Dimensions that turn more often than this over the original context are left alone."""
    beta_slow: PositiveFloat = 1.0
    """Dimensions that turn less often than this are slowed by the whole factor."""
    attention_factor: PositiveFloat | None = None
    """Scales queries and keys; by default 1 + 0.1 ln(factor)."""
    truncate: bool = True
    """Whether the ramp between the two kinds starts and ends on whole dimensions."""


class Llama3Rope(Settings):
    """Llama 3.1's stretching of rotary positions."""

    factor: float = pydantic.Field(ge=1)
    """By how much the slowest dimensions are slowed: 8 in Llama 3.1, and 32 in 3.2."""
    original_max_positions: PositiveInt
    """The context length of pretraining."""
    low_freq_factor: PositiveFloat
    """Dimensions that turn less often than this over the original context are slowed by the whole factor."""
    high_freq_factor: PositiveFloat
    """Dimensions that turn more often than this are left alone."""

    @pydantic.model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.high_freq_factor <= self.low_freq_factor:
            raise ValueError("high_freq_factor must be above low_freq_factor")
        return self


class ModelConfig(Settings):
    """Qwen3-MoE, or dense when `num_experts` is 0. Without `qk_norm`: Llama, or Qwen2 with `qkv_bias`."""

    vocab_size: PositiveInt
    """Rows of the embedding, which may be more than the tokenizer has."""
    width: PositiveInt
    """Of the residual stream."""
    num_layers: PositiveInt
    """Blocks of attention and MLP."""
    num_heads: PositiveInt
    """Query heads."""
    num_kv_heads: PositiveInt
    """Key and value heads, each shared by a group of query heads."""
    head_dim: PositiveInt
    """The size of one head."""
    mlp_width: PositiveInt
    """The hidden width of the dense MLP, or of each expert."""
    num_experts: NonNegativeInt = 0
    """In each layer; 0 is a dense MLP."""
    top_k: NonNegativeInt = 0
    """Experts per token."""
    normalize_top_k: bool = True
    """Whether the chosen experts' weights are rescaled to sum to 1."""
    qk_norm: bool = True
    """Whether each head's queries and keys are normalised."""
    qkv_bias: bool = False
    """Whether the query, key and value projections have biases."""
    tied_head: bool = False
    """Whether the output head is the embedding."""
    norm_eps: PositiveFloat = 1e-6
    """Added to the mean square in each norm."""
    rope_theta: PositiveFloat
    """The base of the rotary frequencies."""
    yarn: Yarn | None = None
    llama3_rope: Llama3Rope | None = None
    max_positions: PositiveInt
    """The longest sequence."""
    stop_ids: tuple[NonNegativeInt, ...] = ()
    """Every token that ends a reply."""
    generation: str = pydantic.Field(default="{}", exclude=True)
    """As JSON, the sampling defaults in a checkpoint's generation_config.json. Training ignores them."""

    @pydantic.model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.num_heads % self.num_kv_heads:
            raise ValueError(f"num_kv_heads ({self.num_kv_heads}) must divide num_heads ({self.num_heads})")
        if self.yarn and self.llama3_rope:
            raise ValueError("yarn and llama3_rope both stretch positions. Keep one")
        if self.head_dim % 2:
            raise ValueError(f"head_dim ({self.head_dim}) must be even")
        if self.num_experts and not 1 <= self.top_k <= self.num_experts:
            raise ValueError(f"top_k ({self.top_k}) must be from 1 to num_experts ({self.num_experts})")
        return self


QWEN3_30B_A3B = ModelConfig(
    vocab_size=151_936,
    width=2048,
    num_layers=48,
    num_heads=32,
    num_kv_heads=4,
    head_dim=128,
    mlp_width=768,
    num_experts=128,
    top_k=8,
    rope_theta=1e7,
    max_positions=262_144,
    stop_ids=(151_645, 151_643),
)
"""Qwen3-30B-A3B-2507, for work without its weights. A loaded checkpoint brings its own config."""
