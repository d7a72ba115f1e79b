"""Has a teacher attempt a query several times, and keeps the episodes in which the judge finds no fault."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from stagent_jax.concurrency import all_of
from stagent_jax.data.messages import parse_message
from stagent_jax.errors import InputError
from stagent_jax.reward.config import DIMENSIONS
from stagent_jax.trajectory import Message, Row, Trajectory

type Teacher = Callable[[Row, int], Coroutine[Any, Any, Trajectory]]
"""Runs and scores a query's episode of the given number."""


async def synthesize(teacher: Teacher, row: Row, samples: int, pass_mark: float) -> dict[str, Any]:
    """The messages of the episodes `kept`, why others were `rejected`, and why any `failed` to be scored."""
    record: dict[str, Any] = {"kept": [], "rejected": []}

    for episode in await all_of(teacher(row, sample) for sample in range(samples)):
        if episode.score.failed:
            record["failed"] = episode.score.note
        elif fault := _fault(episode, pass_mark):
            record["rejected"].append(fault)
        else:
            record["kept"].append(episode.messages)
    return record


def tools_used(messages: Iterable[Message]) -> frozenset[str]:
    return frozenset(call["function"]["name"] for each in messages for call in each.get("tool_calls", ()))


def _fault(episode: Trajectory, pass_mark: float) -> str:
    """Why an episode is rejected, or empty. The rubric's weights and the kind of veto play no part."""
    score = episode.score
    if score.reward is None:
        return f"unscored: {score.note}"
    if episode.status != "answered":
        return f"it reached the limit on {'turns' if episode.status == 'turns' else 'tokens'}"
    if score.judge == "function" or not score.parts.keys() >= {*DIMENSIONS, "vetoed"}:  # No rubric.
        perfect = score.reward >= pass_mark
    else:
        passed = all(score.parts[name] >= pass_mark for name in DIMENSIONS)
        perfect = passed and not score.parts["vetoed"] and (score.judge != "offline" or bool(score.success))
    if not perfect:
        return f"reward {score.reward:.2f}" + (f": {score.note}" if score.note else "")
    try:
        for message in episode.messages:
            parse_message(message)
    except InputError as error:
        return f"a message is malformed: {error}"
    return ""
