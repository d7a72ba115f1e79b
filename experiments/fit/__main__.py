"""Compiles a config's GSPO run for a TPU slice, on a CPU machine, and prints the memory that each chip needs.

python -m experiments.fit --config=qwen3_30b_a3b --topology=v5p:4x4x4 [--slices=N] [--config.FIELD=VALUE ...]

It exits with 1 if the run does not fit, and says what to change. docs/tpu.md explains each line.
"""

import signal

import jax
from absl import flags

from experiments.common import cli
from experiments.fit import report, topology
from experiments.fit.budget import measure
from experiments.fit.plan import make_plan
from stagent_jax.config import Config
from stagent_jax.errors import InputError

_TOPOLOGY = flags.DEFINE_string("topology", "", "The chip and the slice's shape, such as v6e:8x8.")
_SLICES = flags.DEFINE_integer("slices", 1, "How many such slices. mesh.data must be a multiple of it.")


def main(config: Config) -> None:
    plan = make_plan(config, topology.devices(_TOPOLOGY.value, _SLICES.value))
    print(report.heading(plan, _TOPOLOGY.value, _SLICES.value), flush=True)
    budget = measure(plan)
    print(report.tables(budget), flush=True)
    if not budget.fits:
        raise InputError(report.shortfall(budget, config))
    print(report.verdict(budget))


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")  # Leaves alone any accelerator that is attached.
    jax.config.update("jax_enable_compilation_cache", False)  # Only an attached TPU can load an entry.
    own_flags = [
        f"--topology=SLICE  {flags.FLAGS['topology'].help}",
        f"--slices=N  {flags.FLAGS['slices'].help}",
    ]
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the compiler.
    cli.with_config(main, __doc__, own_flags)
