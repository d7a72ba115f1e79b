"""Chooses the judge, and refuses at the start what it could not score later."""

import dataclasses
import reprlib
from collections.abc import Iterable

import pydantic

from stagent_jax.agent.trajectory import Row, Trajectory
from stagent_jax.errors import InputError
from stagent_jax.reward.check import Task
from stagent_jax.reward.config import RewardConfig
from stagent_jax.reward.function import call_function, load_function
from stagent_jax.reward.rubric import judge_offline
from stagent_jax.reward.score import Judge, Score

_CHECK_EXAMPLE = '{"calls": [{"tool": "search", "arguments": {"query": ["cafe"]}}], "facts": ["850 m"]}'


def make_judge(config: RewardConfig, rows: Iterable[Row]) -> Judge:
    """The judge for `rows`: the user's function if there is one, and otherwise the offline rubric.

    Raises:
        InputError: The function cannot be loaded, or there is none and a row lacks a valid checker.
    """
    if config.function:
        return _function_judge(config)
    for number, row in enumerate(rows, 1):
        _require_checker(row, number)

    async def judge(row: Row, trajectory: Trajectory) -> Score:
        return judge_offline(config, Task.model_validate(row), row, trajectory)

    return judge


def _function_judge(config: RewardConfig) -> Judge:
    function = load_function(config.function)

    async def judge(row: Row, trajectory: Trajectory) -> Score:
        score = await call_function(function, row, trajectory, config.timeout)
        try:
            task = Task.model_validate({name: row[name] for name in ("check", "followups") if name in row})
        except pydantic.ValidationError:  # No checker, or a `check` that means something else to the user.
            return score
        verdict = judge_offline(config, task, row, trajectory)
        return dataclasses.replace(score, success=verdict.success, parts=verdict.parts)

    return judge


def _require_checker(row: Row, number: int) -> None:
    try:
        Task.model_validate(row)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ")
        problem = f"has a wrong `{field}` ({reason})" if "check" in row else "has no `check`"
        raise InputError(
            f"Query {row.get('id', number)} ({reprlib.repr(row.get('query'))}) {problem}, so the offline "
            f'judge cannot score it. Give each row a checker, such as "check": {_CHECK_EXAMPLE}, '
            "or set reward.function to your own file.py:name."
        ) from None
