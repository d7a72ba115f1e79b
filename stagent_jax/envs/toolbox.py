"""The tools of all MCP servers as one set. Whatever goes wrong in a call comes back as text."""

import asyncio
import collections
import contextlib
import copy
import functools
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from absl import logging

from stagent_jax.envs.connection import Connection
from stagent_jax.envs.results import Result, ResultCache
from stagent_jax.envs.servers import Server, ToolsConfig
from stagent_jax.errors import InputError, RunError, describe
from stagent_jax.trajectory import Row, ToolUse

_FEW_LOSSES = 8
_LATE, _BROKEN = "no result within", "the tool server failed"


class Toolbox:
    """Connected while open: `async with Toolbox(config) as tools`."""

    def __init__(self, config: ToolsConfig) -> None:
        self.schemas: dict[str, dict[str, Any]] = {}
        """Each tool's description in OpenAI's format, by name."""
        self._config = config
        self._connections: dict[Server, Connection] = {}
        self._owners: dict[str, Server] = {}
        self._caches: dict[str, ResultCache] = {}
        self._losses: dict[Server, tuple[float, int]] = {}  # Since when, and how many in a row.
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
        """Runs one call for a query. The row's fields in `tools.meta` are sent as the call's `_meta`."""
        if name not in self._owners or name not in self.offered(row):
            return failed_use(name, arguments, f"there is no tool named {name[:80]}")
        meta = {field: row[field] for field in self._config.meta if row.get(field) is not None}
        fetch = functools.partial(self._fetch, name, arguments, meta)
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

    async def _fetch(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> Result:
        server = self._owners[name]
        try:
            result = await self._connections[server].call(name, arguments, meta)
        except RunError:
            raise
        except Exception as error:
            late = f"{_LATE} {self._config.deadline:g} s"
            cause = late if isinstance(error, TimeoutError) else f"{_BROKEN} ({describe(error)})"
            self._note_loss(name, cause)
            return Result(cause, ok=False)
        self._losses.pop(server, None)
        return Result.of(result)

    def _note_loss(self, name: str, cause: str) -> None:
        """Counts a lost call, and stops the run in a lasting outage, which would teach it to shun tools."""
        server = self._owners[name]
        since, count = self._losses.get(server, (time.monotonic(), 0))
        self._losses[server] = since, count + 1
        self._counts[name, "lost"] += 1
        logging.log_every_n_seconds(logging.WARNING, "A call to %s was lost: %s", 60, name, cause)
        if count >= _FEW_LOSSES and time.monotonic() - since > self._config.max_outage:
            raise RunError(
                f"{server.field} has lost {count + 1} calls in a row, for over "
                f"{self._config.max_outage:g} s (tools.max_outage). The last: {cause}"
            )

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
        names = [tool.name for tool in tools]
        for name in names if server.cache is True else server.cache or ():
            if name not in names:
                raise InputError(f"{server.field}.cache names {name}. Its tools are: {', '.join(names)}.")
            if self._config.cache_size:
                self._caches[name] = ResultCache(self._config.cache_size)


def failed_use(name: str, arguments: dict[str, Any], reason: str) -> ToolUse:
    return ToolUse(name=name, arguments=arguments, result=f"Error: {reason}", ok=False)


def was_lost(use: ToolUse) -> bool:
    """Whether a call failed through its server, and not through what the model wrote."""
    return not use.ok and use.result.startswith((f"Error: {_LATE}", f"Error: {_BROKEN}"))
