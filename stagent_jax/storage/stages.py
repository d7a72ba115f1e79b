"""Keeps the stages of a pipeline in one folder each, and knows which of them need to run."""

import dataclasses
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from stagent_jax.errors import InputError, check_format
from stagent_jax.files.writing import write_json
from stagent_jax.storage.workdir import FORMAT, differences, home, move, upload

_RECORD = "stage.json"


@dataclasses.dataclass
class StageFolder:
    """A stage's folder, and what its `stage.json` says."""

    path: Path
    inputs: dict[str, Any]
    """What the results follow from. With other inputs the stage starts afresh."""
    extent: dict[str, Any]
    """How far the work goes. With another extent the stage goes on in place."""
    metrics: dict[str, Any] | None = None
    """None until the stage has finished. It is stored under the key `figures`."""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The stage in the folder `path`, or None if there is none."""
        if not any(path.glob("[!.]*")):
            return None
        try:
            stored = json.loads((path / _RECORD).read_bytes())
            check_format(path, int(stored["format"]), FORMAT)
            return cls(path, dict(stored["inputs"]), dict(stored["extent"]), stored["figures"])
        except InputError:
            raise
        except (OSError, ValueError, TypeError, KeyError):
            raise InputError(f"{path} has no readable {_RECORD}. Move the folder away.") from None

    @property
    def written_at(self) -> float:
        return (self.path / _RECORD).stat().st_mtime

    def write(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        record = {"inputs": self.inputs, "extent": self.extent, "figures": self.metrics}
        upload(self.path)  # In a store too, the record follows the files that it vouches for.
        write_json(self.path / _RECORD, {"format": FORMAT, **record})
        upload(self.path)


def open_stage(
    path: Path,
    inputs: dict[str, Any],
    extent: dict[str, Any],
    upgrade: Callable[[StageFolder], StageFolder] = lambda stage: stage,
) -> tuple[StageFolder, str]:
    """Returns the stage for these inputs, with the extent that it last had, and a message on what moved.

    Results of other inputs move to `superseded/` beside it, and come back if those inputs ever do.
    `upgrade` puts a record of an earlier release into the terms of `inputs`.
    """
    stage, superseded, remark = StageFolder.read(path), path.parent / "superseded", ""
    if stage and (change := first_change((stage := upgrade(stage)).inputs, inputs)):
        stage, remark = None, f"{change} has changed; the former results are in {home(supersede(path))}"
    if not stage:
        for former in filter(None, map(StageFolder.read, sorted(superseded.glob(f"{path.name}-*")))):
            if not first_change((former := upgrade(former)).inputs, inputs):
                stage = dataclasses.replace(former, path=move(former.path, path))
                remark = f"{remark}, and those of {home(former.path)} are back" if remark else ""
                break

    return stage or StageFolder(path, inputs, extent), remark


def supersede(path: Path) -> Path:
    """Moves a stage's folder to `superseded/` beside it, and returns its new path."""
    (superseded := path.parent / "superseded").mkdir(exist_ok=True)
    names = (superseded / f"{path.name}-{number}" for number in itertools.count(1))
    return move(path, next(name for name in names if not name.exists()))


def first_change(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The name of a field that differs, or ""."""
    return next((field for field, _, _ in differences(old, new)), "")
