"""The tools of all MCP servers as one set. A mistake in a call comes back as text, and a loss is raised."""

import asyncio
import collections
import contextlib
import copy
import functools
import json
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from absl import logging

from stagent_jax.envs.connection import Connection
from stagent_jax.envs.deadlines import CallHistory
from stagent_jax.envs.results import Result, ResultCache
from stagent_jax.envs.servers import Server, ToolsConfig
from stagent_jax.errors import InputError, RunError, describe
from stagent_jax.trajectory import Row, ToolUse

_LATE, _BROKEN = "no result within", "the tool server failed"


class LostCallError(Exception):
    """A call had no result, through no fault of its arguments."""


class Toolbox:
    """Connected while open: `async with Toolbox(config) as tools`."""

    def __init__(self, config: ToolsConfig) -> None:
        self.schemas: dict[str, dict[str, Any]] = {}
        """Each tool's description in OpenAI's format, by name."""
        self.reported: dict[str, Any] = {}
        """By each server's field, what it says of itself: its name, its version and its tools."""
        self._config = config
        self._connections: dict[Server, Connection] = {}
        self._owners: dict[str, Server] = {}
        self._caches: dict[str, ResultCache] = {}
        self._histories = collections.defaultdict[str, CallHistory](CallHistory)
        self._repeatable: set[str] = set()
        self._counts = collections.Counter[tuple[str, str]]()  # Calls, hits and losses by tool.

    async def __aenter__(self) -> Self:
        try:
            for name, entry in self._config.servers.items():
                await self._add(Server(name, entry))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for cache in self._caches.values():
            cache.cancel()
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))
        for server in self._connections:
            server.stop()

    @contextlib.asynccontextmanager
    async def for_episode(self) -> AsyncIterator[Self]:
        """These tools, with sessions of their own on the servers that keep episodes apart."""
        own = {server: Connection(server, self._config) for server in self._connections if server.per_episode}
        view = copy.copy(self)
        view._connections = self._connections | own
        try:
            yield view
        finally:
            for connection in own.values():
                await connection.close()

    def offered(self, row: Row) -> list[str]:
        """The names of the tools that a query may use: those in its `tools`, or else all."""
        return list(self.schemas if row.get("tools") is None else row["tools"])

    def schemas_for(self, row: Row) -> list[dict[str, Any]]:
        return [self.schemas[name] for name in self.offered(row)]

    def check_rows(self, rows: Iterable[Row], field: str) -> None:
        """Refuses a row that lists a tool which no server has. `field` is where the rows came from."""
        for row in rows:
            if missing := [name for name in self.offered(row) if name not in self.schemas]:
                raise InputError(
                    f"Query {row['id']} uses the tool {missing[0]}, which no server has. "
                    f"Add its server to tools.servers, or set {field} to a file that suits your tools."
                )

    async def call(self, name: str, arguments: dict[str, Any], row: Row) -> ToolUse:
        """Runs one call for a query, with the row's `tools.meta` as its `_meta`. Raises `LostCallError`."""
        if name not in self._owners or name not in self.offered(row):
            return failed_use(name, arguments, f"there is no tool named {name[:80]}")
        meta = {field: row[field] for field in self._config.meta if row.get(field) is not None}
        fetch = functools.partial(self._fetch, name, arguments, meta, again=name in self._repeatable)
        cache = self._caches.get(name)
        result = await (cache.get([arguments, meta], fetch) if cache else fetch())
        self._counts[name, "calls"] += 1
        self._counts[name, "hits"] += result.cached
        text, limit = result.text, self._config.max_result_chars
        if len(text) > limit:
            text = f"{text[:limit]}\n[cut: {len(text) - limit} more characters]"
        if not result.ok:
            return failed_use(name, arguments, text)
        return ToolUse(name=name, arguments=arguments, result=text, ok=True)

    def take_metrics(self) -> dict[str, float]:
        """The cache's hit rates, and the number of calls lost, since this was last called."""
        counts, used = self._counts, [name for name in self.schemas if self._counts[name, "calls"]]
        calls, hits, lost = (
            sum(counts[name, kind] for name in self.schemas) for kind in ("calls", "hits", "lost")
        )
        metrics = {f"cache_hit_rate/{name}": counts[name, "hits"] / counts[name, "calls"] for name in used}
        counts.clear()
        return {"lost_calls": lost} | ({"cache_hit_rate": hits / calls} if calls else {}) | metrics

    async def _fetch(
        self, name: str, arguments: dict[str, Any], meta: dict[str, Any], *, again: bool
    ) -> Result:
        """With `again`, a call is sent once more before its arguments are blamed for a missed deadline."""
        history, key = self._histories[name], json.dumps([arguments, meta], sort_keys=True)
        connection, number = self._connections[self._owners[name]], history.sent(key)
        try:
            result = await connection.call(name, arguments, meta)
        except RunError:
            raise
        except TimeoutError:
            late = f"{_LATE} {self._config.deadline:g} s"
            if name in self._repeatable and (worked := history.worth_trying(number, key)):
                with contextlib.suppress(LostCallError):  # What comes of it goes into the history.
                    await self._fetch(name, *json.loads(worked), again=False)
            if not history.blames_arguments(number, key):
                raise self._lost(name, f"{late} (tools.deadline)") from None
            return await self._fetch(name, arguments, meta, again=False) if again else Result(late, ok=False)
        except Exception as error:
            raise self._lost(name, f"{_BROKEN} ({describe(error)})") from error
        if result.unavailable:
            raise self._lost(name, result.text[:300])
        history.replied(number, key, worked=result.ok and not result.cached)
        return result

    def _lost(self, name: str, cause: str) -> LostCallError:
        self._counts[name, "lost"] += 1
        error = LostCallError(f"{self._owners[name].field} lost a call to {name}: {cause}")
        logging.log_every_n_seconds(logging.WARNING, "%s", 60, error)
        return error

    async def _add(self, server: Server) -> None:
        connection = self._connections[server] = Connection(server, self._config)
        try:
            tools = await connection.list_tools()
        except Exception as error:
            raise InputError(
                f"{server.field} did not list its tools ({describe(error)}). Check that the server runs by "
                "itself, and starts within tools.start_deadline."
            ) from error
        for tool in tools:
            if other := self._owners.get(tool.name):
                raise InputError(
                    f"{server.field} and {other.field} both have a tool {tool.name}. Rename one."
                )
            self._owners[tool.name] = server
            function = {
                "name": tool.name,
                "description": tool.description or "",
                "parameters": tool.input_schema,
            }
            self.schemas[tool.name] = {"type": "function", "function": function}
            if (hints := tool.annotations) and (hints.read_only_hint or hints.idempotent_hint):
                self._repeatable.add(tool.name)
        names = [tool.name for tool in tools]
        self.reported[server.field] = [*connection.server_name, {name: self.schemas[name] for name in names}]
        for name in names if server.cache is True else server.cache or ():
            if name not in names:
                raise InputError(f"{server.field}.cache names {name}. Its tools are: {', '.join(names)}.")
            self._repeatable.add(name)
            if self._config.cache_size:
                self._caches[name] = ResultCache(self._config.cache_size)


def failed_use(name: str, arguments: dict[str, Any], reason: str) -> ToolUse:
    return ToolUse(name=name, arguments=arguments, result=f"Error: {reason}", ok=False)


def had_no_reply(use: ToolUse) -> bool:
    """Whether a stored call's error is ours and not the tool's, so that another try may go otherwise."""
    return not use.ok and use.result.startswith((f"Error: {_LATE}", f"Error: {_BROKEN}"))
