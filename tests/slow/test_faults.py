"""Real signals, a real full disk, and damage to every file of a checkpoint."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.preemption import support
from tests.preemption.test_checkpoints import restored_step, save

ROOT = Path(__file__).parents[2]
HANGING_REWARD = """
import asyncio, itertools, pathlib
calls = itertools.count()

async def low_tokens(row, trajectory):
    if next(calls) >= 24:
        pathlib.Path("hanging").touch()
        await asyncio.Event().wait()
    return trajectory.tokens[-1] / 272
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    support.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return tmp_path


def terminated(command, sign, number=signal.SIGTERM):
    """The last line on stderr of a command whose process group gets a signal once `sign()` is true."""
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            while process.poll() is None and not sign():
                time.sleep(0.01)
            os.killpg(process.pid, number)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 128 + number and "Traceback" not in errors, errors
    return errors.splitlines()[-1]


@pytest.mark.parametrize(("number", "name"), [(signal.SIGTERM, "SIGTERM"), (signal.SIGINT, "Ctrl-C")])
def test_a_signal_in_a_rollout_that_never_ends_saves_the_last_step(files, number, name):
    (files / "reward.py").write_text(HANGING_REWARD)
    command = support.command("gspo", "run", steps=9, **{"eval.queries": 0, "reward.timeout": 3600})
    stdio = {"command": sys.executable, "args": [str(ROOT / "tests/envs/server.py")]}
    command += [f"--config.tools.servers.test={stdio}", "--config.agent.prompt.tools=names"]
    command += ["--config.agent.max_tokens=256", "--config.model.architecture.max_positions=256"]
    line = terminated(command, (files / "hanging").exists, number)
    assert line.startswith(f"Stopped by {name}; step 3 is saved.")
    assert support.names(files / "run/checkpoints") == ["3"]


def test_sft_goes_on_from_a_sigterm_on_another_mesh(files, monkeypatch):
    metrics = files / "run/metrics.jsonl"
    command = support.command("sft", "run", steps=10**6, **{"eval.queries": 0})
    line = terminated(command, lambda: metrics.exists() and metrics.read_text())
    step = int(*support.names(files / "run/checkpoints"))
    assert f"step {step} is saved" in line
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    subprocess.run(support.command("sft", "run", steps=step + 2, **{"mesh.fsdp": 2}), check=True)
    assert support.logged_steps(files / "run") == list(range(1, step + 3))


def test_sigterm_stops_the_cascade_among_the_teachers_episodes(files):
    command = [sys.executable, "-m", "experiments.cascade", "--config=cascade_demo", "--workdir=run"]
    journal = files / "run/seed_data/pool_episodes.jsonl"
    line = terminated([*command, "--config.data.tasks=300"], lambda: journal.exists() and journal.read_text())
    assert "finished work is kept" in line and support.rows(journal)


def test_a_full_disk_is_one_error_wherever_it_strikes(files):
    (files / "disk").mkdir()
    mount = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs disk && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("This user cannot mount a tmpfs.")
    done = subprocess.run(
        [*mount, sys.executable, "-m", "tests.slow.full_disk"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    errors = [line for line in done.stdout.splitlines() if line.startswith("error: ")]
    print(*errors, sep="\n")
    assert all("No space left" in error for error in errors)
    for place in ("The run in", "could not be saved", "Could not save the model"):
        assert any(place in error for error in errors), place


@pytest.mark.parametrize("how", ["missing", "truncated", "corrupted"])
def test_damage_to_any_file_is_harmless_or_falls_back(how, tmp_path):
    save(whole := tmp_path / "whole", 1, 2)
    steps = []
    for number, path in enumerate(path for path in sorted(whole.glob("2/**/*")) if path.is_file()):
        copy = shutil.copytree(whole, tmp_path / str(number))
        support.damage(copy / path.relative_to(whole), how)
        steps.append(restored_step(copy))  # It compares all that is restored with what was saved.
    assert steps.count(1) >= 4
