"""The schedule that feeds the trainer: which queries are played when, under a bound on staleness.

Step s trains the weights of version s − 1. Its groups start once version s − 1 − staleness is in the
sampler, and the step waits for all of them. So the bound is kept by pacing, and no episode is dropped for
being slow.
"""

import asyncio
import collections
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from absl import logging
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from stagent_jax.errors import RunError, describe
from stagent_jax.evaluation import Group
from stagent_jax.settings import Settings


class RolloutConfig(Settings):
    queries: PositiveInt = 64
    """Queries in a step."""
    group_size: int = Field(default=8, ge=2)
    """Episodes of each query."""
    temperature: PositiveFloat = 1.0
    """Used by sampler and trainer alike. There is no top-p or top-k: the trainer could not match it."""
    staleness: NonNegativeInt = 1
    """How many steps sampling may run ahead of training. 0 is synchronous, and repeats bit for bit."""
    max_failures: PositiveInt = 32
    """The run stops when this many groups in a row fail or go unscored."""


class Rollouts:
    """Plays the places of an endless stream of queries, in order.

    Args:
        play: Plays and judges the group at a place in the stream.
        steps: How many batches are still wanted.
        position: A former `position()`, to resume from.
    """

    def __init__(
        self,
        play: Callable[[int], Awaitable[Group]],
        config: RolloutConfig,
        *,
        steps: int,
        position: dict[str, Any] | None = None,
    ) -> None:
        self.dropped = 0
        """How many groups have failed and been replaced."""
        self._play, self._config, self._unstarted = play, config, steps
        self._next: int = position["next"] if position else 0
        self._owed = collections.deque[int](position["in_flight"] if position else ())
        self._batches = collections.deque[asyncio.Task[dict[int, Group]]]()
        self._in_flight: set[int] = set()
        self._failures = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for batch in self._batches:
            batch.cancel()
        await asyncio.gather(*self._batches, return_exceptions=True)

    async def next_batch(self) -> list[Group]:
        """Starts what the bound allows, and waits for the oldest batch.

        Call it only when the sampler has the weights that the last batch produced.
        """
        while self._unstarted and len(self._batches) <= self._config.staleness:
            self._batches.append(asyncio.create_task(self._fill()))
            self._unstarted -= 1
        groups = await self._batches[0]
        self._batches.popleft()
        self._in_flight -= groups.keys()
        return list(groups.values())

    def position(self) -> dict[str, Any]:
        """What a checkpoint needs so that each query is trained once: those in flight are played again."""
        return {"next": self._next, "in_flight": sorted([*self._in_flight, *self._owed])}

    async def _fill(self) -> dict[int, Group]:
        """Replaces failed groups in whole rounds, so that timing cannot choose the replacements."""
        groups: dict[int, Group] = {}
        while missing := self._config.queries - len(groups):
            places = [self._take() for _ in range(missing)]
            results = await asyncio.gather(*map(self._play, places), return_exceptions=True)
            for place, result in zip(places, results, strict=True):
                if isinstance(result, Group) and not _defect(result):
                    groups[place], self._failures = result, 0
                elif isinstance(result, RunError):
                    raise result
                else:
                    self._drop(place, result)
        return groups

    def _take(self) -> int:
        if self._owed:
            place = self._owed.popleft()
        else:
            place, self._next = self._next, self._next + 1
        self._in_flight.add(place)
        return place

    def _drop(self, place: int, result: Group | BaseException) -> None:
        cause = _defect(result) if isinstance(result, Group) else describe(result)
        self._in_flight.remove(place)
        self.dropped += 1
        self._failures += 1
        logging.log_first_n(logging.WARNING, "A group failed and is replaced: %s", 5, cause)
        if self._failures >= self._config.max_failures:
            raise RunError(
                f"{self._failures} groups in a row failed (rollout.max_failures). The last: {cause}"
            )


def staleness(groups: Sequence[Group], version: int) -> int:
    """How many versions lie between the oldest sampled token and the weights about to be trained."""
    episodes = (trajectory for group in groups for trajectory in group.trajectories)
    return version - min(sampled for episode in episodes for sampled in episode.versions if sampled >= 0)


def _defect(group: Group) -> str:
    """Why nothing can be learnt from a group; empty if something can."""
    name = f"query {group.row.get('id', group.row['query'])}"
    if not any(any(trajectory.mask) for trajectory in group.trajectories):
        return f"the prompt of {name} leaves no room for a reply within agent.max_tokens"
    if all(score.reward is None for score in group.scores):
        return f"no episode of {name} was scored: {group.scores[0].note}"
    return ""
