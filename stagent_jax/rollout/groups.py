"""Rolls out a group of episodes, and summarizes groups."""

import collections
import statistics
from collections.abc import Sequence

from stagent_jax.agent import AnyAgent
from stagent_jax.concurrency import all_of
from stagent_jax.trajectory import DATASET, Group, Row, whole_row


async def roll_out(agent: AnyAgent, row: Row, size: int, seed: Sequence[int], temperature: float) -> Group:
    """Runs `size` episodes of a row at once."""
    episodes = (agent.run(row, seed=(*seed, member), temperature=temperature) for member in range(size))
    return Group(whole_row(row), await all_of(episodes))


def summarize(groups: Sequence[Group]) -> dict[str, float]:
    """Means over episodes. A metric that no episode has, such as `success` without checkers, is absent."""
    values = collections.defaultdict[str, list[float]](list)
    for group in groups:
        for name, each in observe(group).items():
            values[name] += each
    return {name: statistics.fmean(each) for name, each in values.items()}


def observe(group: Group) -> dict[str, list[float]]:
    """Each metric's value in the episodes that have it. Those of one of several datasets are given twice."""
    values = collections.defaultdict(list)
    for trajectory, score in zip(group.trajectories, group.scores, strict=True):
        metrics = {
            "reward": score.reward,
            "success": score.success,
            **score.parts,
            "unscored": score.reward is None,
            "truncated": trajectory.status in ("length", "turns"),
            "sampled_tokens": trajectory.mask.sum(),
            "tool_calls": len(trajectory.tool_uses),
            "tool_errors": sum(not use.ok for use in trajectory.tool_uses),
            "drafted_calls": trajectory.drafted_calls,
        }
        for name, value in metrics.items():
            if value is not None:
                values[name].append(float(value))
    own = {
        f"dataset/{group.row[DATASET]}/{name}": each for name, each in values.items() if DATASET in group.row
    }
    return dict(values) | own
