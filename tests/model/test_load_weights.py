import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stagent_jax import InputError, load_pretrained
from stagent_jax.model import MeshConfig, hf_tensors, make_mesh
from stagent_jax.model.params import abstract_params, unstack_layers
from tests.model.checkpoints import HEAD_DIM, assert_same, fuse_experts, random_tensors, write

QUERY = "model.layers.1.self_attn.q_proj.weight"
EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"
FUSED = "model.layers.1.mlp.experts.gate_up_proj"
FP8 = {"quant_method": "fp8", "weight_block_size": [4, 6]}  # Blocks that divide few of the shapes.


@pytest.fixture(scope="module")
def params(tmp_path_factory):
    return load_pretrained(write(tmp_path_factory.mktemp("plain")))[1]


@pytest.fixture(scope="module")
def mesh():
    return make_mesh(MeshConfig(fsdp=2, expert=2, tensor=2))


def quantize(tensors):
    """Projections in FP8 with random scales, and the float32 tensors that they stand for."""
    rng = np.random.default_rng(1)
    stored, meant = dict(tensors), dict(tensors)
    for name in [name for name in tensors if "_proj" in name]:
        *stack, rows, columns = tensors[name].shape
        scales = rng.uniform(0.5, 2, (*stack, -(-rows // 4), -(-columns // 6))).astype(np.float32)
        stored |= {name: tensors[name].astype(jnp.float8_e4m3fn), name + "_scale_inv": scales}
        meant[name] = (
            stored[name].astype(np.float32) * scales.repeat(4, -2).repeat(6, -1)[..., :rows, :columns]
        )
    return stored, meant


def test_tensors_land_where_the_model_reads_them(params):
    tensors, layers = random_tensors(), jax.device_get(params["layers"])
    head_3 = slice(3 * HEAD_DIM, 4 * HEAD_DIM)
    assert_same(params["head"], tensors["lm_head.weight"])
    assert_same(layers["attention"]["query"][1, :, 3], tensors[QUERY][head_3].T)
    assert_same(layers["attention"]["out"][0, 3], tensors["model.layers.0.self_attn.o_proj.weight"].T[head_3])
    assert_same(layers["mlp"]["expert_up"][1, 2], tensors[EXPERT].T)
    assert_same(layers["mlp_norm"]["scale"][1], tensors["model.layers.1.post_attention_layernorm.weight"])


def test_fused_experts_load_as_separate_ones_do(tmp_path, params):
    assert_same(load_pretrained(write(tmp_path, fuse_experts(random_tensors())))[1], params)


def test_shards_load_as_one_file_does(tmp_path, params):
    assert_same(load_pretrained(write(tmp_path, shards=3))[1], params)


def test_unrolled_layers_hold_what_stacked_ones_do(tmp_path, params):
    model, unrolled = load_pretrained(write(tmp_path), scan=False)
    assert not model.scan
    assert_same(unrolled, unstack_layers(jax.device_get(params)))


@pytest.mark.parametrize("model_type", ["qwen3_moe", "llama"])
def test_loading_on_a_mesh_gives_the_same_values_placed_by_the_table(tmp_path, mesh, model_type):
    model, sharded = load_pretrained(write(tmp_path, model_type=model_type), mesh=mesh)
    assert_same(sharded, load_pretrained(tmp_path)[1])
    placed, wanted = (jax.tree.map(lambda x: x.sharding, tree) for tree in (sharded, abstract_params(model)))
    assert placed == wanted
    assert sharded["layers"]["attention"]["query"].addressable_shards[0].data.shape == (2, 4, 2, 6)


def test_a_mesh_that_does_not_fit_is_refused_before_weights_are_sought(tmp_path):
    (write(tmp_path) / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"mesh\.tensor is 4"):
        load_pretrained(tmp_path, mesh=make_mesh(MeshConfig(tensor=4)))


@pytest.mark.parametrize("stored", [jnp.bfloat16, np.float16])
def test_half_precision_files_are_read_exactly(tmp_path, params, stored):
    folder = write(tmp_path, {name: tensor.astype(stored) for name, tensor in random_tensors().items()})
    expected = jax.tree.map(lambda leaf: np.asarray(leaf).astype(stored).astype(np.float32), params)
    assert_same(load_pretrained(folder)[1], expected)


@pytest.mark.parametrize(("param_dtype", "expected"), [(None, "bfloat16"), (jnp.float32, "float32")])
def test_parameters_have_the_compute_type_unless_told_otherwise(tmp_path, param_dtype, expected):
    model, params = load_pretrained(write(tmp_path), "bfloat16", param_dtype=param_dtype)
    assert model.dtype == jnp.bfloat16
    assert {leaf.dtype.name for leaf in jax.tree.leaves(params)} == {expected}


@pytest.mark.parametrize("dtype", ["bf16", jnp.int8])
def test_a_type_that_the_model_cannot_compute_in_is_refused(tmp_path, dtype):
    with pytest.raises(InputError, match=r"dtype is .*bfloat16"):
        load_pretrained(write(tmp_path), dtype)


@pytest.mark.parametrize("layout", [dict, fuse_experts])
def test_fp8_weights_are_multiplied_by_their_scales_block_by_block(tmp_path, mesh, layout, monkeypatch):
    stored, meant = quantize(layout(random_tensors()))
    _, expected = load_pretrained(write(tmp_path / "float32", meant))
    monkeypatch.setattr(hf_tensors, "_BAND_VALUES", 50)  # A few rows at a time.
    folder = write(tmp_path / "fp8", stored, shards=2, quantization_config=FP8)
    assert_same(load_pretrained(folder)[1], expected)
    assert_same(load_pretrained(folder, mesh=mesh)[1], expected)  # Pieces start in the middle of blocks.


@pytest.mark.parametrize(
    ("dropped", "quantization", "message"),
    [
        (QUERY + "_scale_inv", FP8, f"no {QUERY}_scale_inv"),
        (None, None, "no quantization_config"),
        (None, FP8 | {"weight_block_size": [8, 8]}, "weight_block_size"),
    ],
)
def test_fp8_weights_without_fitting_scales_are_refused(tmp_path, dropped, quantization, message):
    stored, _ = quantize(random_tensors())
    stored.pop(dropped, None)
    with pytest.raises(InputError, match=message):
        load_pretrained(write(tmp_path, stored, quantization_config=quantization))


@pytest.mark.parametrize("names", [["model.embed_tokens"], ["lm_head"], ["model.embed_tokens", "lm_head"]])
def test_a_tied_head_is_one_parameter_however_it_is_stored(tmp_path, names):
    tensors = random_tensors()
    embedding, _ = tensors.pop("model.embed_tokens.weight"), tensors.pop("lm_head.weight")
    tensors |= {f"{name}.weight": embedding for name in names}
    _, params = load_pretrained(write(tmp_path, tensors, tie_word_embeddings=True))
    assert set(params) == {"embedding", "layers", "final_norm"}
    assert_same(params["embedding"], embedding)


def test_a_tied_head_that_differs_from_the_embedding_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hf_tensors, "_BAND_VALUES", 50)
    tensors = random_tensors()
    tensors["lm_head.weight"][:-1] = tensors["model.embed_tokens.weight"][:-1]
    with pytest.raises(InputError, match=r"lm_head\.weight differs"):
        load_pretrained(write(tmp_path, tensors, tie_word_embeddings=True))


@pytest.mark.parametrize(
    ("layout", "name", "tensor", "message"),
    [
        (dict, "lm_head.weight", None, "no lm_head.weight.*tie_word_embeddings"),
        (dict, EXPERT, None, f"lacks {EXPERT}"),
        (dict, "model.layers.0.self_attn.q_proj.bias", np.zeros(24, np.float32), "unused .*q_proj.bias"),
        (dict, "model.layers.2.input_layernorm.weight", np.ones(16, np.float32), "unused model.layers.2"),
        (dict, QUERY + "_scale_inv", np.ones((6, 3), np.float32), f"unused {QUERY}_scale_inv"),
        (dict, QUERY, np.zeros((16, 24), np.float32), rf"{QUERY} has shape \(16, 24\).*\(24, 16\)"),
        (dict, QUERY, np.zeros((24, 16), np.int8), f"{QUERY} .* has type I8"),
        (fuse_experts, FUSED, np.zeros((4, 16, 20), np.float32), rf"{FUSED} has shape .*\(4, 20, 16\)"),
        (fuse_experts, EXPERT, np.zeros((10, 16), np.float32), f"both {FUSED} and {EXPERT}"),
    ],
)
def test_a_missing_unused_or_misshapen_tensor_is_refused_by_name(tmp_path, layout, name, tensor, message):
    tensors = layout(random_tensors()) | {name: tensor}
    with pytest.raises(InputError, match=message):
        load_pretrained(write(tmp_path, {name: each for name, each in tensors.items() if each is not None}))


def test_stored_rope_frequencies_are_passed_over(tmp_path, params):
    tensors = random_tensors() | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(3, np.float32)}
    assert_same(load_pretrained(write(tmp_path, tensors))[1], params)


@pytest.mark.parametrize("kept", [0, 5, 100, -1, None])
def test_a_missing_or_truncated_shard_is_refused_by_name(tmp_path, kept):
    shard = write(tmp_path, shards=2) / "model-00002-of-00002.safetensors"
    if kept is None:
        shard.unlink()
    else:
        shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(InputError, match=shard.name):
        load_pretrained(tmp_path)


def test_a_tensor_in_two_shards_is_refused(tmp_path):
    first, second = sorted(write(tmp_path, shards=2).glob("*.safetensors"))
    second.write_bytes(first.read_bytes())
    with pytest.raises(InputError, match="in another shard"):
        load_pretrained(tmp_path)


@pytest.mark.parametrize("index", [{}, {"weight_map": {QUERY: "../model.safetensors"}}])
def test_an_index_that_names_no_files_of_its_folder_is_refused(tmp_path, index):
    (write(tmp_path, shards=2) / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="weight_map"):
        load_pretrained(tmp_path)


def test_weights_in_another_format_are_refused(tmp_path):
    (write(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="Only safetensors"):
        load_pretrained(tmp_path)
