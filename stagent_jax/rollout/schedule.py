"""The schedule that feeds the trainer: which rows are rolled out when, under a bound on staleness.

Step s trains the weights of version s − 1, on the oldest groups that are under way. Groups start only as far
ahead as will be trained within the bound, and a step waits for its own. So the bound is kept by pacing, and
no episode is dropped for being slow. Timing decides nothing: the same rewards give the same batches.
"""

import asyncio
import collections
import itertools
import statistics
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal, Self

import jax
from absl import logging
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from stagent_jax import hosts
from stagent_jax.errors import RunError
from stagent_jax.rollout.failures import check_failures
from stagent_jax.rollout.groups import Group, summarize
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Score

_RECENT_EPISODES = 1000
"""`max_unscored` is a fraction of this many of the latest."""
_DECLINED_WEIGHT = 1 / 32
"""What a group of deliberate `None`s counts towards `max_failures`, once the reward has scored anything."""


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
    """The run stops when this many groups in a row fail."""


class Rollouts:
    """Rolls out an endless stream of rows, in order. Hosts take turns at them, and each gets every group.

    Args:
        roll_out: Gives the scored group at an index of the stream.
        position: A former `position()`, to resume from.
        min_spread: A group whose rewards lie this close has zero variance.
        max_unscored: The fraction of recent episodes that failures may leave unscored.
    """

    def __init__(
        self,
        roll_out: Callable[[int], Coroutine[Any, Any, Group]],
        config: RolloutConfig,
        *,
        position: dict[str, Any] | None = None,
        min_spread: float = 0.0,
        max_unscored: float = 1.0,
    ) -> None:
        self.dropped = 0
        """How many groups have failed and been replaced."""
        self._finished: list[Group] = []
        self._roll_out, self._config, self._min_spread = roll_out, config, min_spread
        self._next: int = position["next"] if position else 0
        self._owed = collections.deque[int](position["in_flight"] if position else ())
        self._in_flight: dict[int, asyncio.Task[Group] | None] = {}  # None on another host.
        self._failures, self._has_scored, self._max_unscored = 0.0, False, max_unscored
        self._recent = collections.deque[Score](maxlen=_RECENT_EPISODES)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = list(filter(None, self._in_flight.values()))
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def next_batch(self, steps_left: int) -> list[Group]:
        """Starts what the bound allows for this step and those after it, and waits for the oldest groups.

        Call it only when the sampler has the weights that the last batch produced.
        """
        config, replaced = self._config, 0
        batch: list[Group] = []
        while missing := config.queries - len(batch):
            self._start(min(steps_left, config.staleness + 1) * config.queries - len(batch))
            groups = await self._finish(missing)
            for group in groups:
                if cause := _defect(group):
                    self._drop(group, cause)
                    continue
                self._failures, self._has_scored = 0, True
                self._finished.append(group)
                if replaced + 1 <= config.replace_flat * config.queries and self._has_zero_variance(group):
                    replaced += 1
                else:
                    batch.append(group)
            self._recent += (score for group in groups for score in group.scores)
            check_failures(self._recent, self._max_unscored, "recent episodes")
        return batch

    def take_finished(self) -> tuple[list[Group], dict[str, float]]:
        """The groups since the last call, and their metrics. Replaced ones count, lest these be biased."""
        groups, self._finished = self._finished, []
        if not groups:
            return [], {}
        return groups, summarize(groups) | {
            "episodes": sum(len(group.trajectories) for group in groups),
            "flat_groups": statistics.fmean(map(self._has_zero_variance, groups)),
            "dropped_groups": self.dropped,
        }

    def position(self) -> dict[str, Any]:
        """What a checkpoint needs so that each row is trained once: those in flight are rolled out again."""
        return {"next": self._next, "in_flight": sorted([*self._in_flight, *self._owed])}

    def _start(self, in_flight: int) -> None:
        while len(self._in_flight) < in_flight:
            if self._owed:
                index = self._owed.popleft()
            else:
                index, self._next = self._next, self._next + 1
            own = index % jax.process_count() == jax.process_index()
            self._in_flight[index] = asyncio.create_task(self._roll_out(index)) if own else None

    async def _finish(self, count: int) -> list[Group]:
        oldest = dict(itertools.islice(self._in_flight.items(), count))
        own = {index: task for index, task in oldest.items() if task}
        results = await hosts.merge(dict(zip(own, await asyncio.gather(*own.values()), strict=True)))
        for index in oldest:
            del self._in_flight[index]
        return [results[index] for index in oldest]

    def _has_zero_variance(self, group: Group) -> bool:
        rewards = [score.reward for score in group.scores if score.reward is not None]
        return not rewards or max(rewards) - min(rewards) <= self._min_spread + 1e-6 * max(map(abs, rewards))

    def _drop(self, group: Group, cause: str) -> None:
        self.dropped += 1
        unscored = all(score.reward is None for score in group.scores)
        self._finished += [group] if unscored else []
        declined = unscored and self._has_scored and not any(score.failed for score in group.scores)
        self._failures += _DECLINED_WEIGHT if declined else 1
        logging.log_first_n(logging.WARNING, "A group is replaced: %s", 5, cause)
        if self._failures >= (most := self._config.max_failures):
            raise RunError(f"{most} groups in a row failed (rollout.max_failures). The last: {cause}")


def staleness(groups: Sequence[Group], version: int) -> int:
    """How many versions lie between the oldest sampled token and the weights about to be trained."""
    episodes = (episode for group in groups for episode in group.trajectories)
    return version - min(
        (int(each.versions[each.mask].min(initial=version)) for each in episodes), default=version
    )


def _defect(group: Group) -> str:
    """Why nothing can be learnt from a group; empty if something can."""
    name, episodes = f"query {group.row.get('id', group.row.get('query'))}", group.trajectories
    if all(episode.status == "length" and not episode.mask.any() for episode in episodes):
        return f"the prompt of {name} leaves no room for a reply within agent.max_tokens"
    if not any(episode.score.reward is not None and episode.mask.any() for episode in episodes):
        return f"no episode of {name} was scored: {episodes[0].score.note}"
    return ""
