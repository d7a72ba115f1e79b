"""Scores an agent on held-out queries, during training and after it."""

import asyncio
import collections
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import NonNegativeInt, PositiveInt

from stagent_jax import hosts
from stagent_jax.errors import RunError
from stagent_jax.reward import Judge
from stagent_jax.rollout.groups import Group, Player, observe, play_group
from stagent_jax.rollout.intervals import Figures, Observations, estimate_each
from stagent_jax.rollout.refusals import observe_refusals
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Row

_COUNTS = dict.fromkeys(("sampled_tokens", "tool_calls", "tool_errors", "drafted_calls"))
_GREEDY = ("reward", "success", "vetoed")
_IN_EACH_PART = ("reward", "success", "vetoed", "tool_error_rate", "right_refusals", "wrong_refusals")


class EvalConfig(Settings):
    queries: NonNegativeInt = 256
    """The most held-out queries to evaluate on; 0 turns evaluation off."""
    samples: PositiveInt = 1
    """Sampled episodes for each query, beside the greedy one."""
    every: NonNegativeInt = 0
    """Steps between evaluations; 0 evaluates only before the first step and after the last."""


class Attempts(NamedTuple):
    """One query's episodes."""

    sampled: Group
    greedy: Group


async def attempt(
    agent: Player, judge: Judge, row: Row, index: int, *, samples: int, temperature: float
) -> Attempts:
    """The seeds follow from the row's `index` alone, so two evaluations differ only by their weights."""
    kinds = (samples, temperature), (1, 0.0)
    both = (play_group(agent, judge, row, size, (index,), heat) for size, heat in kinds)
    return Attempts(*await asyncio.gather(*both))


async def evaluate(
    agent: Player, judge: Judge, rows: Sequence[Row], *, samples: int, temperature: float
) -> tuple[dict[str, float], list[Group], list[Group]]:
    """Returns the `eval/` figures that training logs, the sampled episodes and the greedy ones.

    Hosts take turns at the rows.
    """

    async def play(index: int) -> tuple[int, Attempts]:
        return index, await attempt(
            agent, judge, rows[index], index, samples=samples, temperature=temperature
        )

    by_index = await hosts.merge(dict(await asyncio.gather(*map(play, hosts.own_part(range(len(rows)))))))
    played = [by_index[index] for index in range(len(rows))]
    _check_scored(played)
    figures = estimate_each([_observe(each) for each in played], _COUNTS)
    means = {f"eval/{name}": figure.value for name, figure in figures.items()}
    return means, [each.sampled for each in played], [each.greedy for each in played]


def full_figures(played: Sequence[Attempts]) -> Figures:
    """Training's figures with intervals, then refusals and tool errors, by family and difficulty too."""
    _check_scored(played)
    queries = [_observe(each) | _observe_conduct(each.sampled) for each in played]
    figures = {f"eval/{name}": figure for name, figure in estimate_each(queries, _COUNTS).items()}
    if not any(episode.tokens for each in played for episode in each.sampled.trajectories):
        del figures["eval/sampled_tokens"]  # An endpoint keeps its tokens to itself.

    rows = [each.sampled.row for each in played]
    labels = {
        "family": [str(row.get("family") or row.get("intent") or "") or None for row in rows],
        "difficulty": [row.get("difficulty") for row in rows],
    }
    for kind, of_rows in labels.items():
        parts = collections.defaultdict[object, list[Observations]](list)
        for label, query in zip(of_rows, queries, strict=True):
            parts[label].append({name: query.get(name, ()) for name in _IN_EACH_PART})
        for label in sorted({label for label in of_rows if label is not None}):
            for name, figure in estimate_each(parts[label], {}).items():
                figures[f"eval/{kind}/{label}/{name}"] = figure
    return figures


def _observe(attempts: Attempts) -> dict[str, list[float]]:
    greedy = {f"greedy_{name}": each for name, each in observe(attempts.greedy).items() if name in _GREEDY}
    return observe(attempts.sampled) | greedy


def _observe_conduct(group: Group) -> dict[str, list[float]]:
    failed = [float(not use.ok) for trajectory in group.trajectories for use in trajectory.tool_uses]
    return {"tool_error_rate": failed} | observe_refusals(group)


def _check_scored(played: Sequence[Attempts]) -> None:
    scores = [score for attempts in played for group in attempts for score in group.scores]
    if all(score.reward is None for score in scores):
        raise RunError(f"No held-out episode was scored: {scores[0].note}. Correct the reward.")
