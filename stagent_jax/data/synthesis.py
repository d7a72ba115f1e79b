"""Has a teacher play a query several times, and keeps the episodes in which the judge finds no fault."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from stagent_jax.data.messages import parse_message
from stagent_jax.errors import InputError
from stagent_jax.reward import Judge, Score
from stagent_jax.reward.score import DIMENSIONS
from stagent_jax.trajectory import Message, Row, Trajectory

type Teacher = Callable[[Row, int], Awaitable[Trajectory]]
"""Plays a query's episode of the given number."""


async def synthesize(
    teacher: Teacher, judge: Judge, row: Row, samples: int, pass_mark: float
) -> dict[str, Any]:
    """The messages of the episodes `kept`, why others were `rejected`, and why any `failed` to be scored."""
    record: dict[str, Any] = {"kept": [], "rejected": []}

    async def attempt(sample: int) -> tuple[Trajectory, Score]:
        episode = await teacher(row, sample)
        return episode, await judge(row, episode)

    for episode, score in await asyncio.gather(*map(attempt, range(samples))):
        if score.reward is None:
            record["failed"] = score.note
        elif fault := _fault(episode, score, pass_mark):
            record["rejected"].append(fault)
        else:
            record["kept"].append(episode.messages)
    return record


def tools_used(messages: Iterable[Message]) -> frozenset[str]:
    return frozenset(call["function"]["name"] for each in messages for call in each.get("tool_calls", ()))


def _fault(episode: Trajectory, score: Score, pass_mark: float) -> str:
    """Each dimension must reach the mark and no fact be unsupported, whatever the weights and the veto."""
    if episode.status != "answered":
        return f"it reached the limit on {'turns' if episode.status == 'turns' else 'tokens'}"
    if score.judge == "function":
        perfect = (score.reward or 0) >= pass_mark
    else:
        marked = all(score.parts[name] >= pass_mark for name in DIMENSIONS)
        perfect = marked and not score.parts["vetoed"] and (score.judge != "offline" or bool(score.success))
    if not perfect:
        return f"reward {score.reward:.2f}" + (f": {score.note}" if score.note else "")
    try:
        for message in episode.messages:
            parse_message(message)
    except InputError as error:
        return f"a message is malformed: {error}"
    return ""
