"""Tiny checkpoints in transformers' format, written without the code under test."""

import contextlib
import json
import resource

import jax
import numpy as np
import safetensors.numpy

VOCAB, WIDTH, LAYERS, HEADS, KV_HEADS, HEAD_DIM, MLP, EXPERTS = 32, 16, 2, 4, 2, 6, 10, 4
ABSENT = object()
"""As a field's value, leaves the field out."""


def config_json(model_type="qwen3_moe", **changes):
    fields = {
        "model_type": model_type,
        "vocab_size": VOCAB,
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_DIM,
        "intermediate_size": MLP,
        "max_position_embeddings": 256,
        "rope_theta": 1e6,
        "eos_token_id": 2,
    }
    if model_type == "qwen3_moe":
        fields |= {
            "intermediate_size": 99,
            "moe_intermediate_size": MLP,
            "num_experts": EXPERTS,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
        }
    return {name: value for name, value in (fields | changes).items() if value is not ABSENT}


def random_tensors(model_type="qwen3_moe"):
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (HEADS * HEAD_DIM, WIDTH),
        "self_attn.k_proj": (KV_HEADS * HEAD_DIM, WIDTH),
        "self_attn.v_proj": (KV_HEADS * HEAD_DIM, WIDTH),
        "self_attn.o_proj": (WIDTH, HEADS * HEAD_DIM),
    }
    mlp = {"gate_proj": (MLP, WIDTH), "up_proj": (MLP, WIDTH), "down_proj": (WIDTH, MLP)}
    if model_type != "llama":
        layer |= {"self_attn.q_norm": (HEAD_DIM,), "self_attn.k_norm": (HEAD_DIM,)}
    if model_type == "qwen3_moe":
        layer["mlp.gate"] = (EXPERTS, WIDTH)
        layer |= {f"mlp.experts.{e}.{name}": shape for e in range(EXPERTS) for name, shape in mlp.items()}
    else:
        layer |= {f"mlp.{name}": shape for name, shape in mlp.items()}
    shapes = {"model.embed_tokens": (VOCAB, WIDTH), "lm_head": (VOCAB, WIDTH), "model.norm": (WIDTH,)}
    shapes |= {f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    return {f"{name}.weight": rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def fuse_experts(tensors):
    """The layout that transformers 5 holds in memory."""
    fused = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    for layer in range(LAYERS):
        prefix = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            np.stack([tensors[f"{prefix}.{e}.{part}_proj.weight"] for e in range(EXPERTS)])
            for part in ("gate", "up", "down")
        )
        fused |= {f"{prefix}.gate_up_proj": np.concatenate([gate, up], 1), f"{prefix}.down_proj": down}
    return fused


def write(folder, tensors=None, *, shards=1, model_type="qwen3_moe", **changes):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config_json(model_type, **changes)))
    tensors = random_tensors(model_type) if tensors is None else tensors
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    weight_map = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        shard = {name: tensor for name, tensor in tensors.items() if weight_map[name] == file}
        safetensors.numpy.save_file(shard, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


@contextlib.contextmanager
def file_size_limit(size):
    """Makes a write past `size` fail in the operating system, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def assert_same(actual, expected):
    """Two trees have the same structure, types and values."""
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True),
        actual,
        expected,
    )
