"""No trial, and nothing that a trial starts, outlives its sweep."""

import asyncio
import contextlib
import subprocess
import sys
import time

import psutil
import pytest

from experiments.sweep.launching import launch, ray_launch

PARENT = """
import asyncio, pathlib, sys
from experiments.sweep.launching import launch
asyncio.run(launch([], ["tests.sweep.lingering", "apart"], pathlib.Path(sys.argv[1])))
"""


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def started(log):
    wait_for(lambda: log.exists() and "started" in log.read_text() and log.read_text().endswith("\n"))
    return [psutil.Process(int(pid)) for pid in log.read_text().split()[-2:]]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_trial_and_its_server_die_with_a_sweep_that_is_killed(tmp_path, request):
    log = tmp_path / "log.txt"
    with subprocess.Popen([sys.executable, "-c", PARENT, log], cwd=request.config.rootpath) as sweep:
        processes = started(log)
        assert all(map(is_alive, processes))
        sweep.kill()
    wait_for(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize("on_ray", [False, True])
def test_a_trial_that_is_stopped_may_save_first(tmp_path, request, monkeypatch, on_ray):
    if on_ray:
        pytest.importorskip("ray")
    monkeypatch.chdir(request.config.rootpath)
    log = tmp_path / "log.txt"

    async def stop(launch):
        task = asyncio.create_task(launch(["env"], ["tests.sweep.lingering", "together"], log))
        processes = await asyncio.to_thread(started, log)
        task.cancel()
        await asyncio.wait([task])
        return processes

    with ray_launch(1) if on_ray else contextlib.nullcontext(launch) as start:
        processes = asyncio.run(stop(start))
    assert log.read_text().endswith("saved\n")
    wait_for(lambda: not any(map(is_alive, processes)))
