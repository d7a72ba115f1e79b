"""The cascade's results: `config.json`, `stages.json`, and the table that it prints."""

import collections
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.cascade.stage import Cascade, Figures
from stagent_jax.errors import InputError
from stagent_jax.files.writing import write_json
from stagent_jax.training import workdir
from stagent_jax.training.logs import read_episodes, read_evaluations
from stagent_jax.training.stages import StageFolder

_TRAINED = ("seed_sft", "sft", "rl")
_SHOWN = {
    "reward": "eval/reward",
    "greedy success": "eval/greedy_success",
    "hallucination rate": "eval/vetoed",
    "right refusals": "eval/right_refusals",
}


def write_config(cascade: Cascade) -> None:
    stored = workdir.read_config(cascade.folder)
    if stored and stored.get("command") != "cascade":
        raise InputError(f"{cascade.folder} holds a run of another command. Choose another --workdir.")
    workdir.write_config(cascade.folder, {"command": "cascade", **cascade.config.model_dump(mode="json")})


def final_figures(folder: Path) -> Figures:
    """A training stage's last evaluation, and its main figures for each task family or intent."""
    if not (evaluations := read_evaluations(folder)):
        return {}
    episodes, families = read_episodes(folder, "eval", evaluations[-1]["step"]), collections.defaultdict(list)
    for episode in episodes:
        if family := episode["row"].get("family") or episode["row"].get("intent"):
            families[str(family)].append(episode)
    by_family = {family: _means(own) for family, own in families.items()}
    return evaluations[-1] | _means(episodes) | {"families": by_family}


def write_stages(cascade: Cascade) -> None:
    write_json(cascade.folder / "stages.json", _finished(cascade))


def table(cascade: Cascade) -> str:
    stages = {name: figures for name, figures in _finished(cascade).items() if "families" in figures}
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
    return "\n".join([*lines, "", f"{cascade.folder / 'stages.json'} has these figures and more."])


def _finished(cascade: Cascade) -> dict[str, Figures]:
    stages = filter(None, (StageFolder.read(cascade.folder / name) for name in _TRAINED))
    return {stage.path.name: stage.figures for stage in stages if stage.figures is not None}


def _means(episodes: Sequence[dict[str, Any]]) -> Figures:
    """A right refusal is a success on a query that cannot be done, so it needs a checker."""
    values = {
        "eval/reward": [each["reward"] for each in episodes],
        "eval/vetoed": [each["parts"].get("vetoed") for each in episodes],
        "eval/right_refusals": [each["success"] for each in episodes if each["row"].get("difficulty") == -1],
    }
    known = {name: [value for value in each if value is not None] for name, each in values.items()}
    return {name: statistics.fmean(each) for name, each in known.items() if each}
