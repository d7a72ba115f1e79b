import contextlib
import errno
import json
import resource
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stagent_jax import InputError, RunError
from stagent_jax.storage.checkpoints import Checkpoints
from tests.preemption.support import damage, names


def state(step, devices=1):
    split = NamedSharding(Mesh(jax.devices()[:devices], "x"), PartitionSpec("x"))
    values = np.random.default_rng(step).normal(size=(2, 8192)).astype(np.float32)
    return jax.device_put(
        {"w": values[0], "others": (values[1], np.full(8, step, np.int32), values[1] > 0)}, split
    )


def save(folder, *steps, keep=2, keep_every=0):
    with contextlib.closing(Checkpoints(folder, keep, keep_every)) as checkpoints:
        for step in steps:
            checkpoints.save(step, state(step), {"next": 1111111111 * step, "in_flight": [step]})


def restored_step(folder, devices=1):
    with contextlib.closing(Checkpoints(folder, 2)) as checkpoints:
        found, position = checkpoints.restore(state(0, devices))
        step = checkpoints.latest
    assert position == {"next": 1111111111 * step, "in_flight": [step]}
    assert jax.tree.all(jax.tree.map(np.array_equal, found, state(step)))
    assert len(found["w"].devices()) == devices
    return step


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def test_the_last_few_and_every_nth_are_kept_and_load_on_another_mesh(tmp_path):
    (tmp_path / "9.orbax-checkpoint-tmp").mkdir()
    save(tmp_path, 1, 2, 3, keep_every=2)
    save(tmp_path, 5, 7, keep_every=2)
    assert names(tmp_path) == ["2", "5", "7"] and restored_step(tmp_path, devices=4) == 7


@pytest.mark.parametrize(
    ("name", "how"),
    [("", "missing"), ("", "truncated"), ("", "corrupted"), ("position/metadata", "corrupted")],
)
def test_a_torn_checkpoint_is_set_aside_for_the_one_before(name, how, tmp_path, caplog):
    save(tmp_path, 1, 2)
    damage(tmp_path / "2" / name if name else largest_file(tmp_path / "2"), how)
    assert restored_step(tmp_path) == 1
    assert names(tmp_path) == ["1", "2.torn-1"] and "Checkpoint 2 is torn" in caplog.text


def test_a_checkpoint_that_has_lost_its_checksums_is_not_trusted(tmp_path):
    save(tmp_path, 1, 2)
    shutil.rmtree(tmp_path / "2/seal")
    assert restored_step(tmp_path) == 1 and names(tmp_path) == ["1", "2.torn-1"]


def test_if_none_loads_none_is_moved(tmp_path):
    save(tmp_path, 1)
    damage(largest_file(tmp_path), "truncated")
    with pytest.raises(InputError, match=r"No checkpoint in .* loads"):
        restored_step(tmp_path)
    assert names(tmp_path) == ["1"]


def test_a_passing_fault_or_a_lack_of_memory_is_not_taken_for_damage(tmp_path, monkeypatch):
    save(tmp_path, 1, 2)
    restore = ocp.Checkpointer.restore

    def faulty(self, path, **options):
        if path.name == "2" and faults:
            raise Exception("Encountered error while reading array index") from faults.pop()
        return restore(self, path, **options)

    monkeypatch.setattr(ocp.Checkpointer, "restore", faulty)
    for fault in (
        MemoryError(),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"),
        OSError(errno.EIO, "Input/output error"),
        ValueError("UNAVAILABLE: CURL error"),
        ValueError("FAILED_PRECONDITION: Stale file handle [os_error_code='116']"),
    ):
        faults = [fault, fault]
        with pytest.raises(RunError, match="Step 2 could not be read, and is left as it is"):
            restored_step(tmp_path)
    faults = [FileNotFoundError()]
    assert restored_step(tmp_path) == 2 and names(tmp_path) == ["1", "2"]


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    save(tmp_path, 1, 2)
    (tmp_path / "2/seal/metadata").write_text(json.dumps({"format": 7}))
    with pytest.raises(InputError, match="2 has format 7; this release reads up to 1"):
        restored_step(tmp_path)
    assert names(tmp_path) == ["1", "2"]


def test_a_save_that_fails_in_the_background_is_one_error_and_costs_no_checkpoint(tmp_path):
    save(tmp_path, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16384, limits[1]))
    try:
        with pytest.raises(RunError, match=r"Step 2 could not be saved.*File too large"):
            save(tmp_path, 2, keep=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path) == ["1"] and restored_step(tmp_path) == 1


def test_in_a_store_an_uncommitted_checkpoint_is_removed_and_a_torn_one_set_aside(bucket):
    save("gs://bucket/run", 1, 2, 3, 4, keep=3)
    (bucket / "run/4/commit_success.txt").unlink()
    damage(largest_file(bucket / "run/3"), "corrupted")
    assert restored_step("gs://bucket/run") == 2
    left = {path.relative_to(bucket / "run").parts[0] for path in bucket.rglob("*") if path.is_file()}
    assert left == {"2", "3.torn-1"}
