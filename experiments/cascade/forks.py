"""Starts a cascade from copies of another's first stages, which `--fork=WORKDIR/STAGE` names the last of."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from experiments.cascade.stage import Cascade, Stage
from stagent_jax.config.cascade import StageName
from stagent_jax.errors import InputError
from stagent_jax.files.digests import digest_of
from stagent_jax.storage.stage_store import copy_stage
from stagent_jax.storage.stages import StageFolder, first_change, supersede

_NAMES: tuple[str, ...] = get_args(StageName.__value__)


def inherited(fork: str) -> tuple[str, ...]:
    """The names of the stages that a fork takes from its parent."""
    if not fork:
        return ()
    if (last := Path(fork).name) not in _NAMES[:-1]:
        raise InputError(f"A cascade is forked after a stage: give --fork=WORKDIR/{'|'.join(_NAMES[:-1])}.")
    return _NAMES[: _NAMES.index(last) + 1]


def parents(fork: str) -> list[StageFolder]:
    """Those stages, in the parent's workdir."""
    found = []
    for name in inherited(fork):
        stage = StageFolder.read(path := Path(fork).expanduser().with_name(name))
        if not stage or stage.metrics is None:
            raise InputError(f"--fork needs the finished stage {path}. Run that cascade first.")
        found.append(stage)
    return found


def checksum(fork: str) -> str:
    """Changes when the parent runs any of those stages again."""
    return digest_of([(each.inputs, each.extent, each.metrics) for each in parents(fork)])


def adopt(cascade: Cascade, fork: str, stages: Sequence[Stage]) -> None:
    """Copies the parent's stages. Refuses a changed field that no later stage reads."""
    if cascade.folder.resolve().is_relative_to(Path(fork).expanduser().resolve().parent):
        raise InputError(f"--workdir lies in the cascade of --fork={fork}. Choose another --workdir.")
    found = parents(fork)
    later = tuple(f"{name}." for stage in stages[len(found) :] for name in (*stage.fields, *stage.extent))
    for stage, parent in zip(stages, found, strict=False):
        fixed = cascade.values.of(n for n in (*stage.fields, *stage.extent) if not f"{n}.".startswith(later))
        record = cascade.upgrade(parent)
        if change := first_change(record.inputs | record.extent, fixed):
            raise InputError(
                f"{change} differs from that of {parent.path}, which a fork does not run again. "
                "Restore it, or fork an earlier stage."
            )
    for parent in found:
        own = StageFolder.read(path := cascade.folder / parent.path.name)
        if own != StageFolder(path, parent.inputs, parent.extent, parent.metrics):
            if own:
                supersede(path)
            copy_stage(parent.path, path)
