"""Starts a cascade from copies of another's first stages, which `--fork=WORKDIR/STAGE` names the last of."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from experiments.cascade.stage import Cascade, Stage
from stagent_jax.errors import InputError
from stagent_jax.files.digests import contents, digest_of
from stagent_jax.storage.stage_store import copy_stage
from stagent_jax.storage.stages import StageFolder, first_change, supersede

_ORIGIN = "parent.txt"
"""In a copy, the checksum of what was copied. So the user may edit either."""


@dataclasses.dataclass(frozen=True)
class Fork:
    parent: Path
    """The other cascade's workdir."""
    inherited: Sequence[Stage]
    later: Sequence[Stage]

    @classmethod
    def parse(cls, name: str, stages: Sequence[Stage]) -> Self:
        path, names = Path(name).expanduser(), [stage.name for stage in stages[:-1]]
        if path.name not in names:
            raise InputError(f"A cascade is forked after a stage: give --fork=WORKDIR/{'|'.join(names)}.")
        count = names.index(path.name) + 1
        return cls(path.parent.resolve(), stages[:count], stages[count:])

    @property
    def name(self) -> str:
        return str(self.parent / self.inherited[-1].name)

    def checksum(self, stage: Stage) -> str:
        """Changes when the parent runs the stage again, or its files are edited."""
        found = _finished(self.parent / stage.name)
        files = [contents(str(found.path / name)) for name in stage.writes]
        return digest_of([found.inputs, found.extent, found.metrics, files])

    def check(self, cascade: Cascade, *, resumes: bool) -> None:
        """Refuses a changed field that only the inherited stages read. To resume, it needs no parent."""
        if cascade.folder.resolve().is_relative_to(self.parent):
            raise InputError(
                f"--workdir lies in the cascade of --fork={self.name}. Choose another --workdir."
            )
        source = cascade.folder if resumes and not self.parent.exists() else self.parent
        read = tuple(f"{name}." for stage in self.later for name in (*stage.fields, *stage.extent))
        for stage in self.inherited:
            found = cascade.upgrade(_finished(source / stage.name))
            if stage.is_outdated(dataclasses.replace(cascade, folder=source)):
                raise InputError(f"{found.path} was made from files that have changed. Run it again first.")
            own = [name for name in (*stage.fields, *stage.extent) if not f"{name}.".startswith(read)]
            if cascade.config.eval.queries > found.inputs.get("eval.queries", cascade.config.eval.queries):
                own.append("eval.queries")  # The pool kept no more than that.
            if change := first_change(found.inputs | found.extent, cascade.values.of(own)):
                raise InputError(
                    f"{change} differs from that of {found.path}, which a fork does not run again. "
                    "Restore it, or fork an earlier stage."
                )

    def copy_to(self, folder: Path) -> None:
        """Copies the stages that are new, or that have changed in the parent."""
        for stage in self.inherited if self.parent.exists() else ():
            source, path, checksum = self.parent / stage.name, folder / stage.name, self.checksum(stage)
            if own := StageFolder.read(path):
                is_same = dataclasses.replace(own, path=source) == StageFolder.read(source)
                if is_same and (path / _ORIGIN).exists() and (path / _ORIGIN).read_text("utf-8") == checksum:
                    continue
                supersede(path)
            copy_stage(source, path)
            (path / _ORIGIN).write_text(checksum, "utf-8")


def _finished(path: Path) -> StageFolder:
    if not (stage := StageFolder.read(path)) or stage.metrics is None:
        raise InputError(f"--fork needs the finished stage {path}. Run that cascade first.")
    return stage
