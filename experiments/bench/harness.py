"""Runs each side of a comparison in a process of its own, one after the other.

So JAX and PyTorch never hold the device at once, and a peak of memory belongs to one measurement. This file
imports neither, since both read their environment on import.
"""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import inspect
import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stagent_jax.errors import RunError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Harness:
    small: bool = False
    """Whether to run the same code at a toy size."""
    long: bool = False
    """Whether to add the measurements that take many minutes."""
    peers: bool = True
    platform: str = "cpu"
    """Where both sides compute: `cpu`, or whatever JAX finds by itself."""

    def ours(self, function: Callable[..., Any], *args: Any) -> Any:
        """The result of a module's function, which may be a coroutine function."""
        return self._isolated(f"{function.__module__}:{function.__name__}", args)

    def peer(self, name: str, *args: Any) -> dict[str, Any]:
        """The figures from `measure` in `peers/NAME.py`; none if peers are left out."""
        return self._isolated(f"experiments.bench.peers.{name}:measure", args) if self.peers else {}

    def _isolated(self, function: str, args: tuple) -> Any:
        spawn = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, spawn, _set_up, (self.platform,)) as pool:
            try:
                return pool.submit(call, function, args).result()
            except concurrent.futures.BrokenExecutor:
                raise RunError(f"The process of {function} died. It may have run out of memory.") from None


def call(function: str, args: tuple) -> Any:
    with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the table.
        result = pkgutil.resolve_name(function)(*args)
        return asyncio.run(result) if inspect.iscoroutine(result) else result


def _set_up(platform: str) -> None:
    if platform == "cpu":
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.95")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that is made.

    from experiments.common import process  # Only now, since it imports JAX.

    process.set_up()  # The peers get its allocator settings too.


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """Times `work`, which must wait for its device, after two calls to warm up."""
    seconds = []
    for _ in range(2 + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[2:])


def peak_resident_bytes() -> int:
    """Of this process alone. On Linux, `ru_maxrss` starts from the peak of the process that started it."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def cores() -> int:
    """How many this process may use. XLA starts a thread for each, and PyTorch is told to."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
