"""Runs GSPO on the demo's config, with delays in its tools and judge if they are wanted."""

import asyncio
import collections
import dataclasses
import math
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

from experiments.bench import harness
from experiments.config import load_config
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.fingerprint import Fingerprinter
from stagent_jax.reward import Judge
from stagent_jax.runs.loops import learn
from stagent_jax.runs.run import Run, run_rl
from stagent_jax.runs.services import Services, fingerprints_of
from stagent_jax.storage.logs import read_episodes, read_metrics
from stagent_jax.trajectory import Row, Score, ToolUse, Trajectory

type Fields = dict[str, Any]

SMALL: Fields = {"data.tasks": 16, "rollout.queries": 2, "engine.slots": 8, "batch.length_step": 256}
"""Shrinks the demo to a toy size."""

_COMMON: Fields = {"eval.queries": 0, "checkpoint_every": 0, "rollout.replace_flat": 0}


@dataclasses.dataclass
class Delays:
    """Log-normal waits, which depend only on the seed, the query and how many that query has had.

    So two runs meet the same ones, in whatever order their episodes come.
    """

    median: float = 0.0
    sigma: float = 1.0
    seed: int = 0
    _counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter, init=False)

    def sample(self, row: Row) -> float:
        self._counts[row["id"]] += 1
        noise = random.Random(f"{self.seed} {row['id']} {self._counts[row['id']]}").gauss()
        return self.median * math.exp(self.sigma * noise)

    async def wait(self, row: Row) -> None:
        if self.median:
            await asyncio.sleep(self.sample(row))


@dataclasses.dataclass(frozen=True)
class Record:
    steps: list[Fields]
    """The metrics of each step, with `resident_bytes` and `compile_seconds`."""
    evaluations: list[Fields]
    prompts: list[list[int]]
    """The prompt of each group of the first step."""
    peak_bytes: int


class SlowToolbox(Toolbox):
    """Waits in front of the caches, so that a hit takes as long as a miss."""

    def __init__(self, config: ToolsConfig, delays: Delays) -> None:
        super().__init__(config)
        self._delays = delays

    async def call(self, name: str, arguments: dict[str, Any], row: Row) -> ToolUse:
        await self._delays.wait(row)
        return await super().call(name, arguments, row)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SlowJudging(Services):
    delays: Delays

    def judge_for(self, rows: Sequence[Row]) -> Judge:
        judge = super().judge_for(rows)

        async def slow(row: Row, trajectory: Trajectory) -> Score:
            await self.delays.wait(row)
            return await judge(row, trajectory)

        return slow


async def _gspo(run: Run) -> None:
    """GSPO, which also logs each step's resident memory and time spent compiling."""
    seconds = collections.Counter[str]()
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: seconds.update({event.rpartition("/")[2]: duration_secs})
    )
    for _ in run.steps():
        await learn(run, await run.roll_out())
        await run.load_weights()
        resident, compiling = psutil.Process().memory_info().rss, seconds.pop("backend_compile_duration", 0)
        await run.finish_step({"resident_bytes": resident, "compile_seconds": compiling})


async def train(fields: Fields, tools: Delays | None = None, judge: Delays | None = None) -> Record:
    """Trains in a temporary workdir. It evaluates and saves on the way only if `fields` say so."""
    config = load_config("demo", _COMMON | fields)
    fingerprints = fingerprints_of(config, Fingerprinter())
    async with SlowToolbox(config.tools, tools or Delays()) as toolbox:
        services = _SlowJudging(config, toolbox, fingerprints=fingerprints, delays=judge or Delays())
        with tempfile.TemporaryDirectory() as folder:
            await run_rl(services, Path(folder), _gspo)
            rows, episodes = read_metrics(Path(folder)), read_episodes(Path(folder), "train", 1)
    prompts = {each["group"]: each["tokens"][: each["mask"].index(True)] for each in episodes}
    return Record(
        steps=[row for row in rows if "loss" in row],
        evaluations=[row for row in rows if "eval/reward" in row],
        prompts=list(prompts.values()),
        peak_bytes=harness.peak_resident_bytes(),
    )
