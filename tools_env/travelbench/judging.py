"""Scores one episode, from 0 to 100."""

import contextlib
import functools
import json
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import pydantic
from pydantic import Field

from stagent_jax.llm import Endpoint, EndpointError
from stagent_jax.llm.wire import prompt
from stagent_jax.reward import Judge
from stagent_jax.reward.llm_judge import SchemasFor
from stagent_jax.trajectory import Message, Row, Score, Trajectory
from tools_env.travelbench import prompts

_OBJECT = re.compile(r'\{\s*"')


class Rating(pydantic.BaseModel):
    reason: str
    rating: Annotated[int, Field(ge=1, le=5, strict=True)]


def score(ratings: Sequence[int], tool_errors: int, tool_calls: int, meta_rating: int) -> float:
    """The benchmark's formula. `ratings` and `meta_rating` run from 1 to 5."""
    valid_calls = 1 - tool_errors / tool_calls if tool_calls else 1
    return (statistics.fmean(ratings) - 1) / 4 * 100 * valid_calls * meta_rating / 5


async def judge_refusal(row: Row, episode: Trajectory) -> Score:
    """100 if the first reply has the marker, outside its reasoning."""
    first = next((each["content"] for each in episode.messages if each["role"] == "assistant"), "")
    return Score(reward=100.0 * (prompts.MARKER in first))


def make_judge(judge: Endpoint, meta_judge: Endpoint, schemas_for: SchemasFor, *, multi_turn: bool) -> Judge:
    """Rates episodes. One is unscored if a judge fails."""
    dimensions = tuple(name for name in prompts.DIMENSIONS if multi_turn or name != "interaction")

    async def rate(row: Row, episode: Trajectory) -> Score:
        uses, name = episode.tool_uses, judge.config.model
        said = [each["content"] for each in episode.messages if each["role"] == "assistant"]
        if not any(said):
            return Score(reward=0.0, parts=dict.fromkeys(dimensions, 1.0), note="no answer", judge=name)

        shown = {"tools": list(schemas_for(row)), "conversation": _visible(episode), "status": episode.status}
        try:
            rated = await _ask(judge, prompts.judge(dimensions), shown, dimensions, said)
            judgement = {dimension: each.model_dump() for dimension, each in rated.items()}
            both = {"episode": shown, "judgement": judgement}
            audit = (await _ask(meta_judge, prompts.META_JUDGE, both, ("audit",), said))["audit"]
        except EndpointError as error:
            return Score.of_failure(error, name)
        ratings, errors = [each.rating for each in rated.values()], sum(not use.ok for use in uses)
        rated["meta_rating"] = audit
        return Score(
            reward=score(ratings, errors, len(uses), audit.rating),
            parts={part: float(each.rating) for part, each in rated.items()},
            note="; ".join(f"{part}: {each.reason}" for part, each in rated.items()),
            judge=name,
        )

    return rate


def _visible(episode: Trajectory) -> list[dict[str, Any]]:
    """What was said and done, without the agent's reasoning."""
    return [
        {message["role"]: message["content"]}
        | ({"calls": [call["function"] for call in message["tool_calls"]]} if "tool_calls" in message else {})
        for message in episode.messages
    ]


async def _ask(
    endpoint: Endpoint, instructions: str, shown: dict[str, Any], names: Sequence[str], said: list[str]
) -> dict[str, Rating]:
    parse = functools.partial(_read_ratings, names=names, said=said)
    return await endpoint.chat(prompt(instructions, shown), parse=parse)


def _read_ratings(reply: Message, names: Sequence[str], said: list[str]) -> dict[str, Rating]:
    """The reply's last judgement that the agent did not write itself. `ValueError` has it asked for again."""
    if reply.get("cut"):
        raise ValueError("the judgement ran out of tokens")
    forged = [found for text in said for found in _objects(text)]
    judgements = [found for found in _objects(reply["content"]) if names[0] in found and found not in forged]
    if not judgements:
        raise ValueError(f"no judgement in {reply['content'][:100]!r}")
    try:
        return {name: Rating.model_validate(judgements[-1].get(name)) for name in names}
    except pydantic.ValidationError:
        raise ValueError(f"each of {', '.join(names)} needs a reason, and a rating from 1 to 5") from None


def _objects(text: str) -> Iterator[dict[str, Any]]:
    for start in _OBJECT.finditer(text):
        with contextlib.suppress(ValueError, RecursionError):
            yield json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]
