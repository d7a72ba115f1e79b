"""What a stage of the cascade is, and when it runs."""

import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from absl import logging

from experiments.common import task_world
from stagent_jax import hosts
from stagent_jax.config import Config
from stagent_jax.data import read_queries
from stagent_jax.errors import InputError, RunError, describe
from stagent_jax.files.digests import digest
from stagent_jax.runs import datasets
from stagent_jax.runs.services import Services, of_all_hosts
from stagent_jax.storage.multihost import fetched
from stagent_jax.storage.stage_store import shared
from stagent_jax.storage.stages import StageFolder, first_change, open_stage
from stagent_jax.trajectory import Row

type Figures = dict[str, Any]

_FILE_FIELDS = (
    *("model.path", "model.tokenizer", "data.queries", "data.eval_queries"),
    *("reward.rubric", "cascade.mix.negatives", "cascade.mix.general"),
)
FUNCTION_FIELDS = ("reward.function", "loss.kind")


@dataclasses.dataclass(frozen=True)
class Cascade:
    """What every stage is given."""

    config: Config
    services: Services
    folder: Path

    def queries(self, name: str) -> list[Row]:
        """The rows of a stage's file, which may be none. A user may have edited it."""
        path = self.folder / name
        rows = read_queries(path) if path.stat().st_size else []
        datasets.check_tools(rows, self.services.tools, "data.queries")
        return rows

    def check_failures(self, records: Sequence[dict[str, Any]]) -> int:
        """How many queries had an episode that was not scored. Too many leave the stage unfinished."""
        causes = [record["failed"] for record in records if "failed" in record]
        if causes:
            message = f"{len(causes)} of {len(records)} queries could not be scored. One cause: {causes[-1]}"
            if len(causes) > self.config.cascade.max_unscored * len(records):
                raise RunError(f"{message}\nRun again to retry them, or raise cascade.max_unscored.")
            logging.warning("%s", message)
        return len(causes)

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        return by_contents(self.config)


def by_contents(config: Config) -> dict[str, Any]:
    """The config with files' digests for their names, so that a file may move and an edit is noticed."""
    values = config.model_dump(mode="json")
    for field in (*_FILE_FIELDS, *FUNCTION_FIELDS):
        *groups, last = field.split(".")
        group = functools.reduce(dict.__getitem__, groups, values)
        file, _, function = group[last].rpartition(":") if field in FUNCTION_FIELDS else (group[last], "", "")
        if file and (path := Path(file).expanduser()).exists():
            group[last] = digest(path) + function
    try:
        return values | {"the map": "" if config.data.queries else task_world.identity(config)}
    except (TypeError, AttributeError) as error:  # A sweep asks before any server has checked its kwargs.
        raise InputError(f"tools.servers has wrong kwargs ({describe(error)}). Correct them.") from None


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
    on_devices: bool = False
    """Whether every host takes part. If not, host 0 works alone, and a teacher is paid once."""

    async def run(self, cascade: Cascade) -> None:
        """Does the work, unless it has been done on the same inputs. Host 0 decides, and keeps the record."""
        if not hosts.is_first():
            if await self._others_join(due=False):
                await self._work(cascade)
            return
        inputs = {name: self._state(cascade, name) for name in (*self.reads, *self.fields)}
        extent = {name: self._state(cascade, name) for name in self.extent}
        found, remark = open_stage(cascade.folder / self.name, inputs, extent)
        if not (store := cascade.config.cascade.store):
            await self._finish(cascade, found, inputs, extent, remark)
            return
        adaptable = "eval" in self.extent and "steps" not in self.extent  # It is only evaluated again.
        async with shared(store, found, extent, adaptable=adaptable) as best:
            await self._finish(cascade, best, inputs, extent, remark if best is found else f"from {store}")

    async def _finish(
        self,
        cascade: Cascade,
        found: StageFolder,
        inputs: dict[str, Any],
        extent: dict[str, Any],
        remark: str,
    ) -> None:
        if change := first_change(found.extent, extent):
            remark = remark or f"{change} has changed"
        done = (
            not change and found.metrics is not None and all((found.path / n).exists() for n in self.writes)
        )
        print(f"== {self.name}{': done already' * done}{f' ({remark})' if remark else ''}", flush=True)
        folder, started = StageFolder(found.path, inputs, extent), time.monotonic()
        if not done:
            folder.write()
        await self._others_join(due=not done)
        if done:
            return
        try:
            figures = await self._work(cascade)
        except InputError:
            found.write()  # A change that is refused leaves a finished stage finished.
            raise
        folder.metrics = figures | {"seconds": time.monotonic() - started}
        folder.write()

    def is_outdated(self, cascade: Cascade) -> bool:
        """Whether its results come from earlier stages' files that have changed since."""
        found = StageFolder.read(cascade.folder / self.name)
        paths = {name: cascade.folder / name for name in self.reads if (cascade.folder / name).exists()}
        return bool(found and first_change(found.inputs, {name: digest(p) for name, p in paths.items()}))

    async def _others_join(self, *, due: bool) -> bool:
        return self.on_devices and any(await hosts.share(due))

    async def _work(self, cascade: Cascade) -> Figures:
        cascade.services.take_metrics()
        async with fetched(cascade.folder / name for name in (*self.reads, *self.extent) if "/" in name):
            figures = await self.work(cascade, cascade.folder / self.name)
        spent = cascade.services.take_endpoint_figures()
        for name, count in (await of_all_hosts(spent) if self.on_devices else spent).items():
            figures[name] = figures.get(name, 0) + count
        return figures

    def _state(self, cascade: Cascade, name: str) -> Any:
        """A file's digest, or a field's value."""
        maker, is_file, _ = name.partition("/")
        if not is_file:
            return functools.reduce(dict.__getitem__, name.split("."), cascade.values)
        earlier = StageFolder.read(cascade.folder / maker)
        if not (earlier and earlier.metrics is not None and (cascade.folder / name).exists()):
            raise InputError(f"{self.name} needs {cascade.folder / name}. Run the stage {maker} first.")
        return digest(cascade.folder / name)
