import json
import math
import subprocess
import sys

import pytest

from stagent_jax import InputError, load_config
from stagent_jax.model import ModelConfig, Yarn
from tests.model.checkpoints import ABSENT, config_json


@pytest.fixture
def load(tmp_path):
    """Loads from a folder that has no weights."""

    def load(model_type="qwen3_moe", **changes):
        (tmp_path / "config.json").write_text(json.dumps(config_json(model_type, **changes)))
        return load_config(tmp_path)

    return load


def test_every_field_is_read(load):
    assert load(rms_norm_eps=1e-5, tie_word_embeddings=True) == ModelConfig(
        vocab_size=32,
        width=16,
        num_layers=2,
        num_heads=4,
        num_kv_heads=2,
        head_dim=6,
        mlp_width=10,
        num_experts=4,
        top_k=2,
        tied_head=True,
        norm_eps=1e-5,
        rope_theta=1e6,
        max_positions=256,
        stop_ids=(2,),
    )


def test_fields_left_out_get_the_defaults_of_transformers(load):
    llama = load("llama", head_dim=ABSENT, num_key_value_heads=ABSENT)
    assert (llama.head_dim, llama.num_kv_heads, llama.qk_norm, llama.tied_head) == (4, 4, False, False)
    assert load("qwen3", head_dim=ABSENT).head_dim == 128
    assert not load(norm_topk_prob=ABSENT).normalize_top_k


def test_the_number_of_experts_is_read_under_either_name(load):
    assert load(num_experts=ABSENT, num_local_experts=8).num_experts == 8


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_theta": 5e6, "rope_scaling": None},
        {"rope_theta": ABSENT, "rope_parameters": {"rope_type": "default", "rope_theta": 5e6}},
    ],
)
def test_theta_is_read_at_the_top_level_or_in_rope_parameters(load, changes):
    config = load(**changes)
    assert (config.rope_theta, config.yarn) == (5e6, None)


@pytest.mark.parametrize("place", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize("key", ["type", "rope_type"])
def test_yarn_is_read_under_old_and_new_names(load, place, key):
    options = {"factor": 4, "beta_fast": 16, "beta_slow": 2, "attention_factor": 1.5, "truncate": False}
    config = load(**{place: {key: "yarn", "original_max_position_embeddings": 64, **options}})
    assert config.yarn == Yarn(original_max_positions=64, **options)


def test_yarn_added_to_a_version_5_config_keeps_its_theta(load):
    config = load(
        rope_theta=ABSENT,
        rope_parameters={"rope_type": "default", "rope_theta": 5e6},
        rope_scaling={"rope_type": "yarn", "factor": 2},
    )
    assert (config.rope_theta, config.yarn) == (5e6, Yarn(factor=2, original_max_positions=256))


def test_yarn_derives_a_null_factor_and_applies_mscale(load):
    options = {"factor": None, "original_max_position_embeddings": 32, "mscale": 2, "mscale_all_dim": 1}
    yarn = load(rope_scaling={"rope_type": "yarn", **options}).yarn
    assert yarn.factor == 8
    assert yarn.attention_factor == pytest.approx((1 + 0.2 * math.log(8)) / (1 + 0.1 * math.log(8)))


def test_stop_ids_come_from_both_files_and_sampling_defaults_change_nothing_else(load, tmp_path):
    plain = load(eos_token_id=[7, 2])
    generation = {"eos_token_id": [2, 0], "pad_token_id": 9, "temperature": 0.6, "top_k": 3}
    (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    assert load(eos_token_id=[7, 2]).model_dump() == plain.model_dump() | {"stop_ids": (7, 2, 0)}


def test_a_window_that_is_switched_off_is_no_obstacle(load):
    assert load(use_sliding_window=False, sliding_window=4096, mlp_only_layers=[]) == load()


LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


@pytest.mark.parametrize("factor", [8, 32])
def test_llamas_rope_factor_is_the_checkpoints_own(load, factor):
    scaling = LLAMA3 | {"factor": factor, "original_max_position_embeddings": 64}
    rope = load(model_type="llama", rope_scaling=scaling).llama3_rope
    assert (rope.factor, rope.original_max_positions) == (factor, 64)


@pytest.mark.parametrize("said", [ABSENT, True, False])
def test_qwen2_has_biases_whatever_its_config_says(load, said):
    config = load(model_type="qwen2", attention_bias=said)
    assert config.qkv_bias and not config.qk_norm


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma3"}, 'model_type is "gemma3"'),
        ({"attention_bias": True}, "attention_bias"),
        ({"model_type": "llama", "mlp_bias": True}, "mlp_bias"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types has sliding_attention"),
        ({"mlp_only_layers": [0]}, "mlp_only_layers"),
        ({"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"rope_theta": ABSENT}, "rope_theta is missing"),
        ({"rope_theta": None, "rope_parameters": {"rope_type": "default"}}, "rope_theta is missing"),
        ({"rope_parameters": {"rope_theta": 1e4}}, "rope_theta is given as 1000000.0 and as 10000.0"),
        ({"rope_theta": float("nan")}, "rope_theta: .*finite"),
        ({"rope_scaling": {"factor": 4}}, "factor of 4"),
        ({"rope_scaling": {"rope_type": "default"}, "rope_parameters": {"factor": 4}}, "factor of 4"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "llama3"),
        ({"rope_scaling": LLAMA3 | {"high_freq_factor": 1}}, "high_freq_factor must be above"),
        ({"rope_scaling": LLAMA3 | {"low_freq_factor": float("nan")}}, "low_freq_factor"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window"),
        ({"model_type": "qwen2_moe"}, 'model_type is "qwen2_moe"'),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "linear"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "factor is missing"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 0.5}}, "factor"),
        ({"rope_scaling": "yarn"}, "rope_scaling"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, "awq"),
        ({"quantization_config": {"quant_method": "fp8"}}, "weight_block_size"),
        ({"num_experts": ABSENT}, "num_experts"),
        ({"num_local_experts": 8}, "num_experts and num_local_experts differ"),
        ({"num_experts_per_tok": 5}, "top_k"),
        ({"num_key_value_heads": 3}, "must divide"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"vocab_size": 10**30}, "vocab_size"),
        ({"num_hidden_layers": 10**7}, "num_hidden_layers"),
        ({"num_experts": 10**8}, "num_experts"),
        ({"model_type": ABSENT, "command": "gspo"}, "no model_type.*model/"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused_by_name(load, changes, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}") as caught:
        load(**changes)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("contents", [b'{"vocab_size": 3', b"", b"[1]", b"\xff\x00\x81"])
def test_broken_json_is_refused_by_file(load, tmp_path, file, contents):
    load()
    (tmp_path / file).write_bytes(contents)
    with pytest.raises(InputError, match=f"/{file} .*JSON"):
        load_config(tmp_path)


def test_yarn_pasted_above_the_files_own_rope_scaling_is_not_dropped(tmp_path):
    own = json.dumps(config_json(rope_scaling=None))
    (tmp_path / "config.json").write_text('{"rope_scaling": {"rope_type": "yarn", "factor": 4}, ' + own[1:])
    with pytest.raises(InputError, match="rope_scaling is given twice"):
        load_config(tmp_path)
    (tmp_path / "config.json").write_text('{"rope_scaling": null, ' + own[1:])
    assert load_config(tmp_path).yarn is None


@pytest.mark.parametrize("with_base", [False, True])
def test_an_adapter_is_not_taken_for_a_model_nor_passed_over(load, tmp_path, with_base):
    if with_base:
        load()
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="holds a LoRA adapter"):
        load_config(tmp_path)


def test_a_name_that_the_system_refuses_is_one_error():
    with pytest.raises(InputError, match=r"too long|There is no folder"):
        load_config("x" * 300)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_is_read_as_editors_save_it(load, tmp_path, encoding):
    expected = load()
    (tmp_path / "config.json").write_text(json.dumps(config_json(), indent=1), encoding, newline="\r\n")
    assert load_config(tmp_path) == expected


def test_importing_the_package_starts_no_back_end():
    # JAX refuses to change the number of devices once a back end has started.
    code = "import jax, stagent_jax; jax.config.update('jax_num_cpu_devices', 3)"
    subprocess.run([sys.executable, "-c", code], check=True)
