"""Writes a stored run's report again."""

import os
import typing
from collections.abc import Collection
from typing import Any

from stagent_jax import report
from stagent_jax.config import load_domain
from stagent_jax.config.cascade import StageName
from stagent_jax.errors import InputError
from stagent_jax.runs.load import is_of_domain
from stagent_jax.storage import workdir
from stagent_jax.storage.logs import episodes_file


def rebuild_report(name: str, steps: Collection[int] = (), domain: Any = "") -> os.PathLike[str]:
    """Writes the report.html of an SFT, RL or cascade workdir from what is stored, and returns its path.

    Args:
        name: A folder or a `gs://` URL.
        steps: The steps whose episodes to show. By default, evenly spaced ones.
        domain: Its episode view is shown if the run is of this domain. No other domain is imported.
    """
    folder = workdir.locate(name)
    if not (workdir.home(folder) / "config.json").exists():
        raise InputError(f"--workdir={name} has no config.json. Give the workdir of a run.")
    with workdir.claim(folder):
        stored = workdir.read_config(folder)
        if stored.get("command") not in ("sft", "gspo", "cascade"):
            raise InputError(f"{name} holds no training run. The command that filled it writes its report.")
        stages = typing.get_args(StageName.__value__) if stored["command"] == "cascade" else ()
        runs = [folder / stage for stage in stages] or [folder]
        for step in steps:
            if not any(episodes_file(run, kind, step).exists() for run in runs for kind in ("train", "eval")):
                raise InputError(f"--steps has {step}, of which no episode is stored. See trajectories/.")
        view = load_domain(domain).episode_view if is_of_domain(stored, domain) else None
        report.Report(folder, stages, steps=set(steps), view=view).write()
    return workdir.home(folder / report.FILE)
