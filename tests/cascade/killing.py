"""Runs a cascade in a process that is killed at a chosen moment."""

import itertools
import os
import signal
from pathlib import Path

import jax
import matplotlib.figure  # noqa: F401  Loaded once, for all the processes that are forked from this one.
import openai  # noqa: F401
from transformers import AutoTokenizer  # noqa: F401

from tests.cascade.support import run


def run_until(folder, url, name, nth):
    jax.config.update("jax_num_cpu_devices", 1)
    replace, times = Path.replace, itertools.count(1)

    def replace_or_die(path, target):
        if f"/run/{name}" in str(target) and next(times) == nth:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(path, target)

    Path.replace = replace_or_die
    run(folder, url)
