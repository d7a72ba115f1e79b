"""A workdir in an object store: its lease, its mirror, and the cascade's stages in it."""

import contextlib
import errno
import os
import shutil
import sqlite3
import time

import fsspec
import pytest

from stagent_jax import InputError, RunError
from stagent_jax.storage import lease, mirror, workdir
from stagent_jax.storage.lease import Lease
from stagent_jax.storage.stages import StageFolder, open_stage
from tests.cascade.support import reply, run, write_files
from tests.llm.stand_in import stand_in
from tests.preemption.object_store import ObjectStore

URL = "gs://bucket/run"


def objects(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", ["s3://bucket/run", "gs://bucket", "gs://bucket/../run", "gs://bucket/a*"])
def test_a_url_that_cannot_be_a_workdir_is_refused(name):
    with pytest.raises(InputError, match="gs://BUCKET/FOLDER"):
        workdir.locate(name)


def test_the_missing_package_is_named(monkeypatch):
    def absent(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(fsspec, "get_filesystem_class", absent)
    with pytest.raises(InputError, match=r"needs gcsfs.*stagent-jax\[gcs\]"):
        workdir.locate(URL)


def test_a_second_run_is_refused_until_the_first_has_left(bucket, caplog):
    with contextlib.closing(Lease(ObjectStore(), URL)):
        with (
            pytest.raises(InputError, match=f"Another run is using {URL}"),
            workdir.claim(workdir.locate(URL)),
        ):
            pass
        assert objects(bucket) == ["run/.leases/1"]
    caplog.clear()
    with workdir.claim(workdir.locate(URL)):
        assert objects(bucket) == ["run/.leases/2"] and "Waiting" not in caplog.text


def test_a_silent_run_is_taken_over_and_writes_nothing_when_it_wakes(bucket, monkeypatch):
    monkeypatch.setattr(Lease, "_renew", lambda self: None)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.05)
    monkeypatch.setattr(mirror, "UPLOAD_SECONDS", 0.01)
    with pytest.raises(RunError, match="has taken over"), workdir.claim(folder := workdir.locate(URL)):
        Lease(ObjectStore(), URL)
        (folder / "metrics.jsonl").write_text("late")
        with pytest.raises(RunError, match="has taken over"):
            for _ in range(3000):
                workdir.check_held(folder)
                time.sleep(0.01)
    assert not (bucket / "run/metrics.jsonl").exists()


def test_of_two_newcomers_only_one_gets_the_lease(bucket, monkeypatch):
    def rival_is_quicker(name):
        monkeypatch.setattr(ObjectStore, "before_change", staticmethod(lambda name: None))
        Lease(ObjectStore(), URL).close()

    monkeypatch.setattr(ObjectStore, "before_change", staticmethod(rival_is_quicker))
    with pytest.raises(InputError, match="Another run"):
        Lease(ObjectStore(), URL)


def test_a_move_that_an_outage_cuts_short_is_finished_by_the_next_run(bucket, monkeypatch):
    def outage(name):
        if name.endswith("stage-1/b.jsonl"):
            raise ConnectionError("away")

    folder = workdir.locate(URL)
    with (
        monkeypatch.context() as patch,
        pytest.raises(RunError, match=rf"Cannot copy between {URL}.*away"),
        workdir.claim(folder),
    ):
        workdir.write_config(folder, {})
        StageFolder(folder / "stage", {"seed": 0}, {}, {}).write()
        for name in "abc":
            (folder / f"stage/{name}.jsonl").write_text(name)
        ObjectStore().pipe_file(f"{URL}/stage/checkpoints/1/arrays", b"1")
        patch.setattr(ObjectStore, "before_change", staticmethod(outage))
        open_stage(folder / "stage", {"seed": 1}, {})
    assert objects(bucket / "run/stage") and objects(bucket / "run/superseded")

    with workdir.claim(folder):
        assert not objects(bucket / "run/stage")
        assert open_stage(folder / "stage", {"seed": 0}, {})[0].metrics == {}
        assert [(folder / f"stage/{name}.jsonl").read_text() for name in "abc"] == list("abc")
    assert len(objects(bucket / "run/stage")) == 5 and not objects(bucket / "run/superseded")


@pytest.mark.parametrize("fault", ["deleted", "unreadable"])
def test_a_mirror_that_is_deleted_or_cannot_be_listed_removes_nothing_from_the_store(
    bucket, monkeypatch, fault
):
    def scandir(path, real=os.scandir):
        if str(path).endswith("trajectories"):
            raise OSError(errno.EMFILE, "Too many open files")
        return real(path)

    with (
        pytest.raises(RunError, match=r"was deleted|Too many open files"),
        workdir.claim(folder := workdir.locate(URL)),
    ):
        (folder / "trajectories").mkdir()
        (folder / "trajectories/train-000001.jsonl").write_text("episodes")
        workdir.write_config(folder, {})
        whole = objects(bucket)
        if fault == "deleted":
            shutil.rmtree(folder)
        else:
            monkeypatch.setattr(os, "scandir", scandir)
    monkeypatch.undo()
    assert objects(bucket) == whole and len(whole) == 3


def test_an_adapters_config_reaches_the_store_only_after_its_weights(bucket, monkeypatch):
    def outage(name):
        if name.endswith(".safetensors"):
            raise ConnectionError("away")

    monkeypatch.setattr(ObjectStore, "before_change", staticmethod(outage))
    with pytest.raises(RunError, match="away"), workdir.claim(folder := workdir.locate(URL)):
        (folder / "model").mkdir()
        for name in ("adapter_config.json", "adapter_model.safetensors", *map(str, range(4))):
            (folder / "model" / name).write_text("new")
    assert not (bucket / "run/model/adapter_config.json").exists()


def test_the_cascade_keeps_its_stages_and_paid_replies_in_the_store(bucket, tmp_path, capsys):
    write_files(tmp_path)
    with stand_in(reply) as (url, requests):
        run(tmp_path, url, "pool", "seed_data", workdir=workdir.locate(URL))
        paid = len(requests)
        ObjectStore().rm(f"{URL}/seed_data", recursive=True)
        run(tmp_path, url, "pool", "seed_data", workdir=workdir.locate(URL))
        assert len(requests) == paid > 0 and "pool: done already" in capsys.readouterr().out

        ObjectStore().rm(f"{URL}/seed_data", recursive=True)
        with contextlib.closing(sqlite3.connect(bucket / "run/llm/endpoints.sqlite")) as database:
            database.execute("PRAGMA user_version = 7")
        with pytest.raises(RunError, match=rf"{URL}/llm/endpoints\.sqlite has format 7"):
            run(tmp_path, url, "seed_data", workdir=workdir.locate(URL))


@pytest.mark.parametrize(
    ("name", "read"), [("config.json", workdir.read_config), ("stage.json", StageFolder.read)]
)
def test_a_newer_format_is_refused(name, read, tmp_path):
    (tmp_path / name).write_text('{"format": 7}')
    with pytest.raises(InputError, match="has format 7; this release reads up to 1"):
        read(tmp_path)
