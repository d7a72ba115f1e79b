"""Chooses the judge, and refuses at the start what it could not score later."""

import dataclasses
import functools
import reprlib
from collections.abc import Iterable

import pydantic

from stagent_jax.errors import InputError
from stagent_jax.llm import Endpoint
from stagent_jax.reward.config import RewardConfig
from stagent_jax.reward.function import call_function, load_function
from stagent_jax.reward.llm_judge import SchemasFor, llm_judge
from stagent_jax.reward.score import Judge, Score
from stagent_jax.trajectory import Interrupted, Row, Trajectory
from tools_env.judge.check import Task
from tools_env.judge.offline import judge_offline

_CHECK_EXAMPLE = '{"calls": [{"tool": "search", "arguments": {"query": ["cafe"]}}], "facts": ["850 m"]}'


def make_judge(
    config: RewardConfig,
    rows: Iterable[Row],
    endpoint: Endpoint | None = None,
    *,
    schemas_for: SchemasFor | None = None,
) -> Judge:
    """The judge for `rows`: the LLM at `endpoint`, or the user's function, or else the offline rubric.

    Args:
        config: The reward's settings.
        rows: The queries that will be judged.
        endpoint: Made from `config.judge`. It need not be open until the judge is called.
        schemas_for: A row's tools, by which the LLM tells whether a request was rightly declined.

    Raises:
        InputError: The settings conflict, the function or rubric is wrong, or a row lacks a needed checker.
    """
    _refuse_conflicts(config, has_llm=bool(endpoint or config.judge.url))
    if endpoint:
        name, judge = endpoint.config.model, _with_checker(config, llm_judge(config, endpoint, schemas_for))
    elif config.function:
        name, judge = "function", _with_checker(config, _function_judge(config), lend_parts=True)
    else:
        name, judge = "offline", _offline_judge(config, rows)

    async def signed(row: Row, trajectory: Trajectory) -> Score:
        if isinstance(trajectory, Interrupted):
            return Score(reward=None, note=trajectory.cause, judge=name)
        return dataclasses.replace(await judge(row, trajectory), judge=name)

    return signed


def _refuse_conflicts(config: RewardConfig, *, has_llm: bool) -> None:
    if has_llm and config.function:
        raise InputError("reward.function and reward.judge.url are both set. Leave one of them empty.")
    if not has_llm and (config.rubric or config.judge.model):
        field = "reward.rubric" if config.rubric else "reward.judge.model"
        raise InputError(f"{field} is set, but there is no LLM judge to use it. Set reward.judge.url too.")


def _offline_judge(config: RewardConfig, rows: Iterable[Row]) -> Judge:
    for number, row in enumerate(rows, 1):
        _require_checker(row, number)

    async def judge(row: Row, trajectory: Trajectory) -> Score:
        return judge_offline(config, Task.model_validate(row), row, trajectory)

    return judge


def _function_judge(config: RewardConfig) -> Judge:
    return functools.partial(call_function, load_function(config.function), timeout=config.timeout)


def _with_checker(config: RewardConfig, judge: Judge, *, lend_parts: bool = False) -> Judge:
    """Adds `success` where a row has a checker, as a measure that the reward's judge has no part in."""

    async def checked(row: Row, trajectory: Trajectory) -> Score:
        score = await judge(row, trajectory)
        try:
            task = Task.model_validate({name: row[name] for name in ("check", "followups") if name in row})
        except pydantic.ValidationError:  # No checker, or a `check` that means something else to the user.
            return score
        verdict = judge_offline(config, task, row, trajectory)
        parts = verdict.parts if lend_parts else score.parts
        return dataclasses.replace(score, success=verdict.success, parts=parts)

    return checked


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
            "or set reward.judge.url and reward.judge.model to an LLM judge, "
            "or set reward.function to your own file.py:name."
        ) from None
