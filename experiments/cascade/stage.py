"""What a stage of the cascade is, and when it runs."""

import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from experiments.schema import Config
from experiments.services import Services
from stagent_jax.agent.trajectory import Row
from stagent_jax.data import read_queries
from stagent_jax.errors import InputError
from stagent_jax.files.digests import digest
from stagent_jax.training.stages import StageFolder, open_stage

type Figures = dict[str, Any]

_FILE_FIELDS = (
    *("model.path", "model.tokenizer", "data.queries", "data.eval_queries"),
    *("reward.function", "reward.rubric", "cascade.mix.negatives", "cascade.mix.general"),
)


@dataclasses.dataclass(frozen=True)
class Cascade:
    """What every stage is given."""

    config: Config
    services: Services
    folder: Path

    def queries(self, name: str) -> list[Row]:
        """The rows of a stage's file, which may be none."""
        path = self.folder / name
        return read_queries(path) if path.stat().st_size else []


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    work: Callable[[Cascade, Path], Awaitable[Figures]]
    """Fills the stage's folder, going on from whatever an interrupted attempt left there."""
    _: dataclasses.KW_ONLY
    reads: tuple[str, ...] = ()
    """Earlier stages' files. If one of these, or of `fields`, changes, the stage starts afresh."""
    fields: tuple[str, ...]
    extent: tuple[str, ...] = ()
    """The files and fields whose change makes the stage go on in place."""
    writes: tuple[str, ...]

    async def run(self, cascade: Cascade) -> None:
        """Does the work, unless it has been done on the same inputs."""
        inputs = {name: self._state(cascade, name) for name in (*self.reads, *self.fields)}
        extent = {name: self._state(cascade, name) for name in self.extent}
        folder, remark = open_stage(cascade.folder / self.name, inputs, extent)
        done = folder.figures is not None and all((folder.path / name).exists() for name in self.writes)
        print(f"== {self.name}{': done already' * done}{f' ({remark})' if remark else ''}", flush=True)
        if done:
            return
        folder.figures, started = None, time.monotonic()
        folder.write()
        cascade.services.take_figures()
        figures = await self.work(cascade, folder.path)
        calls = {name: value for name, value in cascade.services.take_figures().items() if value}
        folder.figures = figures | calls | {"seconds": time.monotonic() - started}
        folder.write()

    def _state(self, cascade: Cascade, name: str) -> Any:
        """A file's digest, or a field's value."""
        maker, is_file, _ = name.partition("/")
        if not is_file:
            return functools.reduce(dict.__getitem__, name.split("."), _values(cascade.config))
        earlier = StageFolder.read(cascade.folder / maker)
        if not (earlier and earlier.figures is not None and (cascade.folder / name).exists()):
            raise InputError(f"{self.name} needs {cascade.folder / name}. Run the stage {maker} first.")
        return digest(cascade.folder / name)


def _values(config: Config) -> dict[str, Any]:
    """The config with files' digests for their names, so that a file may move and an edit is noticed."""
    values = config.model_dump(mode="json")
    for field in _FILE_FIELDS:
        *groups, last = field.split(".")
        group = functools.reduce(dict.__getitem__, groups, values)
        file, _, function = group[last].rpartition(":") if last == "function" else (group[last], "", "")
        if file and (path := Path(file).expanduser()).exists():
            group[last] = digest(path) + function
    return values
