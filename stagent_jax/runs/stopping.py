"""Stops a run when it is asked to, or when its work in the background has failed."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import AsyncIterator, Awaitable, Callable

from stagent_jax.errors import RunError

REQUESTED = threading.Event()
"""Set by SIGTERM or Ctrl-C to any host, or by an interrupt of `train`. Only `Watch.look` reads it."""

_POLL_SECONDS = 0.1
_open: list["Watch"] = []


class StoppedError(Exception):
    """The run was asked to stop. The message says what is saved."""


async def _nothing_to_save() -> str:
    return "finished work is kept"


@dataclasses.dataclass(eq=False)
class Watch:
    checks: list[Callable[[], None]]
    """Each raises if something has failed in the background."""
    save: Callable[[], Awaitable[str]] = _nothing_to_save
    """Saves what a stop would lose, and says what is saved; or returns "" if this is no moment to stop."""

    async def look(self) -> None:
        for check in self.checks:
            check()
        if REQUESTED.is_set() and self is _open[-1] and (saved := await self.save()):
            raise StoppedError(saved)


def is_watched() -> bool:
    return bool(_open)


@contextlib.asynccontextmanager
async def watching(*checks: Callable[[], None]) -> AsyncIterator[Watch]:
    """Interrupts the block, whatever it awaits, with the error of `Watch.look`. The innermost one saves."""

    async def poll() -> None:
        while True:
            await watch.look()
            await asyncio.sleep(_POLL_SECONDS)

    _open.append(watch := Watch(list(checks)))
    try:
        async with asyncio.TaskGroup() as tasks:
            polling = tasks.create_task(poll())
            yield watch
            polling.cancel()
    except ExceptionGroup as errors:
        # A stop says that its step is saved, but that save may yet fail as the block is left.
        error = min(errors.exceptions, key=lambda each: not isinstance(each, RunError))
        raise error from error.__cause__
    finally:
        _open.remove(watch)
        watch.save = _nothing_to_save  # Its owner holds the watch, and that cycle would keep the weights.
