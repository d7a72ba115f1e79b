"""A folder of finished stages that several pipelines share, so that each is made only once."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import filelock

from stagent_jax.errors import InputError, describe
from stagent_jax.files.digests import digest_of
from stagent_jax.storage.stages import StageFolder, supersede


@contextlib.asynccontextmanager
async def shared(
    store: str, found: StageFolder, extent: dict[str, Any], *, adaptable: bool
) -> AsyncIterator[StageFolder]:
    """Yields the stage, copied from the store if that has it, and stores what the block finishes.

    Other pipelines that need the same stage wait for the block.

    Args:
        found: What the pipeline has of its own for these inputs.
        adaptable: Whether a stage of another extent may be taken, to go on from in place.
    """
    family = _folder(store) / f"{found.path.name}-{digest_of([found.inputs, None if adaptable else extent])}"
    entry = family / digest_of(extent)
    family.mkdir(exist_ok=True)
    async with filelock.AsyncFileLock(family / ".lock", run_in_executor=False):
        relatives = [] if found.path.exists() else sorted(family.glob("[!.]*"))
        if found.metrics is None and (source := entry if entry.exists() else next(iter(relatives), None)):
            if any(found.path.glob("checkpoints/*")):  # Some may be kept for good.
                supersede(found.path)
            copy_stage(source, found.path)
            found = StageFolder.read(found.path) or found
        yield found
        if not entry.exists():
            copy_stage(found.path, entry)


def _folder(store: str) -> Path:
    try:
        (folder := Path(store).expanduser()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cascade.store is no folder to write in ({describe(error)}). Give one.") from error
    return folder


def copy_stage(source: Path, target: Path) -> None:
    """Copies a folder atomically."""

    def link_or_copy(old: str, new: str) -> None:
        """Hard-links the large files, which are only ever replaced whole, and copies the rest."""
        path = Path(old).relative_to(source)
        if path.suffix == ".safetensors" or path.parts[0] in ("checkpoints", "trajectories"):
            with contextlib.suppress(OSError):  # Another file system, or one without links.
                os.link(old, new)
                return
        shutil.copy2(old, new)

    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    if target.exists():
        shutil.rmtree(target.rename(partial))
    shutil.copytree(
        source, partial, copy_function=link_or_copy, ignore=shutil.ignore_patterns(".lock", "wandb*")
    )
    partial.rename(target)
