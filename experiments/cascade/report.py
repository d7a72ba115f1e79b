"""The cascade's results: its stored config, each stage's metrics, and the table that it prints."""

import collections
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.cascade.stage import Cascade, Metrics
from stagent_jax.errors import InputError
from stagent_jax.runs.services import ROLES
from stagent_jax.storage import workdir
from stagent_jax.storage.logs import read_episodes, read_metrics

_SHOWN = {
    "reward": "eval/reward",
    "greedy success": "eval/greedy_success",
    "hallucination rate": "eval/vetoed",
    "right refusals": "eval/right_refusals",
    "unscored": "eval/unscored",
    "greedy unscored": "eval/greedy_unscored",
}


def stored_fork(folder: Path) -> str:
    stored = workdir.read_config(folder, ["stages.json"])
    return str(stored.get("fork", "")) if stored.get("command") == "cascade" else ""


def write_config(cascade: Cascade, fork: str) -> None:
    stored = workdir.read_config(cascade.folder, ["stages.json"])
    if stored and stored.get("command") != "cascade":
        raise InputError(f"{cascade.folder} holds a run of another command. Choose another --workdir.")
    config = cascade.config.model_dump(mode="json")
    workdir.write_config(cascade.folder, {"command": "cascade", **config, "fork": fork})


def final_metrics(folder: Path) -> Metrics:
    """A training stage's last evaluation, in all and for each family or intent, and its endpoints' counts."""
    rows, metrics = read_metrics(folder), collections.Counter[str]()
    for row in rows:
        metrics.update({name: count for name, count in row.items() if name.partition("/")[0] in ROLES})
    if "eval/reward" not in rows[-1]:
        return dict(metrics)
    episodes, families = read_episodes(folder, "eval", rows[-1]["step"]), collections.defaultdict(list)
    for episode in episodes:
        if family := episode["row"].get("family") or episode["row"].get("intent"):
            families[str(family)].append(episode)
    by_family = {family: _means(own) for family, own in families.items()}
    return rows[-1] | _means(episodes) | dict(metrics) | {"families": by_family}


def table(trained: dict[str, Metrics]) -> str:
    stages = {name: metrics for name, metrics in trained.items() if "families" in metrics}
    if not stages:
        return ""

    def line(label: str, values: Sequence[float | None]) -> str:
        return f"  {label:26}" + "".join(f"{'-':>10}" if each is None else f"{each:10.3f}" for each in values)

    lines = ["", f"{'On held-out queries':28}" + "".join(f"{name:>10}" for name in stages)]
    lines += [line(label, [each.get(name) for each in stages.values()]) for label, name in _SHOWN.items()]
    if families := dict.fromkeys(family for each in stages.values() for family in each["families"]):
        lines.append("Reward by family")
    for family in families:
        rewards = [each["families"].get(family, {}).get("eval/reward") for each in stages.values()]
        lines.append(line(json.dumps(family, ensure_ascii=False)[1:-1], rewards))
        if any(
            unscored := [each["families"].get(family, {}).get("eval/unscored") for each in stages.values()]
        ):
            lines.append(line("  unscored", unscored))
    return "\n".join([*lines, "", "The workdir's report.html and stages.json have these metrics and more."])


def _means(episodes: Sequence[dict[str, Any]]) -> Metrics:
    """Reward, unscored and veto rates, and right refusals: successes on queries that cannot be done."""
    values = {
        "eval/reward": [each["reward"] for each in episodes],
        "eval/unscored": [each["reward"] is None for each in episodes],
        "eval/vetoed": [each["parts"].get("vetoed") for each in episodes],
        "eval/right_refusals": [each["success"] for each in episodes if each["row"].get("difficulty") == -1],
    }
    known = {name: [value for value in each if value is not None] for name, each in values.items()}
    return {name: statistics.fmean(each) for name, each in known.items() if each}
