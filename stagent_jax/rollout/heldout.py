"""Scores an agent on held-out queries, during training and after it."""

import collections
import math
import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from stagent_jax import hosts
from stagent_jax.agent import AnyAgent
from stagent_jax.concurrency import all_of
from stagent_jax.errors import RunError
from stagent_jax.reward.config import DIMENSIONS
from stagent_jax.rollout.failures import check_failures
from stagent_jax.rollout.groups import Group, observe, roll_out
from stagent_jax.rollout.intervals import Estimates, Observations, estimate_each
from stagent_jax.rollout.refusals import observe_refusals
from stagent_jax.settings import Settings
from stagent_jax.trajectory import DATASET, Row, Score

_COUNTS = dict.fromkeys(("sampled_tokens", "tool_calls", "tool_errors", "drafted_calls"))
_GREEDY = ("reward", "success", "vetoed", "unscored")
_GREEDY_NAME = re.compile(rf"(dataset/[^/]+/)?({'|'.join(_GREEDY)})")
_IN_EACH_PART = (*_GREEDY, "tool_error_rate", "right_refusals", "wrong_refusals")


class EvalConfig(Settings):
    queries: NonNegativeInt = 256
    """The most held-out queries to evaluate on; 0 turns evaluation off, and withholds no rows."""
    samples: PositiveInt = 1
    """Sampled episodes for each query, beside the greedy one."""
    every: NonNegativeInt = 0
    """Steps between evaluations; 0 evaluates only before the first step and after the last."""
    temperature: NonNegativeFloat | None = None
    """Of the sampled episodes; by default `rollout.temperature`."""
    pass_at: tuple[PositiveInt, ...] = ()
    """Each K gives `eval/pass@K`, the chance that any of K episodes passes. None may exceed `samples`."""

    @field_validator("pass_at", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, int) else given

    @model_validator(mode="after")
    def _check_pass_at(self) -> Self:
        if (most := max(self.pass_at, default=1)) > self.samples:
            raise ValueError(
                f"eval.pass_at has {most}, and eval.samples is {self.samples}. Raise eval.samples to {most}"
            )
        if most > 1 and self.temperature == 0:
            raise ValueError(
                f"eval.pass_at has {most}, and at eval.temperature 0 all samples are alike. Raise it"
            )
        return self

    @property
    def metrics(self) -> list[str]:
        """What evaluation can log after `eval/` and `dataset/NAME/`, but for a reward's own `reward/NAME`."""
        names = [*_GREEDY, *DIMENSIONS, "truncated", *_COUNTS, *(f"greedy_{name}" for name in _GREEDY)]
        return names + [f"pass@{k}" for k in self.pass_at]


def pass_at_k(samples: int, passed: int, k: int) -> float:
    """The unbiased estimate 1 − C(samples − passed, k) / C(samples, k) (arXiv 2107.03374)."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


class Attempts(NamedTuple):
    """One query's episodes."""

    sampled: Group
    greedy: Group


async def attempt(agent: AnyAgent, row: Row, index: int, *, samples: int, temperature: float) -> Attempts:
    """Rolls out one row. Seeds follow from `index` alone, so two evaluations differ only by weights."""
    kinds = (samples, temperature), (1, 0.0)
    return Attempts(*await all_of(roll_out(agent, row, size, (index,), each) for size, each in kinds))


async def score_held_out(
    agent: AnyAgent,
    rows: Sequence[Row],
    *,
    samples: int,
    temperature: float,
    pass_at: Sequence[int] = (),
    max_unscored: float = 1.0,
    needs_reward: bool = True,
) -> tuple[dict[str, float], list[Group], list[Group]]:
    """Returns the `eval/` metrics that training logs, the sampled episodes and the greedy ones.

    Hosts take turns at the rows, and get only outlines of each other's episodes.
    """

    async def one(index: int) -> tuple[int, Attempts]:
        return index, await attempt(agent, rows[index], index, samples=samples, temperature=temperature)

    own = dict(await all_of(map(one, hosts.own_part(range(len(rows))))))
    told = await hosts.merge(
        {index: (Attempts(*map(Group.outline, each)), _observe(each, pass_at)) for index, each in own.items()}
    )
    results = [own.get(index, told[index][0]) for index in range(len(rows))]
    scores = _scores(results)
    if any(score.failed for score in scores):  # Otherwise a run goes on, even if the reward declines all.
        if needs_reward:
            _check_scored(scores)
        check_failures(scores, max_unscored, "held-out episodes")
    metrics = estimate_each([told[index][1] for index in range(len(rows))], _COUNTS)
    means = {f"eval/{name}": metric.value for name, metric in metrics.items()}
    return means, [each.sampled for each in results], [each.greedy for each in results]


def estimate_all(results: Sequence[Attempts], pass_at: Sequence[int] = ()) -> Estimates:
    """Training's metrics with intervals, then refusals and tool errors, by family and difficulty too."""
    _check_scored(_scores(results))
    queries = [_observe(each, pass_at) | _observe_conduct(each.sampled) for each in results]
    metrics = {f"eval/{name}": metric for name, metric in estimate_each(queries, _COUNTS).items()}
    if not any(len(episode.tokens) for each in results for episode in each.sampled.trajectories):
        del metrics["eval/sampled_tokens"]  # An endpoint keeps its tokens to itself.

    rows = [each.sampled.row for each in results]
    labels: dict[str, list[Any]] = {
        "family": [str(row.get("family") or row.get("intent") or "") or None for row in rows],
        "difficulty": [
            each if isinstance(each := row.get("difficulty"), int | str) else None for row in rows
        ],
    }
    for kind, of_rows in labels.items():
        parts = collections.defaultdict[object, list[Observations]](list)
        for label, query in zip(of_rows, queries, strict=True):
            parts[label].append({name: query.get(name, ()) for name in _IN_EACH_PART})
        for label in sorted({label for label in of_rows if label is not None}, key=_order):
            for name, metric in estimate_each(parts[label], {}).items():
                metrics[f"eval/{kind}/{label}/{name}"] = metric
    return metrics


def means_of(attempts: Attempts) -> dict[str, float]:
    """One query's mean of each metric that is taken over episodes."""
    found = _observe(attempts, ()) | observe_refusals(attempts.sampled)
    return {f"eval/{name}": statistics.fmean(each) for name, each in found.items() if each}


def _order(label: object) -> tuple[bool, float, str]:
    """Numbers in their order, and then text."""
    return (False, label, "") if isinstance(label, int | float) else (True, 0, str(label))


def _observe(attempts: Attempts, pass_at: Sequence[int]) -> dict[str, list[float]]:
    found = ((_GREEDY_NAME.fullmatch(name), each) for name, each in observe(attempts.greedy).items())
    greedy = {name.expand(r"\1greedy_\2"): each for name, each in found if name}
    return observe(attempts.sampled) | greedy | _observe_passes(attempts.sampled, pass_at)


def _observe_passes(group: Group, pass_at: Sequence[int]) -> dict[str, list[float]]:
    """Episodes with no verdict and no reward are left out, and so is a query that has fewer than K others."""
    marks = (score.reward if score.success is None else score.success for score in group.scores)
    passed = [mark >= 1 - 1e-9 for mark in marks if mark is not None]  # 0.6 + 0.3 + 0.1 is under 1.
    prefixes = ["", f"dataset/{group.row[DATASET]}/"] if DATASET in group.row else [""]
    return {
        f"{prefix}pass@{k}": [pass_at_k(len(passed), sum(passed), k)]
        for prefix in prefixes
        for k in pass_at
        if k <= len(passed)
    }


def _observe_conduct(group: Group) -> dict[str, list[float]]:
    failed = [float(not use.ok) for trajectory in group.trajectories for use in trajectory.tool_uses]
    return {"tool_error_rate": failed} | observe_refusals(group)


def _scores(results: Sequence[Attempts]) -> list[Score]:
    return [score for attempts in results for group in attempts for score in group.scores]


def _check_scored(scores: Sequence[Score]) -> None:
    if all(score.reward is None for score in scores):
        raise RunError(
            f"No held-out episode was scored: {scores[0].note}. Correct the reward or the environment."
        )
