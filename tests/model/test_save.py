import errno
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
import transformers

from stagent_jax import InputError, RunError, load_pretrained, save_pretrained
from stagent_jax.model import MeshConfig, Transformer, make_mesh
from stagent_jax.model.params import abstract_params
from tests.model.checkpoints import assert_same, file_size_limit, random_tensors, write

YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64, "truncate": False}
SMALL_SHARDS = 10_000


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    model, params = load_pretrained(write(tmp_path_factory.mktemp("source"), eos_token_id=[2, 5]))
    return model, jax.device_get(params)


def stored_tensors(folder):
    shards = map(safetensors.numpy.load_file, folder.glob("*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("model_type", "scan", "changes"),
    [
        ("qwen3_moe", True, {"rope_scaling": YARN, "norm_topk_prob": False}),
        ("qwen3_moe", False, {"eos_token_id": None}),
        ("qwen3", False, {"rms_norm_eps": 1e-5}),
        ("llama", True, {"eos_token_id": [2, 5]}),
    ],
)
def test_an_export_holds_the_tensors_and_config_that_were_loaded(tmp_path, model_type, scan, changes):
    model, params = load_pretrained(write(tmp_path / "in", model_type=model_type, **changes), scan=scan)
    save_pretrained(model, params, tmp_path / "out" / "nested")
    assert_same(stored_tensors(tmp_path / "out" / "nested"), random_tensors(model_type))
    assert load_pretrained(tmp_path / "out" / "nested")[0].config == model.config


def test_parameters_on_a_mesh_are_exported_whole(tmp_path):
    mesh = make_mesh(MeshConfig(fsdp=2, expert=2, tensor=2))
    save_pretrained(*load_pretrained(write(tmp_path / "in"), mesh=mesh, scan=False), tmp_path / "out")
    assert_same(stored_tensors(tmp_path / "out"), random_tensors())


def test_a_tied_head_stays_one_parameter_through_training_and_export(tmp_path):
    tensors = random_tensors("llama")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    folder = write(tmp_path, tensors, model_type="llama", tie_word_embeddings=True)
    model, params = load_pretrained(folder)

    gradient = jax.jit(jax.grad(lambda p: model.apply({"params": p}, jnp.array([[1]]))[0, 0, 7]))(params)
    trained = jax.tree.map(np.subtract, *jax.device_get((params, gradient)))
    moved = (trained["embedding"] != tensors["lm_head.weight"]).any(1)
    assert list(np.flatnonzero(moved)) == [1, 7]  # One row as the input, one as the head.

    save_pretrained(model, trained, folder)
    assert "lm_head.weight" not in stored_tensors(folder)
    assert_same(load_pretrained(folder)[1], trained)


def test_the_stored_type_can_be_chosen(tmp_path, loaded):
    save_pretrained(*loaded, tmp_path, dtype="bfloat16")
    assert_same(stored_tensors(tmp_path), jax.tree.map(lambda x: x.astype(jnp.bfloat16), random_tensors()))
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "bfloat16"


def test_each_parameter_keeps_its_own_type_and_lies_aligned(tmp_path):
    model, params = load_pretrained(write(tmp_path / "in"))
    params["embedding"] = params["embedding"].astype(jnp.bfloat16)
    save_pretrained(model, params, tmp_path / "out")
    expected, name = random_tensors(), "model.embed_tokens.weight"
    assert_same(stored_tensors(tmp_path / "out"), expected | {name: expected[name].astype(jnp.bfloat16)})
    file = tmp_path / "out" / "model.safetensors"
    assert int.from_bytes(file.read_bytes()[:8], "little") % 8 == 0
    with safetensors.safe_open(file, "numpy") as opened:
        assert opened.offset_keys()[-1] == name  # A narrow type could shift a wide one after it.


def test_the_generation_config_holds_every_stop_id(tmp_path, loaded):
    save_pretrained(*loaded, tmp_path)
    assert json.loads((tmp_path / "generation_config.json").read_text())["eos_token_id"] == [2, 5]


def test_shards_are_bounded_indexed_and_as_readable_as_other_files(tmp_path, loaded):
    save_pretrained(*loaded, tmp_path, max_shard_bytes=SMALL_SHARDS)
    shards = {path.name: safetensors.numpy.load_file(path) for path in tmp_path.glob("*.safetensors")}
    sizes = [sum(tensor.nbytes for tensor in shard.values()) for shard in shards.values()]
    assert max(sizes) <= SMALL_SHARDS
    assert json.loads((tmp_path / "model.safetensors.index.json").read_text()) == {
        "metadata": {"total_size": sum(sizes)},
        "weight_map": {name: file for file, shard in shards.items() for name in shard},
    }
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    assert_same(load_pretrained(tmp_path)[1], loaded[1])


@pytest.mark.parametrize(("old_shards", "max_bytes"), [(1, SMALL_SHARDS), (7, SMALL_SHARDS), (7, 10**9)])
def test_an_older_export_is_replaced_and_other_files_are_kept(tmp_path, loaded, old_shards, max_bytes):
    used = write(tmp_path / "used", model_type="llama", shards=old_shards)
    others = {"README.md": b"notes", "model-adapter.safetensors": b"mine"}
    for name, data in others.items():
        (used / name).write_bytes(data)
    for folder in (used, tmp_path / "fresh"):
        save_pretrained(*loaded, folder, max_shard_bytes=max_bytes)
    assert contents(used) == contents(tmp_path / "fresh") | others


def test_a_full_disk_leaves_the_older_export_as_it_was(tmp_path, loaded):
    before = contents(write(tmp_path, model_type="llama", shards=2))
    with file_size_limit(SMALL_SHARDS), pytest.raises(RunError, match="File too large"):
        save_pretrained(*loaded, tmp_path)
    assert contents(tmp_path) == before


def test_the_older_export_stays_until_every_new_file_is_on_the_disk(tmp_path, loaded, monkeypatch):
    def fails_late(descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    save_pretrained(*loaded, tmp_path, max_shard_bytes=SMALL_SHARDS)
    assert synced == {path.stat().st_ino for path in tmp_path.iterdir()}

    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", fails_late)
    with pytest.raises(RunError, match="quota"):
        save_pretrained(*loaded, tmp_path)
    assert contents(tmp_path) == before


def test_an_interrupt_while_files_move_in_brings_the_older_export_back(tmp_path, loaded, monkeypatch):
    before = contents(write(tmp_path, model_type="llama"))
    rename = Path.rename

    def interrupt_at_second_shard(source, target):
        if target.parent == tmp_path and target.name.startswith("model-00002"):
            assert not (tmp_path / "config.json").exists()  # So a kill here leaves nothing that loads.
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupt_at_second_shard)
    with pytest.raises(KeyboardInterrupt):
        save_pretrained(*loaded, tmp_path, max_shard_bytes=SMALL_SHARDS)
    assert contents(tmp_path) == before


def test_a_tokenizer_is_saved_beside_the_model_and_no_file_names_a_path(tmp_path, loaded):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "hello": 1}, "?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "in")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "in")
    save_pretrained(*loaded, tmp_path / "out", tokenizer=tokenizer)
    assert transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "out").encode("hello") == [1]
    assert not [name for name, data in contents(tmp_path / "out").items() if bytes(tmp_path) in data]


def test_a_disk_that_fills_under_the_tokenizer_is_one_error_too(tmp_path, loaded):
    words = tokenizers.models.WordLevel({str(number): number for number in range(2000)}, "0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    with file_size_limit(SMALL_SHARDS), pytest.raises(RunError, match=r"too large \(os error"):
        save_pretrained(*loaded, tmp_path, tokenizer=tokenizer)
    assert not contents(tmp_path)


def test_a_file_or_the_config_of_a_run_is_not_overwritten(tmp_path, loaded):
    (tmp_path / "config.json").write_text('{"steps": 10}')
    with pytest.raises(InputError, match="is not a model's"):
        save_pretrained(*loaded, tmp_path)
    with pytest.raises(InputError, match="is a file"):
        save_pretrained(*loaded, tmp_path / "config.json")
    assert contents(tmp_path) == {"config.json": b'{"steps": 10}'}


def test_parameters_of_another_model_are_refused(tmp_path, loaded):
    model, params = loaded
    with pytest.raises(InputError, match=r"\(16,\) at extra, where the model has nothing"):
        save_pretrained(model, params | {"extra": np.ones(16)}, tmp_path)
    with pytest.raises(InputError, match=r"\(3, 16\) at head, where the model has \(32, 16\)"):
        save_pretrained(model, params | {"head": params["head"][:3]}, tmp_path)


def test_a_model_that_transformers_has_no_class_for_is_refused(tmp_path, loaded):
    model = Transformer(loaded[0].config.model_copy(update={"qk_norm": False}))
    with pytest.raises(InputError, match="no architecture"):
        save_pretrained(model, abstract_params(model), tmp_path)


def test_an_export_keeps_the_sampling_defaults(tmp_path):
    defaults = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "pad_token_id": 1}
    source = write(tmp_path / "0")
    (source / "generation_config.json").write_text(json.dumps(defaults | {"eos_token_id": 5}))
    for name in "12":
        save_pretrained(*load_pretrained(source), source := tmp_path / name)
    found = transformers.GenerationConfig.from_pretrained(source)
    assert {name: getattr(found, name) for name in defaults} == defaults and found.eos_token_id == [2, 5]
