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
    """Returns each row's record with its `id`, in order, as `path` then holds them.

    Records already in `path` are kept, except those that give a cause under `failed`, which are tried again.

    Raises:
        RunError: `max_failures` records in a row have failed.
    """
    records = {record["id"]: record for record in _read(path) if not record.get("failed")}
    write_lines(path, records.values())
    waiting, failures = iter([row for row in rows if row["id"] not in records]), 0
    pause = 0.5 if sys.stderr.isatty() else 10
    bar = tqdm.auto.tqdm(
        desc=path.stem, initial=len(records), total=len(rows), unit="query", mininterval=pause
    )

    async def take_turns() -> None:
        nonlocal failures
        for row in waiting:
            record = records[row["id"]] = {"id": row["id"], **await work(row)}
            file.write(json_line(record))
            file.flush()
            bar.update()
            failures = failures + 1 if record.get("failed") else 0
            if failures >= max_failures:
                raise RunError(
                    f"{failures} queries in a row failed (rollout.max_failures). The last: {record['failed']}"
                )

    with bar, path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(at_once):
                    workers.create_task(take_turns())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    write_lines(path, ordered := [records[row["id"]] for row in rows])
    return ordered


def _read(path: Path) -> Iterator[Record]:
    """A line that a kill tore is left out, so its query is done again."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                yield json.loads(line)
