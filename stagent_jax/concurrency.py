"""Runs coroutines side by side, and a user's functions without stalling them."""

import asyncio
import concurrent.futures
import inspect
import queue
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from absl import logging

from stagent_jax.errors import InputError, RunError, describe


async def all_of[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Their results, in order. Unlike in `asyncio.gather`, the first error ends the others."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [task.result() for task in tasks]


class UserCodeError(Exception):
    """A user's function raised, or took too long. The message says which function, and what it did."""


class UserThread:
    """Calls a user's functions in order on one thread, and awaits on the event loop those that are async.

    It is a daemon, unlike a pool's threads, so that a function that hangs cannot keep the process alive.

    Args:
        timeout: The seconds that a call may take.
        field: The config field that sets them.
    """

    def __init__(self, timeout: float, field: str) -> None:
        self._timeout, self._field = timeout, field
        self._jobs = queue.SimpleQueue[tuple[concurrent.futures.Future, Callable[[], Any]] | None]()
        threading.Thread(target=self._serve, name="user", daemon=True).start()

    async def call(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Returns the function's result. Raises `UserCodeError` for all but the errors that stop a run."""
        task = asyncio.create_task(self._call(name, lambda: function(*args)))
        try:  # Unlike `asyncio.timeout`, this does not wait for a function that ignores its cancellation.
            await asyncio.wait([task], timeout=self._timeout)
        finally:
            overdue = task.cancel()
        if overdue:
            raise UserCodeError(f"{name} took over {self._timeout:g} s ({self._field})")
        if task.cancelled():
            raise UserCodeError(f"{name} was cancelled")
        return task.result()

    async def falls_idle(self, seconds: float) -> bool:
        """Whether any function that is still running returns within this time."""
        done, _ = await asyncio.wait([self.submit(lambda: None)], timeout=seconds)
        return bool(done)

    def close(self) -> None:
        self._jobs.put(None)

    async def _call(self, name: str, work: Callable[[], Any]) -> Any:
        try:
            value = await self.submit(work)
            return await value if inspect.isawaitable(value) else value
        except (InputError, RunError):
            raise
        except (Exception, SystemExit) as error:
            logging.log_first_n(logging.WARNING, "%s failed: %s", 3, name, traceback.format_exc())
            raise UserCodeError(f"{name} raised {describe(error)}") from error

    def submit(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        """Queues a plain function, with no deadline."""
        return asyncio.wrap_future(self.enqueue(work))

    def enqueue(self, work: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        """`submit`, for any thread or event loop."""
        future = concurrent.futures.Future[Any]()
        future.set_running_or_notify_cancel()
        self._jobs.put((future, work))
        return future

    def _serve(self) -> None:
        for future, work in iter(self._jobs.get, None):
            try:
                future.set_result(work())
            except StopIteration:  # An asyncio future cannot hold this one.
                future.set_exception(RuntimeError("StopIteration"))
            except BaseException as error:
                future.set_exception(error)
