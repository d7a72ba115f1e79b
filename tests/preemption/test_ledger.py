"""No later command removes a checkpoint that was kept for good, or replaces a model that it did not write."""

import json
import shutil

import pytest

from stagent_jax import InputError
from stagent_jax.storage import workdir
from stagent_jax.storage.ledger import Ledger
from tests.model.checkpoints import write
from tests.preemption import support
from tests.preemption.support import logged_steps, weights

pytestmark = pytest.mark.usefixtures("tiny")


def train(folder, export="", **changes):
    support.train(
        folder, **{"eval.queries": 0, "export.folder": str(export), "keep_checkpoints": 1} | changes
    )


def saved(folder):
    return sorted({int(path.parts[-3]) for path in folder.glob("checkpoints/*/seal/metadata")})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize("where", ["folder", "bucket", "first release"])
def test_kept_checkpoints_outlive_commands_with_other_flags(where, tmp_path, bucket):
    name, files = ("gs://bucket/run", bucket / "run") if where == "bucket" else (str(tmp_path / "run"),) * 2
    folder, files = workdir.locate(name), workdir.locate(str(files))
    train(folder, steps=2, keep_every=1)
    if where == "first release":
        (folder / "ledger.json").unlink()
    train(folder, steps=2)  # It saves nothing, and replaces the stored config.
    train(folder, steps=3)
    train(folder, steps=4, keep_every=5)
    assert saved(files) == [1, 2, 4]


def test_the_first_releases_kept_checkpoints_are_known_even_if_its_config_has_forgotten_them(tmp_path):
    workdir.write_config(tmp_path, {"keep_every": 0, "keep_checkpoints": 2, "export": {"folder": ""}})
    for step in (10, 20, 30, 33):
        (tmp_path / f"checkpoints/{step}").mkdir(parents=True)
    assert Ledger.read(tmp_path).kept == {10, 20, 30}


@pytest.mark.parametrize("file", ["model.safetensors", "adapter_model.safetensors", "tokenizer.json"])
def test_anothers_files_are_refused_before_training(tmp_path, file):
    (other := tmp_path / "other").mkdir()
    (other / file).write_text("theirs")
    with pytest.raises(InputError, match=f"replace .*{file}, which this run did not write"):
        train(tmp_path / "run", other)
    assert contents(tmp_path) == {other / file: b"theirs"}


def test_a_run_replaces_its_own_export_wherever_it_has_moved_and_nothing_else(tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    train(run, out / "model", steps=1)
    first = weights(out)
    (run / "ledger.json").unlink()  # As the first release left it.
    train(run, out / "model", steps=2)
    assert weights(out) != first
    run, out = run.rename(tmp_path / "moved"), out.rename(tmp_path / "out2")
    train(run, out / "model", steps=3)

    before = contents(out)
    with pytest.raises(InputError, match="did not write"):
        train(tmp_path / "second", out / "model")
    shutil.copytree(run, tmp_path / "pruned", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(InputError, match="did not write"):
        train(tmp_path / "pruned", out / "model")
    assert contents(out) == before and logged_steps(tmp_path / "pruned") == [1, 2, 3]

    write(run / "model")
    before = contents(run)
    with pytest.raises(InputError, match="did not write"):
        train(run)
    assert contents(run) == before


def test_a_model_that_arrives_during_the_run_stays_and_so_do_the_steps(tmp_path, monkeypatch):
    write_ledger, run, out = Ledger.write, tmp_path / "run", tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(InputError, match="did not write"):
        patch.setattr(Ledger, "write", lambda self: (write_ledger(self), write(out)))
        train(run, out, steps=1)
    assert contents(out).keys() == {out / "config.json", out / "model.safetensors"}
    assert json.loads((out / "config.json").read_bytes())["model_type"] == "qwen3_moe"
    train(run, steps=1)
    assert logged_steps(run) == [1] and weights(run)
