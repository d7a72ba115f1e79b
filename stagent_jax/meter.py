"""Running totals of where this process spends its time, and of the work that it does.

Totals only grow. To measure a stretch, subtract one `read()` from a later one.
"""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator

_lock = threading.Lock()
_totals = collections.defaultdict[str, float](float)
_open = collections.Counter[str]()
_updated = time.monotonic()


@contextlib.contextmanager
def span(name: str) -> Iterator[None]:
    """Adds to the seconds during which at least one block of this name was running."""
    _change(name, 1)
    try:
        yield
    finally:
        _change(name, -1)


def add(**amounts: float) -> None:
    with _lock:
        for name, amount in amounts.items():
            _totals[name] += amount


def read() -> dict[str, float]:
    """Every total, with `seconds` for the clock."""
    with _lock:
        _catch_up()
        return {**_totals, "seconds": _updated}


def _change(name: str, blocks: int) -> None:
    with _lock:
        _catch_up()
        _open[name] += blocks


def _catch_up() -> None:
    """Adds the time since the last call to each name that has a block running."""
    global _updated
    now = time.monotonic()
    for running in +_open:
        _totals[running] += now - _updated
    _updated = now
