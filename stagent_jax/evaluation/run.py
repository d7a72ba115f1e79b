"""One evaluation from start to finish: opens the benchmarks and the subjects, and writes the workdir."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError
from stagent_jax.evaluation import compare, report
from stagent_jax.evaluation.benchmark import Benchmark, Headlines
from stagent_jax.evaluation.config import EvaluationConfig
from stagent_jax.evaluation.subject import Subject, open_checkpoint, open_endpoint
from stagent_jax.fingerprint import Fingerprinter
from stagent_jax.plugins import load_object, name_of
from stagent_jax.storage import workdir
from stagent_jax.storage.stages import open_stage

_OUTPUTS = (report.RESULTS, report.REPORT, compare.TABLE)


async def evaluate(config: EvaluationConfig, folder: Path) -> dict[str, float]:
    """Returns the metrics, and writes them to `results.json` once everything has been scored."""
    _check(config, folder)
    outcome = await (_compare if config.compare else _score_one)(config, folder)
    print(f"\n{outcome.tables()}\n\nThe metrics and the episodes are in {workdir.home(folder)}.")
    return outcome.results


async def _score_one(config: EvaluationConfig, folder: Path) -> report.Report:
    if config.endpoint.is_set:
        opening = open_endpoint(config.endpoint, folder / "llm")
    else:
        opening = open_checkpoint(config, config.model.path, config.model.step)
    async with _open_benchmarks(config, folder) as benchmarks, opening as subject:
        for benchmark in benchmarks:
            benchmark.check(subject)
        with _claimed(config, folder):
            return await _score(config, subject, benchmarks, folder)


async def _compare(config: EvaluationConfig, folder: Path) -> compare.Comparison:
    """Each checkpoint gets a folder of its own, which is a finished evaluation too."""
    columns, reports = compare.read_columns(config.compare), {}
    async with contextlib.AsyncExitStack() as stack:
        needed = not all(column.finished for column in columns.values())
        benchmarks = await stack.enter_async_context(_open_benchmarks(config, folder)) if needed else []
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
                reports[label] = await _score(config, subject, benchmarks, folder / label)
        comparison = compare.Comparison(reports, config.max_drop, _headlines(config))
        comparison.write(folder)
    return comparison


async def _score(
    config: EvaluationConfig, subject: Subject, benchmarks: list[Benchmark], folder: Path
) -> report.Report:
    scored = report.Report(subject.name, headlines=_headlines(config))
    for benchmark in benchmarks:
        inputs = subject.identity | benchmark.conditions
        stage, remark = open_stage(folder / benchmark.name, inputs, {}, benchmark.upgrade)
        print(f"== {benchmark.name}: {subject.name}{f' ({remark})' if remark else ''}", flush=True)
        stage.inputs |= inputs  # Any that it lacked are compared from now on.
        stage.write()
        scored.metrics |= await benchmark.run(subject, stage.path)
        scored.by_query += benchmark.by_query
        scored.conditions[benchmark.name] = benchmark.conditions
    scored.write(folder)
    return scored


@contextlib.asynccontextmanager
async def _open_benchmarks(config: EvaluationConfig, folder: Path) -> AsyncIterator[list[Benchmark]]:
    benchmarks: list[Benchmark] = []
    async with contextlib.AsyncExitStack() as stack:
        for entry in config.benchmarks:
            kind, is_short = _load(config, entry), entry in config.short_names
            name = entry if is_short else kind.__name__.lower()
            if name in (*compare.RESERVED, *(each.name for each in benchmarks)):
                raise InputError(f"benchmarks: the folder {name} is taken. Rename {name_of(entry)}.")
            fingerprinter = Fingerprinter(folder)
            own = {
                "its code": entry,
                "env.factory": config.env.factory,
                "env.harness": config.env.harness,
                "reward.function": config.reward.function,
            }
            code = {} if is_short else {what: fingerprinter.code(each).whole for what, each in own.items()}
            stack.enter_context(fingerprinter.watching())
            benchmarks.append(benchmark := kind(name, config))
            await benchmark.open(stack, folder)
            benchmark.conditions = code | benchmark.conditions
        yield benchmarks


def _load(config: EvaluationConfig, entry: Any) -> type[Benchmark]:
    kind = load_object(config.short_names.get(entry, entry), "benchmarks")
    if not (isinstance(kind, type) and issubclass(kind, Benchmark)):
        raise InputError(
            f"benchmarks has {name_of(entry)!r}. Give a subclass of stagent_jax.evaluation.Benchmark."
        )
    return kind


def _headlines(config: EvaluationConfig) -> Headlines:
    """The headline metrics of every benchmark that the config knows, since any may have run."""
    kinds = (_load(config, entry) for entry in (*config.short_names, *config.benchmarks))
    return {name: headline for kind in kinds for name, headline in kind.headlines.items()}


def _check(config: EvaluationConfig, folder: Path) -> None:
    if config.compare and (config.endpoint.is_set or config.model.step):
        raise InputError(
            "compare takes neither endpoint nor model.step. Evaluate that first, and compare its workdir."
        )
    if not (config.compare or config.endpoint.is_set or config.model.path):
        raise InputError("There is nothing to score. Set model.path, or endpoint.url and endpoint.model.")
    if any(Path(source).expanduser().resolve() == folder.resolve() for source in config.compare):
        raise InputError(f"compare names --workdir, {folder}, whose results would be lost. Choose another.")
    for entry in config.benchmarks:
        _load(config, entry)
    _check_workdir(folder)


def _check_workdir(folder: Path) -> None:
    if (command := workdir.read_config(folder, _OUTPUTS).get("command", "evaluate")) != "evaluate":
        raise InputError(
            f"{folder} holds a run of {command}. Give it as model.path, and choose another --workdir."
        )


@contextlib.contextmanager
def _claimed(config: EvaluationConfig, folder: Path) -> Iterator[None]:
    with workdir.claim(folder):
        _start(config, folder)
        yield
        workdir.upload(folder)


def _start(config: EvaluationConfig, folder: Path) -> None:
    """Deletes former results, which could pass for this config's. The episodes that they came from stay."""
    _check_workdir(folder)
    workdir.write_config(folder, {"command": "evaluate", **config.model_dump(mode="json")})
    for name in _OUTPUTS:
        (folder / name).unlink(missing_ok=True)
