"""A group: several episodes of one query, each with its judgement."""

import asyncio
import collections
import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self

from stagent_jax import meter
from stagent_jax.envs.users import Seed
from stagent_jax.reward import Judge, Score
from stagent_jax.trajectory import Row, ToolUse, Trajectory


class Player(Protocol):
    """An `Agent` or an `EndpointAgent`."""

    async def run(self, row: Row, *, seed: Seed, temperature: float) -> Trajectory: ...


@dataclasses.dataclass(frozen=True)
class Group:
    row: Row
    trajectories: Sequence[Trajectory]
    scores: Sequence[Score]

    @property
    def rewards(self) -> list[float]:
        """NaN for an unscored episode."""
        return [math.nan if score.reward is None else score.reward for score in self.scores]

    def records(self) -> Iterator[dict[str, Any]]:
        """Each episode as plain data, as a workdir stores it."""
        for trajectory, score in zip(self.trajectories, self.scores, strict=True):
            uses = [vars(use) for use in trajectory.tool_uses]
            stored = {name: value for name, value in vars(trajectory).items() if name != "routes"}
            yield {"row": self.row, **vars(score), **stored, "tool_uses": uses}

    @classmethod
    def of_records(cls, records: Sequence[dict[str, Any]]) -> Self:
        """The inverse of `records`."""

        def rebuild[T: (Trajectory, Score)](kind: type[T], record: dict[str, Any]) -> T:
            return kind(**{name: record[name] for name in kind.__dataclass_fields__.keys() & record.keys()})

        trajectories = [
            rebuild(Trajectory, record | {"tool_uses": [ToolUse(**use) for use in record["tool_uses"]]})
            for record in records
        ]
        return cls(records[0]["row"], trajectories, [rebuild(Score, record) for record in records])


async def play_group(
    agent: Player, judge: Judge, row: Row, size: int, seed: Sequence[int], temperature: float
) -> Group:
    """Plays `size` episodes at once, and judges each as soon as it ends."""

    async def play(member: int) -> tuple[Trajectory, Score]:
        trajectory = await agent.run(row, seed=(*seed, member), temperature=temperature)
        with meter.span("judging"):
            return trajectory, await judge(row, trajectory)

    try:
        async with asyncio.TaskGroup() as tasks:
            members = [tasks.create_task(play(member)) for member in range(size)]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    trajectories, scores = zip(*(member.result() for member in members), strict=True)
    return Group(row, trajectories, scores)


def summarize(groups: Sequence[Group]) -> dict[str, float]:
    """Means over episodes. A figure that no episode has, such as `success` without checkers, is absent."""
    values = collections.defaultdict[str, list[float]](list)
    for group in groups:
        for name, each in observe(group).items():
            values[name] += each
    return {name: statistics.fmean(each) for name, each in values.items()}


def observe(group: Group) -> dict[str, list[float]]:
    """Each figure's value in the episodes that have it."""
    values = collections.defaultdict(list)
    for trajectory, score in zip(group.trajectories, group.scores, strict=True):
        figures = {
            "reward": score.reward,
            "success": score.success,
            **score.parts,
            "unscored": score.reward is None,
            "truncated": trajectory.status in ("length", "turns"),
            "sampled_tokens": sum(trajectory.mask),
            "tool_calls": len(trajectory.tool_uses),
            "tool_errors": sum(not use.ok for use in trajectory.tool_uses),
            "drafted_calls": trajectory.drafted_calls,
        }
        for name, value in figures.items():
            if value is not None:
                values[name].append(float(value))
    return dict(values)
