import json
import shutil

import jax
import numpy as np
import pytest

from experiments.config import load_config
from experiments.load import load
from stagent_jax import InputError, load_pretrained, train_sft
from stagent_jax.model.lora import variables
from stagent_jax.storage import snapshots, workdir
from tests.preemption import support

TOKENS = np.arange(8)[None]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`sft` trains its own tokenizer, and `lora` goes on from it. Their folder is laid out as a cascade's."""
    support.write_files(folder := tmp_path_factory.mktemp("runs"))
    shared = {"checkpoint_every": 1, "steps": 2, "data.queries": "", "data.held_out": 0}
    first = shared | {"model.tokenizer": "", "data.conversations": str(folder / "chats.jsonl")}
    second = first | {"model.path": "seed_sft/model", "model.lora.rank": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train_sft(load_config("tiny.py", first), folder / "seed_sft")
        train_sft(load_config("tiny.py", second), folder / "sft")
    workdir.write_config(folder, {"command": "cascade"})
    return folder


@pytest.fixture
def copy(runs, tmp_path):
    return shutil.copytree(runs, tmp_path / "moved")


def logits(model, params):
    return np.asarray(jax.jit(model.apply)(variables(params), TOKENS))


def assert_is_export(loaded, folder):
    exported = logits(*load_pretrained(folder / "model"))[..., : len(loaded.chat.tokenizer)]
    ours = logits(loaded.model, loaded.params)[..., : len(loaded.chat.tokenizer)]
    np.testing.assert_allclose(ours, exported, atol=1e-5)


def test_an_unfinished_run_gives_its_latest_checkpoint_and_is_left_as_it_was(runs, copy):
    folder = copy / "seed_sft"
    shutil.rmtree(folder / "model")
    (folder / "checkpoints/3.orbax-checkpoint-tmp").mkdir()
    with workdir.claim(folder):
        before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        loaded = load(folder)
        assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    assert loaded.origin.endswith("checkpoints/2") and loaded.config.steps == 2
    assert loaded.chat.tokenizer.get_vocab() == load(runs / "seed_sft/model").chat.tokenizer.get_vocab()
    assert_is_export(loaded, runs / "seed_sft")


def test_a_step_may_be_named(runs):
    first, last = (load(runs / "seed_sft", step=step) for step in (1, 2))
    assert not np.array_equal(first.params["embedding"], last.params["embedding"])
    with pytest.raises(InputError, match=r"no checkpoint of step 7\. Choose one of: 1, 2"):
        load(runs / "seed_sft", step=7)


def test_a_moved_cascade_gives_its_last_stage_with_the_adapters_on_their_base(runs, copy):
    loaded = load(copy)
    assert loaded.origin == str(copy / "sft/checkpoints/2") and loaded.model.lora.rank == 2
    assert_is_export(loaded, runs / "sft")
    (copy / "seed_sft/model/generation_config.json").write_text("{}")
    with pytest.raises(InputError, match="gone or has changed"):
        load(copy)


def test_a_run_without_checkpoints_gives_its_export_and_its_config(copy):
    shutil.rmtree(copy / "sft/checkpoints")
    loaded = load(copy / "sft")
    assert loaded.origin == str(copy / "sft/model") and loaded.config.model.lora.rank == 2
    shutil.rmtree(copy / "sft/model")
    with pytest.raises(InputError, match="no checkpoint yet"):
        load(copy / "sft")


def test_a_checkpoint_that_the_run_removes_meanwhile_gives_way_to_its_successor(copy, monkeypatch):
    folder, read = copy / "seed_sft/checkpoints", snapshots._read

    def overtaken(path, like):
        if path.name == "2":
            path.rename(folder / "3")
        return read(path, like)

    monkeypatch.setattr(snapshots, "_read", overtaken)
    assert load(copy / "seed_sft").origin == str(folder / "3")


def test_what_cannot_be_loaded_is_refused_in_one_message(copy):
    shutil.rmtree(copy / "seed_sft/checkpoints/2/state/d")
    (copy / "sft/model/adapter_config.json").write_text("{}")
    stored = json.loads((copy / "sft/config.json").read_text())
    workdir.write_config(copy / "sft", stored | {"steps": -1})
    for source, step, message in [
        (copy / "seed_sft", None, "2 does not load"),
        (copy / "seed_sft/model", 1, "not a workdir"),
        (copy / "sft/model", None, "only an adapter"),
        (copy / "sft", None, "cannot read steps"),
        (copy / "absent", None, "There is no folder"),
        ("", None, "There is no folder"),
        ("gs://bucket/run", None, "is a URL"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source, step=step)
