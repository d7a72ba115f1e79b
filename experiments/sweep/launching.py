"""Starts a command as a process that cannot outlive the sweep, directly or from a task of a local Ray."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

import psutil

from stagent_jax.local_ray import start_local_ray

type Launch = Callable[[Sequence[str], Sequence[str], Path], Awaitable[int]]
"""Takes a launcher's words, a command and its log file, and returns the exit status."""


async def launch(
    launcher: Sequence[str], command: Sequence[str], log: Path, environment: dict[str, str] | None = None
) -> int:
    """Returns the exit status. If it is cancelled, it sends SIGTERM and lets the command save its step."""
    with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(f"$ python -m {command[0]}", file=file, flush=True)  # Its arguments may hold a key.
        process = await asyncio.create_subprocess_exec(
            *(*launcher, sys.executable, "-m", "experiments.sweep.watchdog", *command),
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,  # So that Ctrl-C reaches only the sweep.
        )
    try:
        return await process.wait()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        raise
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # Whatever a crash has left behind.


@contextlib.contextmanager
def ray_launch(parallel: int) -> Iterator[Launch]:
    """Yields a `launch` that runs on Ray. Its workers end with the block, and so do their trials."""
    environment = dict(os.environ)  # Ray would hide the accelerators from a task, and limit its threads.
    ray = start_local_ray(parallel, "--ray")

    @ray.remote(num_cpus=1, max_retries=0)
    def task(launcher: Sequence[str], command: Sequence[str], log: Path) -> int:
        return asyncio.run(launch(launcher, command, log, environment))

    async def on_ray(launcher: Sequence[str], command: Sequence[str], log: Path) -> int:
        running = asyncio.ensure_future(task.remote(launcher, command, log))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            while not running.done():  # The trial may be yet to start.
                _terminate(command)
                await asyncio.wait([running], timeout=1)
            raise
        except ray.exceptions.RayError as error:
            with log.open("a") as file:
                print(f"\nerror: Ray lost the task ({type(error).__name__}).", file=file)
            return 1

    try:
        yield on_ray
    finally:
        ray.shutdown()


def _terminate(command: Sequence[str]) -> None:
    """Sends SIGTERM to the trial that runs this command. Ray's workers are descendants of this process."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[-len(command) :] == list(command):
                process.terminate()
