"""Translating between transformers' config.json, of version 4 or 5, and `ModelConfig`."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from stagent_jax.errors import InputError
from stagent_jax.model.config import Llama3Rope, ModelConfig, Yarn
from stagent_jax.model.hf_source import CONFIG, GENERATION_CONFIG, Source, read_json
from stagent_jax.model.lora import LoraConfig

_NOT_DEFAULTS = ("bos_token_id", "eos_token_id", "transformers_version", "_from_model_config")
_PEFT_MODULES = {
    "attention": ("q_proj", "k_proj", "v_proj", "o_proj"),
    "mlp": ("gate_proj", "up_proj", "down_proj"),
}
_LLAMA3_FACTORS = ("factor", "low_freq_factor", "high_freq_factor")
_EXPERT_COUNT_NAMES = ("num_experts", "num_local_experts")

type Fixed = dict[str, tuple[tuple[Any, ...], str]]
"""Field → the values that describe our model, and what any other value asks for."""

_NO_BIASES: Fixed = {"attention_bias": ((False,), "biases")}
_FIXED: Fixed = {
    "hidden_act": (("silu", "swish"), "activations other than silu"),
    "mlp_bias": ((False,), "biases"),
    "use_sliding_window": ((False,), "sliding windows"),
    "mlp_only_layers": (([],), "mixed dense and MoE layers"),
    "decoder_sparse_step": ((1,), "mixed dense and MoE layers"),
}


class Architecture(NamedTuple):
    """What transformers takes for granted about one `model_type`."""

    class_name: str
    defaults: dict[str, Any]
    """For the fields that a config.json leaves out."""
    fixed: Fixed = _NO_BIASES
    """Beside those that are fixed for all."""
    qk_norm: bool = False
    qkv_bias: bool = False
    sparse: bool = False


_QWEN = {"max_position_embeddings": 32_768}
ARCHITECTURES = {
    "qwen3_moe": Architecture("Qwen3MoeForCausalLM", _QWEN, qk_norm=True, sparse=True),
    "qwen3": Architecture("Qwen3ForCausalLM", _QWEN | {"head_dim": 128}, qk_norm=True),
    "qwen2": Architecture(
        "Qwen2ForCausalLM", _QWEN, fixed={}, qkv_bias=True
    ),  # Whatever attention_bias says.
    "llama": Architecture("LlamaForCausalLM", {"max_position_embeddings": 2048}),
}
"""By `model_type`. A model is exported as the first that has its norms, biases and experts."""

_Size = Annotated[int, pydantic.Field(gt=0, lt=2**31)]
_Count = Annotated[int, pydantic.Field(gt=0, le=4096)]
"""Of layers or experts. Every tensor's name is made before the files are checked."""


class Described(NamedTuple):
    config: ModelConfig
    fp8_block: tuple[int, int] | None
    """The rows and columns that share one scale, if the weights are quantised."""


class _Fields(pydantic.BaseModel, allow_inf_nan=False):
    """The fields that we read, so that errors name them as the file does."""

    vocab_size: _Size
    hidden_size: _Size
    num_hidden_layers: _Count
    num_attention_heads: _Size
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    max_position_embeddings: PositiveInt
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = False
    layer_types: list[str] | None = None


class _Dense(pydantic.BaseModel):
    mlp_width: _Size = pydantic.Field(alias="intermediate_size")


class _Sparse(pydantic.BaseModel):
    mlp_width: _Size = pydantic.Field(alias="moe_intermediate_size")
    num_experts: _Count = pydantic.Field(validation_alias=pydantic.AliasChoices(*_EXPERT_COUNT_NAMES))
    top_k: PositiveInt = pydantic.Field(alias="num_experts_per_tok")
    normalize_top_k: bool = pydantic.Field(False, alias="norm_topk_prob")


class _Stops(pydantic.BaseModel):
    eos_token_id: NonNegativeInt | list[NonNegativeInt] | None = None


class _Quantization(pydantic.BaseModel):
    weight_block_size: tuple[PositiveInt, PositiveInt]


def read(source: Source) -> Described:
    """Reads a checkpoint's JSON files. Refuses whatever our model would compute differently."""
    path = source.require(CONFIG)
    fields = read_json(path)
    with _naming_file(path):
        config, stop_ids, fp8_block = _model_config(fields), _stop_ids(fields), _fp8_block(fields)
    defaults = {}
    if generation := source.find(GENERATION_CONFIG):
        fields = read_json(generation)
        with _naming_file(generation):
            stop_ids += _stop_ids(fields)
        defaults = {name: value for name, value in fields.items() if name not in _NOT_DEFAULTS}
    found = {"stop_ids": tuple(dict.fromkeys(stop_ids)), "generation": json.dumps(defaults)}
    return Described(config.model_copy(update=found), fp8_block)


def to_files(config: ModelConfig, dtype: str) -> dict[str, dict[str, Any]]:
    """File name → contents, for the JSON files that describe this model to transformers."""
    traits = (config.qk_norm, config.qkv_bias, config.num_experts > 0)
    fitting = (
        name for name, each in ARCHITECTURES.items() if (each.qk_norm, each.qkv_bias, each.sparse) == traits
    )
    model_type = next(fitting, None)
    if model_type is None or (model_type == "llama" and config.width % config.num_heads):
        raise InputError(
            "transformers has no architecture for this model. With qk_norm it must have no qkv_bias. "
            "Without, it must have no experts, and as a Llama a width that num_heads divides."
        )
    tokens = {"bos_token_id": None, "eos_token_id": list(config.stop_ids) or None}
    fields = {
        "architectures": [ARCHITECTURES[model_type].class_name],
        "model_type": model_type,
        "dtype": dtype,
        "vocab_size": config.vocab_size,
        "hidden_size": config.width,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": config.num_heads,
        "num_key_value_heads": config.num_kv_heads,
        "head_dim": config.head_dim,
        "hidden_act": "silu",
        "intermediate_size": config.mlp_width,
        "max_position_embeddings": config.max_positions,
        "rms_norm_eps": config.norm_eps,
        "tie_word_embeddings": config.tied_head,
        **_rope_fields(config),
        **tokens,
    }
    if config.num_experts:
        fields |= {
            "moe_intermediate_size": config.mlp_width,
            "num_experts": config.num_experts,
            "num_experts_per_tok": config.top_k,
            "norm_topk_prob": config.normalize_top_k,
        }
    return {CONFIG: fields, GENERATION_CONFIG: tokens | json.loads(config.generation)}


def adapter_config(lora: LoraConfig, base: str) -> dict[str, Any]:
    """The contents of PEFT's adapter_config.json."""
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": [
            name for target, names in _PEFT_MODULES.items() if target in lora.targets for name in names
        ],
    }


def _model_config(fields: dict[str, Any]) -> ModelConfig:
    if (model_type := fields.get("model_type")) is None:
        raise ValueError("there is no model_type. Give a model's folder, such as model/ in a workdir")
    if model_type not in list(ARCHITECTURES):
        raise ValueError(f"model_type is {json.dumps(model_type)}. Use one of {', '.join(ARCHITECTURES)}")
    architecture = ARCHITECTURES[model_type]
    fields = architecture.defaults | fields
    for name, (supported, feature) in (_FIXED | architecture.fixed).items():
        if fields.get(name) not in (None, *supported):
            raise ValueError(f"{name} is {json.dumps(fields[name])}, but {feature} are not supported")
    counts = [fields[name] for name in _EXPERT_COUNT_NAMES if name in fields]
    if counts and counts[0] != counts[-1]:
        raise ValueError("num_experts and num_local_experts differ. Keep one")

    hf = _Fields.model_validate(fields)
    if others := set(hf.layer_types or ()) - {"full_attention"}:
        raise ValueError(f"layer_types has {min(others)}, but only full_attention is supported")
    return ModelConfig(
        vocab_size=hf.vocab_size,
        width=hf.hidden_size,
        num_layers=hf.num_hidden_layers,
        num_heads=hf.num_attention_heads,
        num_kv_heads=hf.num_key_value_heads or hf.num_attention_heads,
        head_dim=hf.head_dim or hf.hidden_size // hf.num_attention_heads,
        qk_norm=architecture.qk_norm,
        qkv_bias=architecture.qkv_bias,
        tied_head=hf.tie_word_embeddings,
        norm_eps=hf.rms_norm_eps,
        max_positions=hf.max_position_embeddings,
        **_read_rope(fields, hf.max_position_embeddings),
        **(_Sparse if architecture.sparse else _Dense).model_validate(fields).model_dump(),
    )


def _stop_ids(fields: dict[str, Any]) -> list[int]:
    ids = _Stops.model_validate(fields).eos_token_id
    return [ids] if isinstance(ids, int) else ids or []


def _fp8_block(fields: dict[str, Any]) -> tuple[int, int] | None:
    if not (given := fields.get("quantization_config")):
        return None
    method = given.get("quant_method") if isinstance(given, dict) else given
    if method != "fp8" or not isinstance(given, dict) or not given.get("weight_block_size"):
        raise ValueError(
            f"quantization_config asks for {json.dumps(method)}, but only fp8 with a weight_block_size is "
            "supported. Use the unquantised checkpoint"
        )
    return _Quantization.model_validate(given).weight_block_size


@contextlib.contextmanager
def _naming_file(path: Path) -> Iterator[None]:
    """Turns a ValueError about some field into one message that names the file."""
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        parts = (path, *first["loc"][:1], first["msg"].removeprefix("Value error, "))
        raise InputError(": ".join(map(str, parts)) + ".") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error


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


def _read_rope(fields: dict[str, Any], max_positions: int) -> dict[str, Any]:
    """`ModelConfig`'s fields for RoPE. Raises ValueError for what is missing or unsupported."""
    merged = _merge_rope(fields)
    kind = merged.get("rope_type", merged.get("type", "default"))
    if kind not in ("default", "yarn", "llama3"):
        raise ValueError(f"rope_type is {kind!r}, but only 'default', 'yarn' and 'llama3' are supported")
    if merged.get("partial_rotary_factor", 1) != 1:
        raise ValueError("partial_rotary_factor is not 1, but only rotation of whole heads is supported")
    if "rope_theta" not in merged:
        raise ValueError("rope_theta is missing. Add it, at the top level or in rope_parameters")
    for name in {"yarn": ["factor"], "llama3": _LLAMA3_FACTORS}.get(kind, ()):
        if name not in merged:
            raise ValueError(f"rope_type is {kind!r}, but its {name} is missing. Add it")
    for group in ("rope_parameters", "rope_scaling"):
        if kind == "default" and (factor := (fields.get(group) or {}).get("factor")) not in (None, 1):
            raise ValueError(f"{group} has a factor of {factor}. Set rope_type to 'yarn', or remove it")
    rope = _Rope.model_validate(merged)
    if kind == "llama3":
        original = rope.original_max_position_embeddings or max_positions
        stretch = Llama3Rope(
            original_max_positions=original, **{name: merged[name] for name in _LLAMA3_FACTORS}
        )
        return {"rope_theta": rope.rope_theta, "llama3_rope": stretch}
    return {"rope_theta": rope.rope_theta, "yarn": _yarn(rope, max_positions) if kind == "yarn" else None}


def _rope_fields(config: ModelConfig) -> dict[str, Any]:
    """The RoPE fields under their version 4 names, which version 5 reads too."""
    scaling = None
    if stretch := config.yarn or config.llama3_rope:
        scaling = {
            "rope_type": "yarn" if config.yarn else "llama3",
            **stretch.model_dump(exclude_defaults=True),
        }
        scaling["original_max_position_embeddings"] = scaling.pop("original_max_positions")
    return {"rope_theta": config.rope_theta, "rope_scaling": scaling}


def _merge_rope(fields: dict[str, Any]) -> dict[str, Any]:
    """Gathers the RoPE fields, which versions of transformers have named and nested differently."""
    nested = [fields.get(name) or {} for name in ("rope_parameters", "rope_scaling")]
    if not all(isinstance(group, dict) for group in nested):
        raise ValueError("rope_parameters and rope_scaling must each be an object or null")
    merged = dict(nested[1] or nested[0])
    for name in ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings"):
        values = [group[name] for group in (fields, *nested) if group.get(name) is not None]
        if any(value != values[0] for value in values[1:]):
            raise ValueError(f"{name} is given as {' and as '.join(map(str, values))}. Keep one")
        if values:
            merged[name] = values[0]
    return merged


def _yarn(rope: _Rope, max_positions: int) -> Yarn:
    """The YaRN settings, with what is left out filled in as transformers does."""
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
