"""The command line that `curate` and `curate.evolve` share."""

import sys
from collections.abc import Callable

from experiments.common import cli, process
from experiments.curate.config import CurateConfig
from stagent_jax.data.curation import DryRunEndedError


def run(command: Callable[[CurateConfig, str], None], introduction: str) -> None:
    def main(config: CurateConfig) -> None:
        name = cli.workdir_name()
        try:
            command(config, name)
        except DryRunEndedError:
            print(f"A dry run: no call was made. To go on, run it with --workdir={name} and without dry_run.")
        except KeyboardInterrupt:
            print(f"Interrupted. The same command with --workdir={name} resumes it.", file=sys.stderr)
            sys.exit(130)

    process.set_up()
    own_flags = [
        "--workdir=DIR  A folder; by default a new one in runs/. What is done there is not done again."
    ]
    cli.with_config(main, introduction, own_flags, schema=CurateConfig)
