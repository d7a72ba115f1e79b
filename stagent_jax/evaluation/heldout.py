"""Scores the current weights on held-out queries."""

import asyncio
from collections.abc import Sequence

from pydantic import NonNegativeInt, PositiveInt

from stagent_jax import hosts
from stagent_jax.agent import Agent
from stagent_jax.agent.trajectory import Row
from stagent_jax.errors import RunError
from stagent_jax.evaluation.groups import Group, play_group, summarize
from stagent_jax.reward import Judge
from stagent_jax.settings import Settings


class EvalConfig(Settings):
    queries: NonNegativeInt = 256
    """The most held-out queries to evaluate on; 0 turns evaluation off."""
    samples: PositiveInt = 1
    """Sampled episodes for each query, beside the greedy one."""
    every: NonNegativeInt = 0
    """Steps between evaluations; 0 evaluates only before the first step and after the last."""


async def evaluate(
    agent: Agent, judge: Judge, rows: Sequence[Row], *, samples: int, temperature: float
) -> tuple[dict[str, float], list[Group], list[Group]]:
    """Returns the `eval/` figures, the sampled episodes and the greedy ones.

    The seeds are fixed, so two evaluations differ only by their weights. Hosts take turns at the rows.
    """
    kinds = (samples, temperature), (1, 0.0)

    async def play(index: int) -> tuple[int, list[Group]]:
        both = (play_group(agent, judge, rows[index], size, (index,), heat) for size, heat in kinds)
        return index, await asyncio.gather(*both)

    played = await hosts.merge(dict(await asyncio.gather(*map(play, hosts.own_part(range(len(rows)))))))
    groups = [group for index in range(len(rows)) for group in played[index]]
    if all(score.reward is None for group in groups for score in group.scores):
        raise RunError(f"No held-out episode was scored: {groups[0].scores[0].note}. Correct the reward.")
    sampled, greedy = groups[::2], groups[1::2]
    figures = {f"eval/{name}": value for name, value in summarize(sampled).items()}
    for name, value in summarize(greedy).items():
        if name in ("reward", "success", "vetoed"):
            figures[f"eval/greedy_{name}"] = value
    return figures, sampled, greedy
