"""The sweep command on real trials, which are the smallest runs that train."""

import signal
import subprocess

import psutil
import pytest

from tests.preemption import support
from tests.sweep.support import ENV_SWEEP, table
from tests.sweep.test_launching import is_alive, wait_for

SWEEP = """
def get_sweep():
    return [{"seed": 0}, {"seed": 1}, {"seed": 0, "reward.function": "reward.py:absent"}]
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    support.write_files(tmp_path)
    (tmp_path / "tiny.py").write_text(support.CONFIG + SWEEP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    return tmp_path


def start(*flags):
    command = [*support.command("sweep", "run", steps=30, checkpoint_every=5), *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(files, *flags):
    with start(*flags) as sweep:
        printed = sweep.communicate(timeout=600)[0]
    assert sweep.returncode == 1 and "1 of 3 trials failed" in printed and "Traceback" not in printed, printed
    rows = table(files / "run/results.csv")
    assert [row["status"] for row in rows] == ["done", "done", "failed"] and "no absent" in rows[2]["error"]
    assert [row["episodes"] for row in rows[:2]] == ["240", "240"]
    return printed


def signal_when(path, number, *flags):
    """Returns the sweep's exit status, once all that it started has ended."""
    with start(*flags) as sweep:
        wait_for(path.exists)
        children = psutil.Process(sweep.pid).children(recursive=True)
        sweep.send_signal(number)
        sweep.communicate(timeout=120)
    wait_for(lambda: not any(map(is_alive, children)))
    assert children
    return sweep.returncode


def test_a_sweep_killed_half_way_finishes_without_repeating_a_trial(files):
    first, second = (files / f"run/trials/seed={seed}" for seed in (0, 1))
    assert signal_when(second / "trajectories/train-000007.jsonl", signal.SIGKILL) == -signal.SIGKILL
    assert [row["status"] for row in table(files / "run/results.csv")] == ["done", *["unfinished"] * 2]
    stamps = {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    assert "2 of 3 trials to run" in finish(files, "--parallel=2")
    assert stamps == {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    assert support.logged_steps(second) == list(range(1, 31))


def test_an_env_that_is_defined_in_the_sweeps_file_reaches_its_trials(files):
    (files / "tiny.py").write_text(ENV_SWEEP)
    fields = {"model.tokenizer": "tokenizer", "data.queries": "queries.txt"}
    for due in (1, 0):
        done = subprocess.run(support.command("sweep", "run", **fields), capture_output=True, text=True)
        assert done.returncode == 0 and f"{due} of 1 trials to run" in done.stdout, done.stdout + done.stderr
    (row,) = table(files / "run/results.csv")
    assert (row["status"], row["episodes"]) == ("done", "16")


def test_sigterm_lets_the_trial_save_its_step(files):
    trial = files / "run/trials/seed=0"
    assert signal_when(trial / "trajectories/train-000002.jsonl", signal.SIGTERM) == 128 + signal.SIGTERM
    assert "is saved" in (trial / "log.txt").read_text() and not (files / "run/trials/seed=1").exists()


def test_trials_run_on_ray_and_die_with_the_sweep(files):
    pytest.importorskip("ray")
    signal_when(files / "run/trials/seed=0/config.json", signal.SIGKILL, "--ray")
    assert "3 of 3 trials to run" in finish(files, "--ray", "--parallel=2")
