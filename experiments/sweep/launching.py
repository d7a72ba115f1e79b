"""Starts one command as a process of its own, which cannot outlive the process that started it."""

import asyncio
import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

type Launch = Callable[[Sequence[str], Sequence[str], Path], Awaitable[int]]
"""`launch`, here or elsewhere."""


async def launch(
    launcher: Sequence[str], command: Sequence[str], log: Path, environment: dict[str, str] | None = None
) -> int:
    """Returns the exit status. If it is cancelled, it sends SIGTERM and lets the command save its step."""
    with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(f"$ python -m {command[0]}", file=file, flush=True)  # Its arguments may hold a key.
        process = await asyncio.create_subprocess_exec(
            *(*launcher, sys.executable, "-m", "experiments.sweep.tether", *command),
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


def spelled(command: Sequence[str]) -> str:
    """For a shell."""
    return shlex.join(["python", "-m", *command])
