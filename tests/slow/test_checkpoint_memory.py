"""Peak resident memory while a checkpoint of Qwen3-30B-A3B's width and vocabulary loads and exports.

With -sv, each case prints its metrics. The cases need 12 GB of memory and 15 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from experiments.bench.harness import peak_resident_bytes
from stagent_jax import load_pretrained, save_pretrained
from stagent_jax.model import QWEN3_30B_A3B as REAL
from stagent_jax.model import MeshConfig, make_mesh
from tests.model.checkpoints import config_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LAYERS = 3
FP8_BLOCK = 128


def parts(fused):
    """Name → shape, for the tensors of each file."""
    width, mlp, experts = REAL.width, REAL.mlp_width, REAL.num_experts
    table = (REAL.vocab_size, width)
    yield {"model.embed_tokens.weight": table, "lm_head.weight": table, "model.norm.weight": (width,)}
    layer = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.q_norm.weight": (REAL.head_dim,),
        "self_attn.k_norm.weight": (REAL.head_dim,),
        "self_attn.q_proj.weight": (REAL.num_heads * REAL.head_dim, width),
        "self_attn.k_proj.weight": (REAL.num_kv_heads * REAL.head_dim, width),
        "self_attn.v_proj.weight": (REAL.num_kv_heads * REAL.head_dim, width),
        "self_attn.o_proj.weight": (width, REAL.num_heads * REAL.head_dim),
        "mlp.gate.weight": (experts, width),
    }
    if fused:
        layer["mlp.experts.gate_up_proj"] = (experts, 2 * mlp, width)
        layer["mlp.experts.down_proj"] = (experts, width, mlp)
    else:
        shapes = {"gate": (mlp, width), "up": (mlp, width), "down": (width, mlp)}
        layer |= {f"mlp.experts.{e}.{k}_proj.weight": v for e in range(experts) for k, v in shapes.items()}
    for i in range(LAYERS):
        yield {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}


def random_bits(rng, shape, dtype):
    """Finite numbers of either sign, much faster than a normal distribution gives them."""
    size = np.dtype(dtype).itemsize
    bits = rng.bit_generator.random_raw(np.prod(shape) * size // 8).view(f"u{size}")
    bits &= {1: 0xBF, 2: 0xBFFF}[size]
    return bits.view(dtype).reshape(shape)


def write_checkpoint(folder, fp8):
    """bfloat16 with a tensor per expert, or FP8 projections with fused experts."""
    rng, weight_map = np.random.default_rng(0), {}
    for i, shapes in enumerate(parts(fused=fp8)):
        tensors = {}
        for name, shape in shapes.items():
            quantised = fp8 and "_proj" in name
            tensors[name] = random_bits(rng, shape, jnp.float8_e4m3fn if quantised else jnp.bfloat16)
            if quantised:
                grid = (*shape[:-2], shape[-2] // FP8_BLOCK, shape[-1] // FP8_BLOCK)
                tensors[name + "_scale_inv"] = rng.uniform(0.5, 2, grid).astype(np.float32)
        safetensors.numpy.save_file(tensors, folder / f"{i}.safetensors")
        weight_map |= dict.fromkeys(tensors, f"{i}.safetensors")
    config = config_json(
        vocab_size=REAL.vocab_size,
        hidden_size=REAL.width,
        num_hidden_layers=LAYERS,
        num_attention_heads=REAL.num_heads,
        num_key_value_heads=REAL.num_kv_heads,
        head_dim=REAL.head_dim,
        moe_intermediate_size=REAL.mlp_width,
        num_experts=REAL.num_experts,
        quantization_config={"quant_method": "fp8", "weight_block_size": [FP8_BLOCK] * 2} if fp8 else None,
    )
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def mapped(folder):
    """Every tensor as a view of its file. safetensors checks each file, but cannot give FP8 to NumPy."""
    dtypes = {"BF16": jnp.bfloat16, "F32": np.float32, "F8_E4M3": jnp.float8_e4m3fn}
    tensors = {}
    for path in folder.glob("*.safetensors"):
        raw = np.asarray(np.memmap(path, mode="r"))
        start = 8 + int(raw[:8].view("<u8")[0])
        header = json.loads(raw[8:start].tobytes())
        with safetensors.safe_open(path, "numpy") as file:
            for name in file.offset_keys():
                data = raw[start:][slice(*header[name]["data_offsets"])]
                tensors[name] = data.view(dtypes[header[name]["dtype"]]).reshape(header[name]["shape"])
    return tensors


def meant(folder):
    """The bfloat16 tensors that a checkpoint stands for, one for each expert."""

    def scaled(values, scales):
        scales = scales.repeat(FP8_BLOCK, 0).repeat(FP8_BLOCK, 1)
        return (values.astype(np.float32) * scales).astype(jnp.bfloat16)

    tensors = mapped(folder)
    for name, values in tensors.items():
        scales = tensors.get(name + "_scale_inv")
        if scales is not None and values.ndim == 3:
            prefix, _, fused = name.removesuffix("_proj").rpartition(".")
            kinds = fused.split("_")
            for e in range(len(values)):
                for kind, rows in zip(kinds, np.split(scaled(values[e], scales[e]), len(kinds)), strict=True):
                    yield f"{prefix}.{e}.{kind}_proj.weight", rows
        elif not name.endswith("_scale_inv"):
            yield name, values if scales is None else scaled(values, scales)


@pytest.fixture(scope="module")
def checkpoint(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    try:
        write_checkpoint(folder, fp8=request.param == "fp8")
        yield folder
    finally:
        shutil.rmtree(folder)


@pytest.fixture
def export(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    ("checkpoint", "devices", "layout", "dtype"),
    [
        ("bf16", 1, "stacked", "bfloat16"),
        ("bf16", 1, "unrolled", "bfloat16"),
        ("bf16", 8, "stacked", "bfloat16"),
        ("bf16", 8, "unrolled", "bfloat16"),
        ("bf16", 1, "stacked", "float32"),
        ("fp8", 1, "stacked", "bfloat16"),
    ],
    indirect=["checkpoint"],
    scope="module",
)
def test_loading_and_export_take_under_a_gigabyte_beyond_the_parameters(
    checkpoint, devices, layout, dtype, export
):
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.slow.test_checkpoint_memory", checkpoint, export, layout, dtype],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        cwd=Path(__file__).parents[2],
    )
    metrics = json.loads(printed)
    print(metrics)
    assert metrics["parameters_gb"] > 4
    assert metrics["beyond_after_export_gb"] < 1  # Counts the interpreter and its libraries.

    exported = mapped(export)
    for name, tensor in meant(checkpoint):
        assert exported[name].dtype == tensor.dtype
        assert np.array_equal(exported.pop(name).view(np.uint16), tensor.view(np.uint16)), name
    assert not exported


def peak_gb():
    """The most that was ever resident, mapped files included."""
    return peak_resident_bytes() / 1e9


def measure(source, export, layout, dtype):
    mesh = make_mesh(MeshConfig(fsdp=2, expert=2, tensor=2)) if jax.device_count() > 1 else None
    metrics = {"interpreter_gb": peak_gb()}
    start = time.process_time()
    model, params = load_pretrained(source, dtype, mesh=mesh, scan=layout == "stacked")
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(params)) / 1e9
    metrics |= {"parameters_gb": size, "beyond_after_load_gb": peak_gb() - size}
    loaded = time.process_time()
    save_pretrained(model, params, export, dtype="bfloat16")
    metrics["beyond_after_export_gb"] = peak_gb() - size
    metrics |= {"load_cpu_s": loaded - start, "export_cpu_s": time.process_time() - loaded}
    print(json.dumps({name: round(value, 3) for name, value in metrics.items()}))


if __name__ == "__main__":
    measure(*sys.argv[1:])
