"""Runs the module that its first argument names, with the stand-in for Google Cloud Storage."""

import runpy
import sys
from pathlib import Path

from tests.preemption import object_store

if __name__ == "__main__":
    object_store.install(Path("store").resolve())
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
