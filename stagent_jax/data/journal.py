"""Runs slow work on many rows and journals each result, so that a kill loses only the work in flight."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import tqdm.auto

from stagent_jax import hosts
from stagent_jax.concurrency import all_of
from stagent_jax.errors import RunError
from stagent_jax.files.writing import json_line, write_lines
from stagent_jax.trajectory import Row

type Record = dict[str, Any]
type _Work = Callable[[Row], Awaitable[Record]]

_EXCHANGE_SECONDS = 1.0


async def work_through(
    rows: Sequence[Row],
    work: _Work,
    path: Path,
    *,
    at_once: int,
    max_failures: int,
    all_hosts: bool = False,
    reusable: Callable[[Record], bool] = lambda record: True,
) -> list[Record]:
    """Runs `work` on each row, and returns the records, each with its `id`, in order. `path` gets them too.

    Records already in `path` are kept if `reusable`. Those with a cause under `failed` are tried again, last.
    With `all_hosts`, every host calls this and works on its own rows, `at_once` each. Host 0 writes the file.

    Raises:
        RunError: `max_failures` rows in a row have failed at their first try.
    """
    all_hosts, writes = all_hosts and jax.process_count() > 1, hosts.is_first()
    former = await hosts.from_first(lambda: list(_read(path))) if all_hosts else list(_read(path))
    records = {record["id"]: record for record in former if reusable(record)}
    new, failures = [row for row in rows if row["id"] not in records], 0
    pause, done = 0.5 if sys.stderr.isatty() else 10, len(rows) - len(new)
    bar = tqdm.auto.tqdm(
        desc=path.stem, initial=done, total=len(rows), unit="query", mininterval=pause, disable=not writes
    )

    def keep(record: Record) -> None:
        records[record["id"]] = record
        file.write(json_line(record))
        file.flush()

    def keep_first(record: Record) -> None:
        nonlocal failures
        keep(record)
        bar.update()
        failures = failures + 1 if (cause := record.get("failed")) else 0
        if failures >= max_failures:
            raise RunError(f"{failures} queries in a row failed (rollout.max_failures). The last: {cause}")

    for_each, journal = _on_all_hosts if all_hosts else _for_each, path if writes else Path(os.devnull)
    if writes:
        write_lines(path, records.values())
    with bar, journal.open("a", encoding="utf-8", errors="backslashreplace") as file:
        await for_each(new, work, keep_first, at_once)
        await for_each([row for row in rows if records[row["id"]].get("failed")], work, keep, at_once)
    ordered = [records.pop(row["id"]) for row in rows]
    if writes:
        write_lines(path, [*ordered, *records.values()])  # Other rows' records were paid for too.
    return ordered


async def _for_each(rows: Sequence[Row], work: _Work, keep: Callable[[Record], None], at_once: int) -> None:
    waiting = iter(rows)

    async def worker() -> None:
        for row in waiting:
            keep({"id": row["id"], **await work(row)})

    await all_of(worker() for _ in range(at_once))


async def _on_all_hosts(
    rows: Sequence[Row], work: _Work, keep: Callable[[Record], None], at_once: int
) -> None:
    """Works on this host's rows, and exchanges new records with the other hosts until all are done."""
    fresh: list[Record] = []
    own = asyncio.create_task(_for_each(hosts.own_part(rows), work, fresh.append, at_once))
    try:
        while True:
            await asyncio.wait([own], timeout=_EXCHANGE_SECONDS)
            if done := own.done():
                own.result()
            sent, fresh[:] = fresh[:], []
            everyone = await hosts.share((done, sent))
            for record in (record for _, records in everyone for record in records):
                keep(record)
            if all(done for done, _ in everyone):
                return
    finally:
        own.cancel()
        await asyncio.gather(own, return_exceptions=True)


def _read(path: Path) -> Iterator[Record]:
    """The journal's records. A line that a kill cut short is left out, so its row is done again."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                yield json.loads(line)
