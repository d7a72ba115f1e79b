"""Runs a user's harness: an agent that makes its own calls to the model, and returns the reward."""

import asyncio
import contextlib
import copy
import dataclasses
import inspect
import math
import reprlib
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from stagent_jax.concurrency import UserCodeError, UserThread
from stagent_jax.envs.base import Envs
from stagent_jax.errors import InputError
from stagent_jax.plugins import load_object, name_of
from stagent_jax.reward.function import as_score
from stagent_jax.trajectory import Row, Score

_GRACE_SECONDS = 5.0
"""How long a harness that is stopped has to clean up."""


@dataclasses.dataclass(frozen=True)
class HarnessEndpoint:
    """What an OpenAI client needs to call the policy. The key works for one episode alone."""

    base_url: str
    api_key: str = dataclasses.field(repr=False)
    model: str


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
    return lambda row, _: Harness(function, row, timeout, slots)  # type: ignore[return-value]


class Harness:
    """One episode's call of the harness. It takes the place of an `Env`, and of the episode loop too.

    It has a thread and, if async, an event loop of its own, so that it may block without stalling another.
    """

    def __init__(
        self, function: Callable[..., Any], row: Row, timeout: float, slots: asyncio.Semaphore
    ) -> None:
        self.timeout = timeout
        """The seconds that it may go without calling the model."""
        self._function, self._row, self._slots = function, row, slots
        self._thread: UserThread | None = None
        self._task: asyncio.Task | None = None
        self._is_closed = False

    async def admit(self) -> None:
        """Waits until `env.concurrency` lets it start."""
        await self._slots.acquire()
        self._thread = UserThread(math.inf, "env.timeout")

    async def reset(self) -> NoReturn:
        """Only an agent that serves no endpoint takes a harness for an `Env`."""
        raise InputError(
            "env.harness runs only with a model on our own sampler. Set model.path, and no endpoint."
        )

    async def run(self, endpoint: HarnessEndpoint) -> Score:
        assert self._thread, "it has been admitted"
        try:
            value = await self._thread.call("the harness", self._call, endpoint)
        except UserCodeError as error:
            return Score.of_failure(error, "harness")
        wrong = f'the harness returned {reprlib.repr(value)}, and not a number or a dict with "reward"'
        return as_score(value, "the harness", "harness") or Score.of_failure(wrong, "harness")

    async def close(self) -> None:
        """Cancels a harness that is async and still running, and gives any a moment to end."""
        self._is_closed = True
        if self._task:
            with contextlib.suppress(RuntimeError):  # Its loop has closed, if it has ended.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        if self._thread:
            try:
                await self._thread.falls_idle(_GRACE_SECONDS)
            finally:
                self._thread.close()
                self._slots.release()

    def _call(self, endpoint: HarnessEndpoint) -> Any:
        value = self._function(copy.deepcopy(self._row), endpoint)
        return asyncio.run(self._wait_for(value)) if inspect.isawaitable(value) else value

    async def _wait_for(self, value: Awaitable[Any]) -> Any:
        self._task = asyncio.ensure_future(value)
        if self._is_closed:
            self._task.cancel()
        return await self._task
