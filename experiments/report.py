"""Writes the report.html of an SFT, GSPO or cascade workdir again, from what is stored there.

python -m experiments.report --workdir=DIR [--steps=40,41]
"""

from pathlib import Path

import jax
from absl import flags

from experiments.cascade import recipe
from experiments.common import cli
from stagent_jax import report
from stagent_jax.errors import InputError
from stagent_jax.storage import workdir
from stagent_jax.storage.logs import episodes_file
from tools_env.map_view import MAP_VIEW

_STEPS = flags.DEFINE_list("steps", None, "The steps whose episodes to show. By default, evenly spaced ones.")


def rebuild(name: str, steps: list[int]) -> None:
    folder = workdir.locate(name)
    if not (workdir.home(folder) / "config.json").exists():
        raise InputError(f"--workdir={name} has no config.json. Give the workdir of a run.")
    with workdir.claim(folder):
        command = workdir.read_config(folder).get("command")
        if command not in ("sft", "gspo", "cascade"):
            raise InputError(f"{name} holds no training run. The command that filled it writes its report.")
        stages = recipe.NAMES if command == "cascade" else ()
        _check_steps([folder / stage for stage in stages] or [folder], steps)
        report.Report(folder, stages, steps=set(steps), view=MAP_VIEW).write()
    print(f"The report is {workdir.home(folder / report.FILE)}.")


def _check_steps(runs: list[Path], steps: list[int]) -> None:
    for step in steps:
        if not any(episodes_file(run, kind, step).exists() for run in runs for kind in ("train", "eval")):
            raise InputError(f"--steps has {step}, of which no episode is stored. See trajectories/.")


def main() -> None:
    steps = _STEPS.value or []
    if not flags.FLAGS.workdir:
        raise InputError("Give --workdir=DIR, the workdir of a run.")
    if not all(step.isdecimal() for step in steps):
        raise InputError(f"--steps is {','.join(steps)}. Give whole numbers, as in --steps=40,41.")
    jax.config.update("jax_platforms", "cpu")  # Another run may be using the accelerator.
    rebuild(flags.FLAGS.workdir, list(map(int, steps)))


if __name__ == "__main__":
    flags.FLAGS["workdir"].help = "A run's folder or gs:// URL."
    cli.with_flags(main, __doc__, ["workdir", "steps"])
