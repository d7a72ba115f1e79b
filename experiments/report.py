"""Writes the report.html of an SFT, GSPO or cascade workdir again, from what is stored there.

python -m experiments.report --workdir=DIR [--steps=40,41]
"""

import jax
from absl import flags

from experiments.common import cli
from experiments.schema import TRAVEL
from stagent_jax.errors import InputError
from stagent_jax.runs.report import rebuild_report

_STEPS = flags.DEFINE_list("steps", None, "The steps whose episodes to show. By default, evenly spaced ones.")


def rebuild(name: str, steps: list[int]) -> None:
    print(f"The report is {rebuild_report(name, steps, TRAVEL)}.")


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
