"""Rotary position embeddings, with YaRN's and Llama 3.1's ways of stretching them."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from stagent_jax.model.config import ModelConfig

type Rotation = tuple[Float[Array, "batch length 1 half"], Float[Array, "batch length 1 half"]]


def rotation(config: ModelConfig, positions: Int[Array, "batch length"]) -> Rotation:
    """The cosines and sines for these positions, which all layers share."""
    frequencies, scale = _frequencies(config)
    angles = positions[..., None, None].astype(jnp.float32) * frequencies.astype(np.float32)
    return jnp.cos(angles) * scale, jnp.sin(angles) * scale


def rotate(x: Float[Array, "batch length heads dim"], by: Rotation) -> Float[Array, "batch length heads dim"]:
    """Rotates each pair (i, i + dim / 2), in float32."""
    cos, sin = by
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)


def _frequencies(config: ModelConfig) -> tuple[np.ndarray, float]:
    pairs = np.arange(config.head_dim // 2)
    frequencies = config.rope_theta ** (-2 * pairs / config.head_dim)
    if llama := config.llama3_rope:
        turns = llama.original_max_positions * frequencies / (2 * math.pi)
        slowed = np.interp(turns, (llama.low_freq_factor, llama.high_freq_factor), (1, 0))
        return frequencies * (1 - slowed + slowed / llama.factor), 1.0
    if (yarn := config.yarn) is None:
        return frequencies, 1.0

    def pair_that_turns(times: float) -> float:
        wavelength = yarn.original_max_positions / times
        return config.head_dim / 2 * math.log(wavelength / (2 * math.pi), config.rope_theta)

    start, end = pair_that_turns(yarn.beta_fast), pair_that_turns(yarn.beta_slow)
    if yarn.truncate:
        start, end = math.floor(start), math.ceil(end)
    start, end = max(start, 0), min(end, config.head_dim - 1)
    slowed = np.clip((pairs - start) / ((end - start) or 1e-3), 0, 1)
    scale = yarn.attention_factor or 1 + 0.1 * math.log(yarn.factor)
    return frequencies * (1 - slowed + slowed / yarn.factor), scale
