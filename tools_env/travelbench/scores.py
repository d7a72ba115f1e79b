"""The benchmark's metrics, from the judged episodes of its rounds."""

import collections
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from stagent_jax.rollout.groups import Group, observe
from stagent_jax.rollout.intervals import Estimates, Observations, estimate, estimate_each, mean_of
from stagent_jax.trajectory import Row, ToolUse
from tools_env.travelbench.prompts import DIMENSIONS

type IsRecorded = Callable[[Row, ToolUse], bool]

_RATINGS = (*DIMENSIONS, "meta_rating")
_TOPS = {"score": 100.0, "tool_calls": None} | dict.fromkeys(_RATINGS, 5.0)
_CAUSES = ("missing_tool", "missing_info", "no_actionable")
_OVERALL = ("single_turn", "multi_turn", "unsolvable")


def estimate_all(rounds: Mapping[str, Sequence[Group]], is_recorded: IsRecorded | None = None) -> Estimates:
    """The metrics, from the groups of each round that was run. `is_recorded` tells the sandbox's hits."""
    found: dict[str, list[Observations]] = collections.defaultdict(list)
    for name, groups in rounds.items():
        for group in groups:
            seen = observe(group)
            scores = {"score": seen.get("reward", []), "unscored": seen["unscored"]}
            if name == "solvable":
                refused = {"false_refusals": [each / 100 for each in scores["score"]]}
                found["unsolvable"].append(refused | {"false_refusals_unscored": seen["unscored"]})
                continue
            found[name].append(scores)
            if name != "unsolvable":
                found[name].append(_conduct(group, seen, is_recorded))
            for part in _parts(name, group.row):
                found[f"{name}/{part}"].append(scores)

    own = {
        f"{scope}/{name}": metric
        for scope, queries in found.items()
        for name, metric in estimate_each(queries, _TOPS).items()
    }
    every = chain(*rounds.values())
    own["cut"] = estimate([float(each.status == "length") for each in group.trajectories] for group in every)
    if all(f"{part}/score" in own for part in _OVERALL):
        names = "score", "unscored"
        own = {name: mean_of([own[f"{part}/{name}"] for part in _OVERALL]) for name in names} | own
    return {f"travelbench/{name}": metric for name, metric in own.items()}


def _conduct(group: Group, seen: Observations, is_recorded: IsRecorded | None) -> Observations:
    judged = [each for each, mark in zip(group.trajectories, group.scores, strict=True) if mark.parts]
    uses = [use for episode in judged for use in episode.tool_uses]
    return {name: seen.get(name, ()) for name in (*_RATINGS, "truncated", "tool_calls")} | {
        "tool_error_rate": [float(not use.ok) for use in uses],
        "sandbox_hit_rate": [float(is_recorded(group.row, use)) for use in uses if is_recorded and use.ok],
    }


def _parts(name: str, row: Row) -> list[str]:
    if name == "unsolvable":
        return [f"cause/{cause}" for cause in _CAUSES if row.get(cause) is True]
    return [f"intent/{str(row['primary_intent']).partition('.')[0]}"] if row.get("primary_intent") else []
