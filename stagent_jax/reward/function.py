"""Loads a user's reward function, and calls it so that no fault of its own can stop or skew a run."""

import asyncio
import concurrent.futures
import inspect
import math
import reprlib
import threading
import traceback
from collections.abc import Callable
from typing import Any, SupportsFloat

from absl import logging

from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object
from stagent_jax.reward.score import Score
from stagent_jax.trajectory import Row, Trajectory

type RewardFunction = Callable[[Row, Trajectory], Any]


def load_function(reference: str) -> RewardFunction:
    """The function that `package.module:name` or `file.py:name` refers to."""
    function = load_object(reference, "reward.function")
    try:
        inspect.signature(function).bind("row", "trajectory")
    except (TypeError, ValueError) as error:
        remedy = f"Define it as {reference.rpartition(':')[2]}(row, trajectory)."
        raise InputError(f"reward.function {reference!r}: {error}. {remedy}") from error
    return function


async def call_function(function: RewardFunction, row: Row, trajectory: Trajectory, timeout: float) -> Score:
    """The function's reward, or an unscored `Score` with the reason."""
    task = asyncio.create_task(_call(function, row, trajectory))
    try:  # Unlike `asyncio.timeout`, this does not wait for a function that ignores its cancellation.
        await asyncio.wait([task], timeout=timeout)
    finally:
        overdue = task.cancel()
    if overdue:
        return _unscored(f"took over {timeout:g} s (reward.timeout)")
    return _unscored("was cancelled") if task.cancelled() else task.result()


async def _call(function: RewardFunction, row: Row, trajectory: Trajectory) -> Score:
    try:
        value = await _in_daemon_thread(lambda: function(row, trajectory))
        if inspect.isawaitable(value):
            value = await value
        if isinstance(value, SupportsFloat) and math.isfinite(value):
            return Score(reward=float(value))
    except (Exception, SystemExit) as error:
        logging.log_first_n(logging.WARNING, "reward.function failed: %s", 3, traceback.format_exc())
        return _unscored(f"raised {describe(error)}")
    return _unscored(f"returned {reprlib.repr(value)}")


def _in_daemon_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """Like `asyncio.to_thread`, whose pool would wait at exit for work that hangs."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except StopIteration:  # An asyncio future cannot hold this one.
            future.set_exception(RuntimeError("StopIteration"))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="reward", daemon=True).start()
    return asyncio.wrap_future(future)


def _unscored(reason: str) -> Score:
    return Score(reward=None, note=f"the reward function {reason}")
