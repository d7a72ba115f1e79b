"""The replies that have been paid for, and what each endpoint has spent, in one SQLite file."""

import asyncio
import concurrent.futures
import contextlib
import fcntl
import functools
import json
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import psutil

from stagent_jax.errors import InputError, RunError, check_format, describe
from stagent_jax.llm.wire import Message

_FORMAT = 1
_TABLES = """
CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, message TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS spending (
    endpoint TEXT PRIMARY KEY, calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, cost REAL
);
"""
_SPEND = """
INSERT INTO spending VALUES (:name, 1, :input, :output, :cost) ON CONFLICT (endpoint) DO UPDATE SET
    calls = calls + 1, input_tokens = input_tokens + :input, output_tokens = output_tokens + :output,
    cost = cost + :cost
"""
_SPENT = "SELECT total(input_tokens + output_tokens), total(cost) FROM spending WHERE endpoint = ?"
_RESERVATIONS = """
CREATE TABLE IF NOT EXISTS reservations (
    ticket TEXT PRIMARY KEY, endpoint TEXT, process INTEGER, expiry REAL, tokens INTEGER, cost REAL
)
"""
_RESERVED = "SELECT total(tokens), total(cost) FROM reservations WHERE endpoint = ?"
_BUSY_SECONDS = 60.0

POLL_SECONDS = 0.05


class Store:
    """The reply cache, keyed by a request's hex digest. Processes may share it, and any may be killed."""

    def __init__(self, folder: Path, name: str) -> None:
        self._path, self._name = folder / "endpoints.sqlite", name
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "endpoint-store")
        self._opened = contextlib.ExitStack()

    def close(self) -> None:
        self._thread.shutdown()
        self._opened.close()

    @functools.cached_property
    def _database(self) -> sqlite3.Connection:
        """Opened on first use, so that a run that is refused at its start leaves nothing behind."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, _BUSY_SECONDS, check_same_thread=False)
        self._opened.callback(database.close)
        database.create_function("is_running", 1, _is_running)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        check_format(self._path, version, _FORMAT)
        if version < _FORMAT:
            database.executescript(f"{_TABLES} PRAGMA user_version = {_FORMAT};")
        return database

    @functools.cached_property
    def _claims(self) -> BinaryIO:
        return self._opened.enter_context(self._path.with_suffix(".lock").open("ab"))

    async def reply(self, request: str) -> Message | None:
        query = "SELECT message FROM replies WHERE request = ?"
        rows = await self._run(lambda: self._database.execute(query, [request]).fetchall())
        return json.loads(rows[0][0]) if rows else None

    async def spent(self) -> tuple[int, float]:
        """This endpoint's tokens and cost so far, in every process."""
        tokens, cost = await self._run(lambda: self._database.execute(_SPENT, [self._name]).fetchone())
        return int(tokens), cost

    async def reserve(
        self, ticket: str, amounts: tuple[int, float], caps: Sequence[float | None], seconds: float
    ) -> bool:
        """Reserves tokens and cost for so many seconds, unless what is spent and reserved reaches a cap."""

        def write() -> bool:
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                database.execute(_RESERVATIONS)
                now = time.time()
                database.execute(
                    "DELETE FROM reservations WHERE expiry < ? OR NOT is_running(process)", [now]
                )
                totals = (database.execute(query, [self._name]).fetchone() for query in (_SPENT, _RESERVED))
                if any(
                    cap is not None and sum(used) >= cap for cap, *used in zip(caps, *totals, strict=True)
                ):
                    return False
                row = ticket, self._name, os.getpid(), now + seconds, *amounts
                database.execute("INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?)", row)
                return True

        return await self._run(write)

    async def release(self, ticket: str) -> None:
        def write() -> None:
            with self._database as database:
                database.execute(_RESERVATIONS)
                database.execute("DELETE FROM reservations WHERE ticket = ?", [ticket])

        await asyncio.shield(self._run(write))

    async def record(self, request: str, reply: Message | None, tokens: tuple[int, int], cost: float) -> None:
        """Records a call's cost and its reply in one transaction."""

        def write() -> None:
            with self._database as database:
                database.execute(
                    _SPEND, {"name": self._name, "input": tokens[0], "output": tokens[1], "cost": cost}
                )
                if reply:
                    text = json.dumps(reply, ensure_ascii=False)
                    database.execute("REPLACE INTO replies VALUES (?, ?)", [request, text])

        await asyncio.shield(self._run(write))

    @contextlib.asynccontextmanager
    async def claim(self, request: str) -> AsyncIterator[None]:
        """Keeps other processes from making this request, by a lock on one byte that dies with its holder."""
        byte = int(request[:15], 16)
        while True:
            with self._reporting():
                claims = self._claims
                with contextlib.suppress(BlockingIOError, PermissionError):  # Systems say "held" either way.
                    fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                    break
            await asyncio.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            fcntl.lockf(claims, fcntl.LOCK_UN, 1, byte)

    async def _run[T](self, work: Callable[[], T]) -> T:
        with self._reporting():
            return await asyncio.wrap_future(self._thread.submit(work))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:  # As a RunError, it stops the run, and not just one episode.
            raise RunError(str(error)) from None
        except (OSError, sqlite3.Error) as error:
            raise RunError(
                f"{self._name} cannot use its cache {self._path} ({describe(error)}). Free some space, move "
                f"a damaged file away, or set {self._name}.cache to a writable folder."
            ) from error


def _is_running(process: int) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    return False
