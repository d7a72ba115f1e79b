"""Launches trials from the tasks of a Ray instance on this machine."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from experiments.sweep.launching import Launch, launch
from stagent_jax.local_ray import start_local_ray


@contextlib.contextmanager
def ray_launch(parallel: int) -> Iterator[Launch]:
    """When the block ends, so do Ray's workers, and with them any trial that they still run."""
    environment = dict(os.environ)  # Ray would hide the accelerators from a task, and limit its threads.
    ray = start_local_ray(parallel, "--ray")

    @ray.remote(num_cpus=1, max_retries=0)
    def task(launcher: Sequence[str], command: Sequence[str], log: Path) -> int:
        return asyncio.run(launch(launcher, command, log, environment))

    async def on_ray(launcher: Sequence[str], command: Sequence[str], log: Path) -> int:
        try:
            return await task.remote(launcher, command, log)
        except ray.exceptions.RayError as error:
            with log.open("a") as file:
                print(f"\nerror: Ray lost the task ({type(error).__name__}).", file=file)
            return 1

    try:
        yield on_ray
    finally:
        ray.shutdown()
