"""What `curate` and `evolve` share: their inputs, their workdir and the dry run."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stagent_jax.data.curation.config import CurationConfig
from stagent_jax.data.curation.reading import Reader
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.errors import InputError
from stagent_jax.files.listing import list_files
from stagent_jax.storage import workdir as workdirs


class DryRunEndedError(Exception):
    """Ends a run with `dry_run` set, where it would first call an endpoint."""


def local_workdir(name: str | Path) -> Path:
    if "://" in str(name):
        raise InputError("--workdir is a URL, and curation maps its files. Give a local or mounted folder.")
    return Path(name).expanduser()


def announce(config: CurationConfig, calls: int, what: str) -> None:
    """Prints how many endpoint calls come next, and ends a dry run there."""
    if calls:
        print(f"Next: up to {calls:,} calls to {what}. Replies from an earlier run are reused.", flush=True)
        if config.dry_run:
            raise DryRunEndedError


def open_reader(config: CurationConfig, workdir: Path) -> Reader:
    """A reader of the input. It tries each file, so a wrong one is refused before anything is written."""
    if not config.input:
        raise InputError("The config needs input. Give your queries as --config.input=FILE.")
    names = [config.input] if isinstance(config.input, str) else config.input
    files = [file.absolute() for file in list_files(names, "input", outside=workdir)]
    found = Reader(files, config.column, config.max_bad_share, config.shard_rows, config.rules)
    firsts = [next(found.rows(number, []), None) for number in range(len(files))]
    if not any(firsts):
        raise InputError(f"None of the {len(files)} files of input has a record. Give files with queries.")
    return found


def tool_schemas(config: CurationConfig) -> list[dict[str, Any]]:
    async def ask() -> list[dict[str, Any]]:
        async with Toolbox(config.tools) as tools:
            return list(tools.schemas.values())

    return asyncio.run(ask())


@contextlib.contextmanager
def claim(workdir: Path, marker: str, outputs: Sequence[str], inputs: Sequence[Path]) -> Iterator[None]:
    """Locks the workdir. Existing `outputs` are replaced only if the file `marker` shows they are ours."""
    for name in outputs:
        if any(file.resolve().is_relative_to((workdir / name).resolve()) for file in inputs):
            raise InputError(
                f"The input is in {workdir / name}, which this run writes. Choose another --workdir."
            )
        if (workdir / name).exists() and not (workdir / marker).exists():
            raise InputError(f"{workdir / name} is not from this command. Choose another --workdir.")
    with workdirs.claim(workdir):
        (workdir / marker).touch()
        yield
