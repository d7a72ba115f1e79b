"""Runs a user's harness: an agent that makes its own calls to the model, and returns the reward."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import inspect
import math
import reprlib
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from stagent_jax.concurrency import UserCodeError, UserThread
from stagent_jax.envs.base import Envs, HarnessEndpoint
from stagent_jax.errors import InputError
from stagent_jax.plugins import load_object, name_of
from stagent_jax.reward.function import as_score
from stagent_jax.trajectory import Row, Score
from stagent_jax.workers import Workers

_NAME = "the harness"
_GRACE_SECONDS = 5.0
"""How long a harness that is stopped has to clean up."""


def load_harness(code: Any, timeout: float, slots: asyncio.Semaphore) -> Envs:
    """Imports `env.harness`, and refuses one that cannot take a row and an endpoint."""
    function = load_object(code, "env.harness")
    try:
        inspect.signature(function).bind("row", "endpoint")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"env.harness {name_of(code)!r} cannot be called ({error}). "
            "Define it as run(row, endpoint), and return the reward."
        ) from None
    workers = Workers(code, "env.harness", math.inf, "env.timeout", most=sys.maxsize)
    return lambda row, _: Harness(function, row, timeout, slots, workers)  # type: ignore[return-value]


@dataclasses.dataclass
class Harness:
    """One episode's call of the harness. It takes the place of an `Env`, and of the episode loop too."""

    function: Callable[..., Any]
    row: Row
    timeout: float
    """The seconds that it may go without calling the model."""
    slots: asyncio.Semaphore
    workers: Workers
    _thread: "_ThreadWithLoop | None" = None

    async def admit(self) -> None:
        """Waits until `env.concurrency` lets it start."""
        await self.slots.acquire()
        self._thread = _ThreadWithLoop()

    async def reset(self) -> NoReturn:
        """Only an agent that serves no endpoint takes a harness for an `Env`."""
        raise InputError(
            "env.harness runs only with a model on our own sampler. Set model.path, and no endpoint."
        )

    async def run(self, endpoint: HarnessEndpoint, forget: Callable[[], None]) -> Score:
        """One that needs a main thread is run again in a process, after `forget` has dropped its calls."""
        assert self._thread, "it has been admitted"
        try:
            value = await self.workers.call(
                self._thread, _NAME, self.function, self.row, endpoint, undo=forget
            )
        except UserCodeError as error:
            return Score.of_failure(error, "harness")
        wrong = f'{_NAME} returned {reprlib.repr(value)}, and not a number or a dict with "reward"'
        return as_score(value, _NAME, "harness") or Score.of_failure(wrong, "harness")

    async def close(self) -> None:
        """Cancels a harness that is async and still running, and gives any a moment to end."""
        if self._thread:
            self._thread.cancel()
            try:
                await self._thread.falls_idle(_GRACE_SECONDS)
            finally:
                self._thread.close()
                self.slots.release()


class _ThreadWithLoop(UserThread):
    """Runs an async function on an event loop of its own, so that it may block without stalling another."""

    def __init__(self) -> None:
        super().__init__(math.inf, "env.timeout")
        self._task: asyncio.Task | None = None
        self._is_cancelled = False

    def submit(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        def finish() -> Any:
            return asyncio.run(self._wait_for(value)) if inspect.isawaitable(value := work()) else value

        return super().submit(finish)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._task:
            with contextlib.suppress(RuntimeError):  # Its loop has closed, if it has ended.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    async def _wait_for(self, value: Awaitable[Any]) -> Any:
        asyncio.get_running_loop().set_default_executor(_Daemons())
        self._task = asyncio.ensure_future(value)
        if self._is_cancelled:
            self._task.cancel()
        return await self._task


class _Daemons(concurrent.futures.ThreadPoolExecutor):
    """Runs what `asyncio.to_thread` is given, such as a tool, on a thread that nothing waits for."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **named: Any) -> concurrent.futures.Future:
        with contextlib.closing(UserThread(math.inf, "env.timeout")) as thread:
            return thread.enqueue(lambda: work(*args, **named))
