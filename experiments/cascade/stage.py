"""What a stage of the cascade is, and when it runs."""

import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import logging

from experiments.cascade.values import Values
from stagent_jax import hosts
from stagent_jax.config import Config
from stagent_jax.data import read_queries
from stagent_jax.errors import InputError, RunError
from stagent_jax.files.digests import digest
from stagent_jax.runs.services import Services, of_all_hosts
from stagent_jax.storage.multihost import fetched
from stagent_jax.storage.stage_store import shared
from stagent_jax.storage.stages import StageFolder, first_change, open_stage
from stagent_jax.trajectory import Row

type Metrics = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Cascade:
    """What every stage is given."""

    services: Services
    folder: Path
    common_fields: tuple[str, ...]
    """The fields that every stage depends on."""

    @property
    def config(self) -> Config:
        return self.services.config

    def services_for(self, config: Config) -> Services:
        """The same tools and endpoints, under a stage's own config."""
        return dataclasses.replace(self.services, config=config)

    def queries(self, name: str) -> list[Row]:
        """The rows of a stage's file, which may be empty, and which a user may have edited."""
        path = self.folder / name
        rows = read_queries(path, self.services.domain.fields) if path.stat().st_size else []
        self.services.tools.check_rows(rows, "data.queries")
        return rows

    def check_failures(self, records: Sequence[dict[str, Any]]) -> int:
        """Counts the queries with an unscored episode, and raises `RunError` if there are too many."""
        causes = [record["failed"] for record in records if "failed" in record]
        if causes:
            message = f"{len(causes)} of {len(records)} queries could not be scored. One cause: {causes[-1]}"
            if len(causes) > self.config.cascade.max_unscored * len(records):
                raise RunError(f"{message}\nRun again to retry them, or raise cascade.max_unscored.")
            logging.warning("%s", message)
        return len(causes)

    @functools.cached_property
    def values(self) -> Values:
        return Values(self.config, self.services.fingerprints)

    def upgrade(self, stage: StageFolder) -> StageFolder:
        """Puts a stage's record into today's terms."""
        extent = stage.extent | {name: value for name, value in stage.inputs.items() if name == "tools.meta"}
        inputs, extent = (self.values.upgraded(each, stage.written_at) for each in (stage.inputs, extent))
        return dataclasses.replace(stage, inputs=inputs, extent=extent)

    def current(self, names: Iterable[str], stage: str) -> dict[str, Any]:
        """The digests of these files of earlier stages, and the values of these fields, for a `stage`."""
        found: dict[str, Any] = {}
        for name in names:
            maker, is_file, _ = name.partition("/")
            if not is_file:
                found |= self.values.of([name])
                continue
            earlier, path = StageFolder.read(self.folder / maker), self.folder / name
            if not (earlier and earlier.metrics is not None and path.exists()):
                raise InputError(f"{stage} needs {path}. Run the stage {maker} first.")
            found[name] = digest(path)
        return found


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    work: Callable[[Cascade, Path], Awaitable[Metrics]]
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
            if await self._all_hosts_work(due=False):
                await self._work(cascade)
            return
        inputs = cascade.current((*self.reads, *self.fields, *cascade.common_fields), self.name)
        extent = cascade.current(self.extent, self.name)
        found, remark = open_stage(cascade.folder / self.name, inputs, extent, cascade.upgrade)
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
        elif (complete := dataclasses.replace(folder, metrics=found.metrics)) != StageFolder.read(found.path):
            complete.write()  # What its record lacked is compared from now on.
        await self._all_hosts_work(due=not done)
        if done:
            return
        try:
            metrics = await self._work(cascade)
        except InputError:
            found.write()  # A change that is refused leaves a finished stage finished.
            raise
        folder.metrics = metrics | {"seconds": time.monotonic() - started}
        folder.write()

    def is_outdated(self, cascade: Cascade) -> bool:
        """Whether its results come from earlier stages' files that have changed since."""
        found = StageFolder.read(cascade.folder / self.name)
        paths = {name: cascade.folder / name for name in self.reads if (cascade.folder / name).exists()}
        return bool(found and first_change(found.inputs, {name: digest(p) for name, p in paths.items()}))

    async def _all_hosts_work(self, *, due: bool) -> bool:
        """Tells the other hosts whether host 0 has found work that they take part in."""
        return self.on_devices and any(await hosts.share(due))

    async def _work(self, cascade: Cascade) -> Metrics:
        cascade.services.take_metrics()
        async with fetched(cascade.folder / name for name in (*self.reads, *self.extent) if "/" in name):
            metrics = await self.work(cascade, cascade.folder / self.name)
        spent = cascade.services.take_endpoint_metrics()
        for name, count in (await of_all_hosts(spent) if self.on_devices else spent).items():
            metrics[name] = metrics.get(name, 0) + count
        return metrics
