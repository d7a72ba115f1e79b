"""Scores a checkpoint or an endpoint on held-out tasks and public benchmarks, or compares several.

python -m experiments.evaluate --config=demo [--config.model.path=WORKDIR] [--config.benchmarks=tasks,bfcl]
"""

import asyncio
import contextlib
import json
import re
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from experiments.common import cli, process
from experiments.evaluate import compare, report
from experiments.evaluate.benchmark import Benchmark
from experiments.evaluate.config import EvaluateConfig
from experiments.evaluate.harnesses import Harness
from experiments.evaluate.subject import Subject, open_checkpoint, open_endpoint
from experiments.evaluate.tasks import Tasks
from experiments.evaluate.travelbench import open_travelbench
from stagent_jax.errors import InputError
from stagent_jax.runs.services import open_services
from stagent_jax.storage import workdir
from stagent_jax.storage.stages import open_stage


async def evaluate(config: EvaluateConfig, folder: Path) -> None:
    """Writes `results.json`, a flat object from name to number, once everything has been scored."""
    _check(config, folder)
    outcome = await (_compare if config.compare else _score_one)(config, folder)
    print(f"\n{outcome.tables()}\n\nThe figures and the episodes are in {workdir.home(folder)}.")


async def _score_one(config: EvaluateConfig, folder: Path) -> report.Report:
    if config.endpoint.is_set:
        opening = open_endpoint(config.endpoint, folder / "llm")
    else:
        opening = open_checkpoint(config, config.model.path, config.model.step)
    async with _benchmarks(config, folder) as benchmarks, opening as subject:
        for benchmark in benchmarks:
            benchmark.check(subject)
        with _claimed(config, folder):
            return await _score(subject, benchmarks, folder)


async def _compare(config: EvaluateConfig, folder: Path) -> compare.Comparison:
    """Each checkpoint gets a folder of its own, which is a finished evaluation too."""
    columns, reports = compare.read_columns(config.compare), {}
    async with contextlib.AsyncExitStack() as stack:
        needed = not all(column.finished for column in columns.values())
        benchmarks = await stack.enter_async_context(_benchmarks(config, folder)) if needed else []
        stack.enter_context(_claimed(config, folder))
        for label, (source, finished) in columns.items():
            if finished:
                reports[label] = finished
                continue
            async with open_checkpoint(config, source) as subject:
                for benchmark in benchmarks:
                    benchmark.check(subject)
                (folder / label).mkdir(exist_ok=True)
                _start(config, folder / label)
                reports[label] = await _score(subject, benchmarks, folder / label)
        comparison = compare.Comparison(reports, config.max_drop)
        comparison.write(folder)
    return comparison


async def _score(subject: Subject, benchmarks: list[Benchmark], folder: Path) -> report.Report:
    scored = report.Report(subject.name)
    for benchmark in benchmarks:
        inputs = {"the model": subject.identity} | benchmark.conditions
        stage, remark = open_stage(folder / benchmark.name, inputs, {})
        print(f"== {benchmark.name}: {subject.name}{f' ({remark})' if remark else ''}", flush=True)
        stage.write()
        scored.figures |= await benchmark.run(subject, stage.path)
        scored.conditions[benchmark.name] = benchmark.conditions
    scored.write(folder)
    return scored


@contextlib.asynccontextmanager
async def _benchmarks(config: EvaluateConfig, folder: Path) -> AsyncIterator[list[Benchmark]]:
    async with contextlib.AsyncExitStack() as stack:

        async def make(name: str) -> Benchmark:
            if name == "tasks":
                return Tasks(config, await stack.enter_async_context(open_services(config, folder)))
            if name == "travelbench":
                return await stack.enter_async_context(open_travelbench(config, folder / "llm"))
            return Harness(name, config)

        yield [await make(name) for name in config.benchmarks]


def _check(config: EvaluateConfig, folder: Path) -> None:
    if config.compare and (config.endpoint.is_set or config.model.step):
        raise InputError(
            "compare takes neither endpoint nor model.step. Evaluate that first, and compare its workdir."
        )
    if not (config.compare or config.endpoint.is_set or config.model.path):
        raise InputError("There is nothing to score. Set model.path, or endpoint.url and endpoint.model.")
    if any(Path(source).expanduser().resolve() == folder.resolve() for source in config.compare):
        raise InputError(f"compare names --workdir, {folder}, whose results would be lost. Choose another.")
    if named := re.search(r'"(\w*api_key)": "[^"]', json.dumps(config.general.datasets)):
        raise InputError(
            f"general.datasets has {named[1]}, and configs are saved. Remove it, and give that model as "
            "general.judge, with its key_env."
        )
    _check_own(folder)


def _check_own(folder: Path) -> None:
    if (command := workdir.read_config(folder).get("command", "evaluate")) != "evaluate":
        raise InputError(
            f"{folder} holds a run of {command}. Give it as model.path, and choose another --workdir."
        )


@contextlib.contextmanager
def _claimed(config: EvaluateConfig, folder: Path) -> Iterator[None]:
    with workdir.claim(folder):
        _start(config, folder)
        yield
        workdir.upload(folder)


def _start(config: EvaluateConfig, folder: Path) -> None:
    """Former results go, lest they pass for this config's. The episodes that they came from stay."""
    _check_own(folder)
    workdir.write_config(folder, {"command": "evaluate", **config.model_dump(mode="json")})
    for name in (report.RESULTS, report.REPORT, "comparison.txt"):
        (folder / name).unlink(missing_ok=True)


def main() -> None:
    def run(config: EvaluateConfig) -> None:
        name, status = cli.workdir_name(), 128 + signal.SIGINT

        def as_an_interrupt(*_: object) -> None:
            """So that a harness is stopped too."""
            nonlocal status
            status = 128 + signal.SIGTERM
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        signal.signal(signal.SIGTERM, as_an_interrupt)
        try:
            asyncio.run(evaluate(config, workdir.locate(name)))
        except KeyboardInterrupt:
            print(f"Stopped. The same command with --workdir={name} resumes it.", file=sys.stderr)
            sys.exit(status)

    process.set_up()
    own_flags = ["--workdir=DIR  By default a new folder in runs/. An evaluation that is there resumes."]
    cli.with_config(run, __doc__, own_flags, EvaluateConfig)
