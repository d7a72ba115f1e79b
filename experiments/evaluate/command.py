"""Scores a checkpoint or an endpoint on held-out tasks and public benchmarks, or compares several.

python -m experiments.evaluate --config=demo [--config.model.path=WORKDIR] [--config.benchmarks=tasks,bfcl]
"""

import signal
import sys

from experiments.common import cli, process
from experiments.evaluate.config import EvaluateConfig
from stagent_jax.api import block
from stagent_jax.evaluation import evaluate
from stagent_jax.storage import workdir


def main() -> None:
    def run(config: EvaluateConfig) -> None:
        name = cli.workdir_name()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        try:
            block(evaluate(config, workdir.locate(name)))
        except (KeyboardInterrupt, SystemExit) as stop:
            print(f"Stopped. The same command with --workdir={name} resumes it.", file=sys.stderr)
            sys.exit(getattr(stop, "code", 128 + signal.SIGINT))

    process.set_up()
    own_flags = ["--workdir=DIR  By default a new folder in runs/. An evaluation that is there resumes."]
    cli.with_config(run, __doc__, own_flags, EvaluateConfig)
