"""Does slow work for each of many queries, and loses only the work in flight to a kill."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tqdm.auto

from stagent_jax.agent.trajectory import Row
from stagent_jax.errors import RunError
from stagent_jax.files.writing import json_line, write_lines

type Record = dict[str, Any]


async def work_through(
    rows: Sequence[Row],
    work: Callable[[Row], Awaitable[Record]],
    path: Path,
    *,
    at_once: int,
    max_failures: int,
) -> list[Record]:
    """Returns each row's record with its `id`, in order, as `path` then starts.

    Records already in `path` are kept. Those that give a cause under `failed` are tried once more, last.

    Raises:
        RunError: `max_failures` rows in a row have failed at their first try.
    """
    records = {record["id"]: record for record in _read(path)}
    write_lines(path, records.values())
    new, failures = [row for row in rows if row["id"] not in records], 0
    pause = 0.5 if sys.stderr.isatty() else 10
    bar = tqdm.auto.tqdm(
        desc=path.stem, initial=len(rows) - len(new), total=len(rows), unit="query", mininterval=pause
    )

    async def attempt(row: Row) -> Record:
        record = records[row["id"]] = {"id": row["id"], **await work(row)}
        file.write(json_line(record))
        file.flush()
        return record

    async def first_attempt(row: Row) -> None:
        nonlocal failures
        cause = (await attempt(row)).get("failed")
        bar.update()
        failures = failures + 1 if cause else 0
        if failures >= max_failures:
            raise RunError(f"{failures} queries in a row failed (rollout.max_failures). The last: {cause}")

    with bar, path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        await _for_each(new, first_attempt, at_once)
        await _for_each([row for row in rows if records[row["id"]].get("failed")], attempt, at_once)
    ordered = [records.pop(row["id"]) for row in rows]
    write_lines(path, [*ordered, *records.values()])  # Other rows' records were paid for too.
    return ordered


async def _for_each(rows: Sequence[Row], work: Callable[[Row], Awaitable[Any]], at_once: int) -> None:
    waiting = iter(rows)

    async def take_turns() -> None:
        for row in waiting:
            await work(row)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(take_turns())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _read(path: Path) -> Iterator[Record]:
    """A line that a kill tore is left out, so its query is done again."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                yield json.loads(line)
