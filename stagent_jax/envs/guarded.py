"""Runs a user's `Env`: off the event loop, within a deadline, and with all that it returns checked."""

import asyncio
import contextlib
import copy
import inspect
import json
import math
import reprlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, model_validator

from stagent_jax.concurrency import UserCodeError, UserThread
from stagent_jax.envs.base import Env, Envs, Observation
from stagent_jax.envs.harness import load_harness
from stagent_jax.errors import InputError
from stagent_jax.plugins import Code, load_object, name_of, users_frames
from stagent_jax.reward.function import as_number, as_score
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Message, Row, Score, Seed, Trajectory
from stagent_jax.workers import Workers

_GRACE_SECONDS = 5.0
"""How long `close` waits for a method that is still running, before it is called on another thread."""
_PARAMETERS = {"reset": (), "step": ("message",), "score": ("trajectory",), "close": ()}


class EnvConfig(Settings):
    factory: Code = ""
    """Your `stagent_jax.Env` subclass, or a function from a row to an instance: the object itself,
    `file.py:name` or `package.module:name`. Without one, `tools.servers` and `reward` are the environment."""
    harness: Code = ""
    """In place of `factory`: your own agent, as `run(row, endpoint)`, which calls the model with any OpenAI
    client and returns the reward."""
    timeout: PositiveFloat = 600.0
    """Seconds that an `Env`'s method may take, or a harness between calls, before the episode is unscored."""
    concurrency: NonNegativeInt = 0
    """The most instances alive at once on a host, if each holds something scarce. 0 is no limit."""

    @property
    def code(self) -> Any:
        """The user's `Env` or harness, if there is either."""
        return self.factory or self.harness

    @property
    def field(self) -> str:
        return "env.harness" if self.harness else "env.factory"

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if self.factory and self.harness:
            raise ValueError("env.factory and env.harness are both set; leave one of them empty")
        return self


def load_envs(config: EnvConfig) -> Envs:
    """Imports the user's factory, and refuses one that cannot take a row."""
    slots = asyncio.Semaphore(config.concurrency or sys.maxsize)
    if config.harness:
        return load_harness(config.harness, config.timeout, slots)
    factory = load_object(config.factory, "env.factory")
    try:
        signature = inspect.signature(factory)
        seeded = "seed" in signature.parameters and signature.parameters["seed"].default is signature.empty
        signature.bind("row", **{"seed": 0} if seeded else {})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"env.factory {name_of(config.factory)!r} cannot be called with a row ({error}). "
            "Give a subclass of stagent_jax.Env whose __init__ takes (self, row)."
        ) from None
    name = name_of(factory).rpartition(":")[2].partition("(")[0]
    workers = Workers(config.factory, "env.factory", config.timeout, "env.timeout")

    def make(row: Row, seed: Seed) -> GuardedEnv:
        given = {"seed": int(np.random.SeedSequence(seed).generate_state(1)[0])} if seeded else {}
        maker = f"{name}.__init__" if isinstance(factory, type) else name
        return GuardedEnv(lambda: factory(copy.deepcopy(row), **given), maker, config.timeout, slots, workers)

    return make


async def try_out(envs: Envs, rows: Sequence[Row]) -> Observation:
    """Runs one made-up turn, so that a wrong type is refused before a run starts. Returns how it opened."""
    reply: Message = {"role": "assistant", "content": "", "tool_calls": [], "invalid_tool_calls": []}
    for row in rows:
        env = envs(row, 0)
        try:
            await env.admit()
            opening = await env.reset()
            with contextlib.suppress(UserCodeError):  # An empty reply may be more than it can take.
                reward = (await env.step(dict(reply))).reward
                await env.score(Trajectory(messages=[*opening.messages, reply], step_rewards=[reward]))
            return opening
        except UserCodeError as error:
            failure = error
        finally:
            await env.close()
    raise InputError(
        f"env.factory could start no episode on the rows tried: {failure}. Correct it, or the rows."
        + users_frames(failure.__cause__ or failure)
    )


class GuardedEnv(Env):
    """An exception in the user's code becomes `UserCodeError`, and a wrong type `InputError`."""

    def __init__(
        self, make: Callable[[], Any], name: str, timeout: float, slots: asyncio.Semaphore, workers: Workers
    ) -> None:
        self._make, self._name, self._timeout, self._slots = make, name, timeout, slots
        self._workers, self._admitted = workers, False
        self._late: Any = None

    async def admit(self) -> None:
        await self._slots.acquire()
        self._admitted, self._thread = True, UserThread(self._timeout, "env.timeout")
        self._made = asyncio.create_task(self._thread.call(self._name, self._keep_made))

    async def reset(self) -> Observation:
        self._check_methods(await asyncio.shield(self._made))
        opening = self._checked("reset", await self._call("reset"))
        if not opening.messages or opening.reward or opening.done:
            raise self._wrong("reset", opening, "an Observation with messages, and neither reward nor done")
        return opening

    async def step(self, message: Message) -> Observation:
        observation = self._checked("step", await self._call_anywhere("step", message))
        if not math.isfinite(observation.reward):
            raise UserCodeError(f"{self._name}.step gave the reward {observation.reward}")
        return observation

    async def score(self, trajectory: Trajectory) -> Score:
        try:
            value = await self._call_anywhere("score", trajectory)
        except UserCodeError as error:
            return Score.of_failure(error, "env")
        if score := as_score(value, f"{self._name}.score", judge="env"):
            return score
        raise self._wrong("score", value, 'a number, None, or a dict of numbers with "reward" among them')

    async def close(self) -> None:
        """A cancellation waits for it, and its failure, which is logged, takes no reward away."""
        if not self._admitted:
            return
        closing = asyncio.create_task(self._close())
        try:
            await asyncio.shield(closing)
        finally:
            await closing

    async def _close(self) -> None:
        await asyncio.wait([self._made])
        try:
            if self._made.exception():  # A constructor that took too long may yet return.
                self._thread.submit(lambda: isinstance(self._late, Env) and self._late.close())
            elif isinstance(self._made.result(), Env):
                if not await self._thread.falls_idle(_GRACE_SECONDS):
                    self._thread.close()
                    self._thread = UserThread(self._timeout, "env.timeout")
                with contextlib.suppress(UserCodeError):
                    await self._call("close")
        finally:
            self._thread.close()
            self._slots.release()

    def _keep_made(self) -> Any:
        self._late = self._make()
        return self._late

    async def _call(self, method: str) -> Any:
        return await self._thread.call(f"{self._name}.{method}", getattr(self._made.result(), method))

    async def _call_anywhere(self, method: str, argument: Any) -> Any:
        function = getattr(self._made.result(), method)
        return await self._workers.call(self._thread, f"{self._name}.{method}", function, argument)

    def _check_methods(self, env: Any) -> None:
        if not isinstance(env, Env):
            raise InputError(
                f"env.factory: {self._name} gave {reprlib.repr(env)}, which is not an Env. "
                "Make its class a subclass of stagent_jax.Env."
            )
        self._name = type(env).__name__
        for method, parameters in _PARAMETERS.items():
            function = getattr(env, method)
            try:
                inspect.signature(function).bind(*parameters)
                if method in ("reset", "step") and getattr(function, "__func__", None) is vars(Env)[method]:
                    raise TypeError("it is missing")
            except TypeError as error:
                raise InputError(
                    f"env.factory: {self._name}.{method} cannot be called ({error}). "
                    f"Define it as {method}({', '.join(['self', *parameters])})."
                ) from None

    def _checked(self, method: str, value: Any) -> Observation:
        """A copy as plain data, which the environment can no longer change."""
        if not isinstance(value, Observation):
            raise self._wrong(method, value, "a stagent_jax.Observation")
        if (reward := as_number(value.reward)) is None or as_number(value.done) not in (0, 1):
            raise self._wrong(method, (value.reward, value.done), "a number as reward, and a bool as done")
        try:
            messages, tools = json.loads(json.dumps([value.messages, value.tools]))
        except (TypeError, ValueError) as error:
            raise self._wrong(method, value, f"messages and tools that JSON can hold ({error})") from None
        roles = ("system", "user", "assistant", "tool") if method == "reset" else ("user", "tool")
        if not isinstance(messages, list) or not all(_is_message(each, roles) for each in messages):
            form = f'messages as a list of {{"role": ..., "content": TEXT}}, with roles from {roles}'
            raise self._wrong(method, value.messages, form)
        if not isinstance(tools, list) or not all(map(_is_schema, tools)):
            form = 'tools as a list of {"type": "function", "function": {"name": ..., "parameters": ...}}'
            raise self._wrong(method, value.tools, form)
        return Observation(messages, tools, reward, bool(value.done))

    def _wrong(self, method: str, value: Any, wanted: str) -> InputError:
        shown = reprlib.Repr(maxother=80).repr(value)
        return InputError(f"env.factory: {self._name}.{method} returned {shown}. It must return {wanted}.")


def _is_message(message: Any, roles: Sequence[str]) -> bool:
    match message:
        case {"role": role, "content": str()}:
            return role in roles
    return False


def _is_schema(tool: Any) -> bool:
    match tool:
        case {"type": "function", "function": {"name": str()}}:
            return True
    return False
