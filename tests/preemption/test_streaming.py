"""Weights pass through a bucket's mirror a shard at a time, and a disk that is too small is refused early."""

import functools
import shutil
import types

import pytest

from experiments.cascade import recipe, training
from experiments.config import load_config
from stagent_jax import InputError, RunError, load_pretrained, save_pretrained
from stagent_jax.files import stubs
from stagent_jax.files.digests import digest
from stagent_jax.model import QWEN3_30B_A3B
from stagent_jax.storage import workdir
from tests.cascade import support as cascade
from tests.llm.stand_in import stand_in
from tests.model.checkpoints import assert_same, fuse_experts, random_tensors, write
from tests.preemption import support
from tests.preemption.object_store import ObjectStore

URL, SHARD = "gs://bucket/run", 4000


def weight_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.safetensors"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def set_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=10**12, free=free))


@pytest.fixture
def save(bucket, tmp_path):
    """Saves a small model in many shards. The bucket holds a run."""
    ObjectStore().pipe_file(f"{URL}/config.json", b"{}")
    loaded = load_pretrained(write(tmp_path / "source"))
    return functools.partial(save_pretrained, *loaded, max_shard_bytes=SHARD, on_shard=workdir.offload)


def test_an_export_takes_one_shard_of_disk_and_is_what_a_folder_gets(save, bucket, tmp_path, monkeypatch):
    save(local := tmp_path / "local")
    held = []
    watch = staticmethod(lambda _: held.append(weight_bytes(tmp_path / "cache")))
    monkeypatch.setattr(ObjectStore, "before_change", watch)
    with workdir.claim(folder := workdir.locate(URL)):
        save(folder / "model")
    assert contents(bucket / "run/model") == contents(local)
    assert max(held) == max(path.stat().st_size for path in local.iterdir()) < weight_bytes(local) / 5


@pytest.mark.parametrize("layout", [dict, fuse_experts])
def test_stored_weights_are_read_in_place_and_have_a_folders_digest(
    save, bucket, tmp_path, monkeypatch, layout
):
    monkeypatch.setattr(stubs, "PAGE_BYTES", 1000)  # Tensors lie across pages.
    stored = write(bucket / "run/model", layout(random_tensors()), shards=2)
    with workdir.claim(folder := workdir.locate(URL)):
        assert_same(load_pretrained(folder / "model")[1], load_pretrained(stored)[1])
        assert digest(folder / "model") == digest(stored) and not weight_bytes(tmp_path / "cache")

        support.damage(shard := min(stored.glob("*.safetensors")), "truncated")
        with pytest.raises(InputError, match="is cut short"):
            load_pretrained(folder / "model")
        shard.unlink()
        with pytest.raises(RunError, match=f"Cannot read {URL}/model/{shard.name}"):
            load_pretrained(folder / "model")


def test_an_export_that_fails_or_is_killed_leaves_the_former_one_and_no_shards(save, bucket):
    def refuse(_):
        raise InputError("refused")

    with workdir.claim(folder := workdir.locate(URL)):
        save(folder / "model")
        workdir.upload(folder)
        former, was = contents(bucket / "run/model"), digest(folder / "model")
        with pytest.raises(InputError, match="refused"):
            save(folder / "model", dtype="bfloat16", approve=refuse)
    assert contents(bucket / "run/model") == former

    ObjectStore().pipe_file(f"{URL}/model/unfinished-export-killed/new/model.safetensors", b"weights")
    with workdir.claim(folder):
        assert contents(bucket / "run/model") == former
        save(folder / "model", dtype="bfloat16")
    with workdir.claim(folder):
        assert digest(folder / "model") == digest(bucket / "run/model") != was
    assert not any(bucket.glob("run/model/unfinished-export-*/*/*"))


def test_a_run_is_refused_before_it_trains_if_the_disk_is_short(tiny, bucket, tmp_path, monkeypatch):
    set_free(monkeypatch, 50_000)  # The model has 4,768 weights.
    with pytest.raises(RunError, match=r"50.0kB free.* 76.3kB: 57.2kB for checkpoints, 19.1kB for exports"):
        support.train(tmp_path / "run")
    assert not any(tmp_path.glob("run/[!.]*"))
    set_free(monkeypatch, 10_000)
    with pytest.raises(RunError, match=r"19.1kB for one shard of an export"):
        support.train(workdir.locate(URL))


def test_the_cascade_is_refused_before_its_teacher_is_paid(tmp_path, monkeypatch):
    set_free(monkeypatch, 1000)
    cascade.write_files(tmp_path)
    with (
        stand_in(cascade.reply) as (url, requests),
        pytest.raises(RunError, match=r"for checkpoints, .* for exports"),
    ):
        cascade.run(tmp_path, url)
    assert not requests


@pytest.mark.parametrize(("name", "gigabytes"), [(URL, 4), ("run", 1404)])
def test_the_30b_cascade_needs_one_shard_of_disk_beside_its_download(bucket, tmp_path, name, gigabytes):
    offline = {"model.path": "", "model.architecture": QWEN3_30B_A3B.model_dump()}
    config = load_config("qwen3_30b_a3b_cascade", offline | {"mesh.expert": 1, "mesh.tensor": 1})
    folder = workdir.locate(name if name == URL else str(tmp_path / name))
    needs = training.disk_needs(config, folder, recipe.NAMES)
    assert round(sum(need.size for need in needs) / 1e9) == gigabytes
