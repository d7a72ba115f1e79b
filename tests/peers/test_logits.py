"""Float32 logits against transformers'. With `-s`, prints each largest difference."""

import json

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

import stagent_jax
from stagent_jax.model import MeshConfig, make_mesh

SHAPES = {
    "vocab_size": 96,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
}
MOE = {"moe_intermediate_size": 24, "num_experts": 8, "num_experts_per_tok": 3, "norm_topk_prob": True}
TOKENS = np.random.default_rng(0).integers(0, 96, (2, 80))
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def yarn(**options):
    defaults = {
        "rope_type": "yarn",
        "rope_theta": 1e4,
        "factor": 4.0,
        "original_max_position_embeddings": 128,
    }
    return {"rope_parameters": defaults | options}


def llama3(factor):
    """Of a head's pairs, some are left alone, some are on the ramp and the rest are slowed in full."""
    bounds = {"low_freq_factor": 1.0, "high_freq_factor": 8.0}
    return {"head_dim": None} | yarn(rope_type="llama3", factor=factor, **bounds)


CASES = {
    "qwen2": ("qwen2", {}),
    "qwen2, tied, yarn": ("qwen2", {"tie_word_embeddings": True} | yarn()),
    "llama 3.1": ("llama", llama3(8.0)),
    "llama 3.2, tied": ("llama", llama3(32.0) | {"tie_word_embeddings": True}),
    "moe": ("qwen3_moe", MOE),
    "moe, tied, raw gates": ("qwen3_moe", MOE | {"tie_word_embeddings": True, "norm_topk_prob": False}),
    "moe, yarn": ("qwen3_moe", MOE | yarn()),
    "dense": ("qwen3", {}),
    "dense, tied": ("qwen3", {"tie_word_embeddings": True, "rms_norm_eps": 1e-2}),
    "dense, yarn options": (
        "qwen3",
        yarn(beta_fast=8.0, beta_slow=2.0, truncate=False, attention_factor=1.3),
    ),
    "llama": ("llama", {"head_dim": None}),
    "llama, tied, yarn mscale": (
        "llama",
        {"tie_word_embeddings": True} | yarn(mscale=2.0, mscale_all_dim=0.5),
    ),
}


def random_model(model_type, options):
    """Has weights large enough, and norm scales uneven enough, for a misplaced one to show."""
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}
    config = transformers.AutoConfig.for_model(model_type, **(SHAPES | rope | options))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.ndim == 1:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
        else:
            torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    return model


def their_model(path):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        path, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def their_logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor(tokens)).logits.numpy()


def our_logits(model, params, tokens=TOKENS):
    return np.asarray(jax.jit(model.apply)({"params": params}, tokens))


def assert_within(tolerance, actual, expected):
    difference = np.abs(actual - expected).max()
    print(f"largest difference {difference:.1e}, among logits up to {np.abs(expected).max():.0f}")
    assert difference <= tolerance


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(tmp_path, case):
    theirs = random_model(*CASES[case])
    theirs.save_pretrained(tmp_path, max_shard_size="100KB")
    assert_within(1e-4, our_logits(*stagent_jax.load_pretrained(tmp_path)), their_logits(theirs))


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("case", ["qwen2", "llama 3.2, tied"])
def test_logits_and_exports_match_on_a_mesh(tmp_path, case, scan):
    theirs = random_model(*CASES[case])
    theirs.save_pretrained(tmp_path / "in")
    mesh = make_mesh(MeshConfig(fsdp=2, tensor=2), jax.devices()[:4])
    model, params = stagent_jax.load_pretrained(tmp_path / "in", mesh=mesh, scan=scan)
    assert_within(1e-4, our_logits(model, params), their_logits(theirs))
    stagent_jax.save_pretrained(model, params, tmp_path / "out")
    assert_within(0, their_logits(their_model(tmp_path / "out")), their_logits(theirs))


@pytest.mark.parametrize("fused", [False, True])
def test_both_layouts_of_experts_match_transformers(tmp_path, fused):
    theirs = random_model(*CASES["moe"])
    theirs.save_pretrained(tmp_path, save_original_format=not fused)
    names = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert ("model.layers.0.mlp.experts.gate_up_proj" in names) == fused
    assert_within(1e-4, our_logits(*stagent_jax.load_pretrained(tmp_path)), their_logits(theirs))


def test_fp8_blocks_match_the_dequantisation_of_transformers(tmp_path):
    random_model(*CASES["moe"]).save_pretrained(tmp_path)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    meant = dict(stored)
    for name in [name for name in stored if "_proj" in name]:
        values = (stored[name] * 100).to(torch.float8_e4m3fn)
        scales = (torch.rand([size // 8 for size in values.shape]) + 0.5) / 100
        stored |= {name: values, name + "_scale_inv": scales}
        meant[name] = Fp8Dequantize(None).convert({"weight$": values, "weight_scale_inv": scales})["weight"]
    safetensors.torch.save_file(meant, tmp_path / "model.safetensors")
    expected = their_logits(their_model(tmp_path))

    safetensors.torch.save_file(stored, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [8, 8]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_within(1e-4, our_logits(*stagent_jax.load_pretrained(tmp_path)), expected)


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_transformers_loads_an_export_with_the_same_logits(tmp_path, case, scan):
    theirs = random_model(*CASES[case])
    theirs.generation_config.eos_token_id = [7, 9]
    theirs.save_pretrained(tmp_path / "in")
    model, params = stagent_jax.load_pretrained(tmp_path / "in", scan=scan)
    stagent_jax.save_pretrained(model, params, tmp_path / "out", max_shard_bytes=50_000 if scan else 10**9)
    exported = their_model(tmp_path / "out")
    assert type(exported) is type(theirs)
    assert {7, 9} <= set(exported.generation_config.eos_token_id)
    assert_within(0, their_logits(exported), their_logits(theirs))


def test_smollm2_matches_transformers_and_exports_back(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    messages = [{"role": "user", "content": "How do I get from Helsinki Central Station to the cathedral?"}]
    tokens = np.array([tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]])
    expected = their_logits(their_model(SMOLLM), tokens)
    model, params = stagent_jax.load_pretrained(SMOLLM)
    assert_within(5e-4, our_logits(model, params, tokens), expected)  # These logits are ten times larger.

    stagent_jax.save_pretrained(model, params, tmp_path, tokenizer=tokenizer, dtype="bfloat16")
    assert_within(0, their_logits(their_model(tmp_path), tokens), expected)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template == tokenizer.chat_template
    assert not [path for path in tmp_path.glob("*config.json") if "snapshots" in path.read_text()]
