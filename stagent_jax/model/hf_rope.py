"""Translating the RoPE fields of config.json, which have had several names and places."""

import math
from typing import Any

import pydantic
from pydantic import PositiveFloat, PositiveInt

from stagent_jax.model.config import ModelConfig, Yarn


class _Rope(pydantic.BaseModel, allow_inf_nan=False):
    rope_theta: float = pydantic.Field(gt=1)
    factor: float | None = pydantic.Field(None, ge=1)
    original_max_position_embeddings: PositiveInt | None = None
    attention_factor: PositiveFloat | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    truncate: bool = True


def from_json(fields: dict[str, Any], max_positions: int) -> tuple[float, Yarn | None]:
    """RoPE's theta and its YaRN settings, if any. Raises ValueError for what is missing or unsupported."""
    merged = _merge(fields)
    kind = merged.get("rope_type", merged.get("type", "default"))
    if kind not in ("default", "yarn"):
        raise ValueError(f"rope_type is {kind!r}, but only 'default' and 'yarn' are supported")
    if merged.get("partial_rotary_factor", 1) != 1:
        raise ValueError("partial_rotary_factor is not 1, but only rotation of whole heads is supported")
    if "rope_theta" not in merged:
        raise ValueError("rope_theta is missing. Add it, at the top level or in rope_parameters")
    if kind == "yarn" and "factor" not in merged:
        raise ValueError("rope_type is 'yarn', but its factor is missing. Add it")
    for place in ("rope_parameters", "rope_scaling"):
        if kind != "yarn" and (factor := (fields.get(place) or {}).get("factor")) not in (None, 1):
            raise ValueError(f"{place} has a factor of {factor}. Set rope_type to 'yarn', or remove it")
    rope = _Rope.model_validate(merged)
    return rope.rope_theta, _yarn(rope, max_positions) if kind == "yarn" else None


def to_json(config: ModelConfig) -> dict[str, Any]:
    """The fields under their version 4 names, which version 5 reads too."""
    scaling = None
    if config.yarn:
        scaling = {"rope_type": "yarn", **config.yarn.model_dump(exclude_defaults=True)}
        scaling["original_max_position_embeddings"] = scaling.pop("original_max_positions")
    return {"rope_theta": config.rope_theta, "rope_scaling": scaling}


def _merge(fields: dict[str, Any]) -> dict[str, Any]:
    """Gathers the fields from every place where they may lie."""
    nested = [fields.get(name) or {} for name in ("rope_parameters", "rope_scaling")]
    if not all(isinstance(place, dict) for place in nested):
        raise ValueError("rope_parameters and rope_scaling must each be an object or null")
    merged = dict(nested[1] or nested[0])
    for name in ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings"):
        values = [place[name] for place in (fields, *nested) if place.get(name) is not None]
        if any(value != values[0] for value in values[1:]):
            raise ValueError(f"{name} is given as {' and as '.join(map(str, values))}. Keep one")
        if values:
            merged[name] = values[0]
    return merged


def _yarn(rope: _Rope, max_positions: int) -> Yarn:
    """Fills in what is left out as transformers does."""
    original = rope.original_max_position_embeddings or max_positions
    factor = rope.factor or max_positions / original
    attention_factor = rope.attention_factor
    if attention_factor is None and rope.mscale and rope.mscale_all_dim:
        step = 0.1 * math.log(factor)
        attention_factor = (1 + step * rope.mscale) / (1 + step * rope.mscale_all_dim)
    betas: dict[str, Any] = {"beta_fast": rope.beta_fast, "beta_slow": rope.beta_slow}
    return Yarn(
        factor=factor,
        original_max_positions=original,
        attention_factor=attention_factor,
        truncate=rope.truncate,
        **{name: beta for name, beta in betas.items() if beta},
    )
