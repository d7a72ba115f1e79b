"""The schedule that feeds the trainer: which queries are played when, under a bound on staleness.

Step s trains the weights of version s − 1, on the oldest groups that are under way. Groups start only as far
ahead as will be trained within the bound, and a step waits for its own. So the bound is kept by pacing, and
no episode is dropped for being slow. Timing decides nothing: the same rewards give the same batches.
"""

import asyncio
import collections
import itertools
import statistics
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Self

import jax
from absl import logging
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from stagent_jax import hosts
from stagent_jax.errors import RunError, describe
from stagent_jax.rollout import Group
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
    replace_flat: NonNegativeFloat = 1.0
    """Groups whose rewards do not differ teach nothing, so further queries take their place: in one step,
    up to this many times `queries`. 0 keeps them."""
    routes: Literal["ignore", "compare", "replay"] = "compare"
    """What the trainer does with the experts that the sampler chose. `compare` reports `routing_gap`, and
    `replay` uses them in place of its own. Either takes 2 × layers × top_k bytes of host memory a token."""
    max_failures: PositiveInt = 32
    """The run stops when this many groups in a row fail or go unscored."""


class Rollouts:
    """Plays the places of an endless stream of queries, in order. Hosts take turns at them, and all get all.

    Args:
        play: Plays and judges the group at a place in the stream.
        steps: How many batches are still wanted.
        position: A former `position()`, to resume from.
        min_spread: A group whose rewards lie this close is flat.
    """

    def __init__(
        self,
        play: Callable[[int], Awaitable[Group]],
        config: RolloutConfig,
        *,
        steps: int,
        position: dict[str, Any] | None = None,
        min_spread: float = 0.0,
    ) -> None:
        self.dropped = 0
        """How many groups have failed and been replaced."""
        self.played: list[Group] = []
        """The last batch, with the flat groups that were replaced. Without them its reward is biased."""
        self._play, self._config, self._steps, self._min_spread = play, config, steps, min_spread
        self._next: int = position["next"] if position else 0
        self._owed = collections.deque[int](position["in_flight"] if position else ())
        self._in_flight: dict[int, asyncio.Task[Group | str] | None] = {}  # None on another host.
        self._failures = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = list(filter(None, self._in_flight.values()))
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def next_batch(self) -> list[Group]:
        """Starts what the bound allows, and waits for the oldest groups.

        Call it only when the sampler has the weights that the last batch produced.
        """
        config = self._config
        batch: list[Group] = []
        self.played = []
        while missing := config.queries - len(batch):
            self._start(min(self._steps, config.staleness + 1) * config.queries - len(batch))
            for result in await self._finish(missing):
                if isinstance(result, str):
                    self._drop(result)
                    continue
                self._failures = 0
                self.played.append(result)
                replaceable = len(self.played) - len(batch) <= config.replace_flat * config.queries
                if not (replaceable and self._is_flat(result)):
                    batch.append(result)
        self._steps -= 1
        return batch

    def figures(self) -> dict[str, float]:
        return {
            "episodes": sum(len(group.scores) for group in self.played),
            "flat_groups": statistics.fmean(map(self._is_flat, self.played)),
            "dropped_groups": self.dropped,
        }

    def position(self) -> dict[str, Any]:
        """What a checkpoint needs so that each query is trained once: those in flight are played again."""
        return {"next": self._next, "in_flight": sorted([*self._in_flight, *self._owed])}

    def _start(self, in_flight: int) -> None:
        while len(self._in_flight) < in_flight:
            if self._owed:
                place = self._owed.popleft()
            else:
                place, self._next = self._next, self._next + 1
            own = place % jax.process_count() == jax.process_index()
            self._in_flight[place] = asyncio.create_task(self._attempt(place)) if own else None

    async def _attempt(self, place: int) -> Group | str:
        """A group, or why there is none."""
        try:
            group = await self._play(place)
        except RunError:
            raise
        except Exception as error:
            return describe(error)
        return _defect(group) or group

    async def _finish(self, count: int) -> list[Group | str]:
        oldest = dict(itertools.islice(self._in_flight.items(), count))
        own = {place: task for place, task in oldest.items() if task}
        results = await hosts.merge(dict(zip(own, await asyncio.gather(*own.values()), strict=True)))
        for place in oldest:
            del self._in_flight[place]
        return [results[place] for place in oldest]

    def _is_flat(self, group: Group) -> bool:
        rewards = [score.reward for score in group.scores if score.reward is not None]
        return max(rewards) - min(rewards) <= self._min_spread + 1e-6 * max(map(abs, rewards))

    def _drop(self, cause: str) -> None:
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
