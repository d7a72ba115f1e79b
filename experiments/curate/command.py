"""What `curate` and `curate.evolve` share: their command line, their inputs and their workdir."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments.common import cli, process
from experiments.curate.config import CurateConfig
from stagent_jax.agent import Toolbox
from stagent_jax.data.curation.reading import Reader
from stagent_jax.data.curation.taxonomy import Taxonomy
from stagent_jax.errors import InputError
from stagent_jax.files.listing import list_files
from stagent_jax.storage import workdir as workdirs


class DryRunEndedError(Exception):
    """The next step would call an endpoint."""


def run(command: Callable[[CurateConfig, Path], None], introduction: str) -> None:
    def main(config: CurateConfig) -> None:
        if "://" in (name := cli.workdir_name()):
            raise InputError(
                "--workdir is a URL, and curation maps its files. Give a local or mounted folder."
            )
        try:
            command(config, Path(name).expanduser())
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


def announce(config: CurateConfig, calls: int, what: str) -> None:
    if calls:
        print(f"Next: up to {calls:,} calls to {what}. Replies from an earlier run are reused.", flush=True)
        if config.dry_run:
            raise DryRunEndedError


def reader(config: CurateConfig, workdir: Path) -> Reader:
    """It has read a row of each file, so a wrong file is refused before anything is written."""
    if not config.input:
        raise InputError("The config needs input. Give your queries as --config.input=FILE.")
    names = [config.input] if isinstance(config.input, str) else config.input
    files = [file.absolute() for file in list_files(names, "input", outside=workdir)]
    found = Reader(files, config.column, config.max_bad_share, config.shard_rows)
    firsts = [next(found.rows(number, []), None) for number in range(len(files))]
    if not any(firsts):
        raise InputError(f"None of the {len(files)} files of input has a record. Give files with queries.")
    return found


def taxonomy(file: str | Path) -> Taxonomy:
    try:
        return Taxonomy.read(file)
    except InputError as error:
        raise InputError(f"taxonomy: {error}") from None


def tool_schemas(config: CurateConfig) -> list[dict[str, Any]]:
    async def ask() -> list[dict[str, Any]]:
        async with Toolbox(config.tools) as tools:
            return list(tools.schemas.values())

    return asyncio.run(ask())


@contextlib.contextmanager
def claim(workdir: Path, own: str, outputs: Sequence[str], inputs: Sequence[Path]) -> Iterator[None]:
    """Keeps other runs out. `outputs` are replaced only where the hidden file `own` shows whose they are."""
    for name in outputs:
        if any(file.resolve().is_relative_to((workdir / name).resolve()) for file in inputs):
            raise InputError(
                f"The input is in {workdir / name}, which this run writes. Choose another --workdir."
            )
        if (workdir / name).exists() and not (workdir / own).exists():
            raise InputError(f"{workdir / name} is not from this command. Choose another --workdir.")
    with workdirs.claim(workdir):
        (workdir / own).touch()
        yield
