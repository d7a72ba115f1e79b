"""Runs a cascade in a process that is killed at a chosen moment."""

import contextlib
import itertools
import os
import signal
from pathlib import Path

import jax
import matplotlib.figure  # noqa: F401  Loaded once, for all the processes that are forked from this one.
import openai  # noqa: F401
from transformers import AutoTokenizer  # noqa: F401

from stagent_jax.llm.store import Store
from tests.cascade.support import run


def run_until(folder, url, name, nth):
    jax.config.update("jax_num_cpu_devices", 1)
    replace, open_, times = Path.replace, Path.open, itertools.count(1)
    claim, unrecorded = Store.claim, set()

    @contextlib.asynccontextmanager
    async def noting(store, request):
        async with claim(store, request):
            unrecorded.add((store._name, request))
            try:
                yield
            finally:
                unrecorded.discard((store._name, request))

    def or_die(action, path):
        def guarded(*arguments):
            if f"/run/{name}" in str(path) and next(times) == nth:
                with open_(folder / "in_flight", "a") as file:  # No run could have kept their replies.
                    file.writelines(f"{endpoint}\n" for endpoint, _ in unrecorded)
                os.kill(os.getpid(), signal.SIGKILL)
            return action(*arguments)

        return guarded

    def opened(path, mode="r", *rest, **options):
        file = open_(path, mode, *rest, **options)
        if mode == "a":
            file.write = or_die(file.write, path)
        return file

    Path.replace, Path.open = lambda path, target: or_die(replace, target)(path, target), opened
    Store.claim = noting
    run(folder, url)
