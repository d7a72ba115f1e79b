"""Runs a module as `python -m` would, but kills it and its children when its standard input closes.

The sweep holds the other end, which closes however the sweep ends, even by `kill -9`.
"""

import contextlib
import os
import runpy
import sys
import threading

import psutil


def _die_with(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass
    for process in (*psutil.Process().children(recursive=True), psutil.Process()):
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    threading.Thread(target=_die_with, args=[os.dup(0)], name="watchdog", daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
