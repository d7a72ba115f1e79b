"""The tools of all MCP servers as one set. Whatever goes wrong in a call comes back as text."""

import asyncio
import functools
import json
import time
import urllib.parse
from typing import Any, Self

import cachetools
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_serializer, field_validator

from stagent_jax.agent.connection import Connection
from stagent_jax.agent.trajectory import Row, ToolUse
from stagent_jax.errors import InputError, RunError, describe
from stagent_jax.settings import Settings

_FEW_LOSSES = 8


class ToolsConfig(Settings):
    servers: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """An `mcpServers` mapping. Each entry has "command" and "args" (stdio), "url" (HTTP), or "python"
    (`module:name` or `file.py:name`, in this process) with optional "kwargs". Add "cache": true if the same
    call at the same time and position always gives the same result."""
    deadline: PositiveFloat = 60.0
    """Seconds after which a call gives an error result."""
    start_deadline: PositiveFloat = 120.0
    """Seconds that a server may take to start and list its tools."""
    max_outage: PositiveFloat = 600.0
    """Seconds for which every call to a server may be lost before the run stops."""
    max_result_chars: PositiveInt = 8000
    """Longer results are cut, and say so."""
    cache_size: NonNegativeInt = 20_000
    """Results kept for the servers that allow it."""

    @field_validator("servers", mode="before")
    @classmethod
    def _unwrap(cls, servers: Any) -> Any:
        return servers.get("mcpServers", servers) if isinstance(servers, dict) else servers

    @field_serializer("servers", when_used="json")
    def _hide_credentials(self, servers: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """A stored config has no environment, headers or token, and only the host of a URL."""

        def stored(name: str, value: Any) -> Any:
            if name == "url":
                return urllib.parse.urlsplit(str(value)).hostname
            return "hidden" if name in ("env", "headers", "auth", "authentication") else value

        shown = {
            key: {name: stored(name, value) for name, value in entry.items()}
            for key, entry in servers.items()
        }
        return json.loads(json.dumps(shown, default=str))


class Toolbox:
    """Connected while open: `async with Toolbox(config) as tools`."""

    def __init__(self, config: ToolsConfig) -> None:
        self.schemas: dict[str, dict[str, Any]] = {}
        """Each tool's description in OpenAI's format, by name."""
        self._config = config
        self._connections: list[Connection] = []
        self._owners: dict[str, Connection] = {}
        self._losses: dict[Connection, tuple[float, int]] = {}  # Since when, and how many in a row.
        self._cache: cachetools.LRUCache[str, asyncio.Task] = cachetools.LRUCache(config.cache_size)

    async def __aenter__(self) -> Self:
        try:
            for name, entry in self._config.servers.items():
                self._connections.append(Connection(name, entry, self._config.start_deadline))
                await self._add_tools(self._connections[-1])
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in list(self._cache.values()):
            task.cancel()
        await asyncio.gather(*(connection.close() for connection in self._connections))

    def offered(self, row: Row) -> list[str]:
        """The names of the tools that a query may use: those in its `tools`, or else all."""
        return list(self.schemas if row.get("tools") is None else row["tools"])

    def schemas_for(self, row: Row) -> list[dict[str, Any]]:
        return [self.schemas[name] for name in self.offered(row)]

    async def call(self, name: str, arguments: dict[str, Any], row: Row) -> ToolUse:
        """Runs one call for a query, whose `time` and `position` travel in the call's `_meta`."""
        if name not in self._owners or name not in self.offered(row):
            return failed_use(name, arguments, f"there is no tool named {name[:80]}")
        meta = {field: row[field] for field in ("time", "position") if row.get(field) is not None}
        if not (self._config.cache_size and self._config.servers[self._owners[name].name].get("cache")):
            return await self._run(name, arguments, meta)
        key = json.dumps([name, arguments, meta], sort_keys=True)
        if (task := self._cache.get(key)) is None:  # Identical calls in flight share one task.
            task = self._cache[key] = asyncio.create_task(self._run(name, arguments, meta))
            task.add_done_callback(functools.partial(self._forget_failure, key))
        use = await asyncio.shield(task)
        return ToolUse(name=name, arguments=arguments, result=use.result, ok=use.ok)

    def _forget_failure(self, key: str, task: asyncio.Task[ToolUse]) -> None:
        if task.cancelled() or task.exception() or not task.result().ok:
            self._cache.pop(key, None)

    async def _run(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> ToolUse:
        server, deadline = self._owners[name], self._config.deadline
        try:
            result = await server.call(name, arguments, meta, deadline)
        except Exception as error:
            late = isinstance(error, TimeoutError)
            cause = (
                f"no result within {deadline:g} s" if late else f"the tool server failed ({describe(error)})"
            )
            self._note_loss(server, cause)
            return failed_use(name, arguments, self._cut(cause))
        self._losses.pop(server, None)
        text = self._cut(_as_text(result))
        if result.is_error:
            return failed_use(name, arguments, text)
        return ToolUse(name=name, arguments=arguments, result=text, ok=True)

    def _note_loss(self, server: Connection, cause: str) -> None:
        """A lost call is the model's to cope with. A lasting outage would only teach it to shun the tools."""
        since, count = self._losses.get(server, (time.monotonic(), 0))
        self._losses[server] = since, count + 1
        if count >= _FEW_LOSSES and time.monotonic() - since > self._config.max_outage:
            raise RunError(
                f"tools.servers.{server.name} has lost {count + 1} calls in a row, for over "
                f"{self._config.max_outage:g} s (tools.max_outage). The last: {cause}"
            )

    def _cut(self, text: str) -> str:
        limit = self._config.max_result_chars
        return text if len(text) <= limit else f"{text[:limit]}\n[cut: {len(text) - limit} more characters]"

    async def _add_tools(self, connection: Connection) -> None:
        field = f"tools.servers.{connection.name}"
        try:
            tools = await connection.list_tools()
        except Exception as error:
            raise InputError(
                f"{field} did not list its tools ({describe(error)}). Check that the server runs by itself, "
                "and starts within tools.start_deadline."
            ) from error
        for tool in tools:
            if other := self._owners.get(tool.name):
                raise InputError(f"{field} and {other.name} both have a tool {tool.name}. Rename one.")
            self._owners[tool.name] = connection
            function = {
                "name": tool.name,
                "description": tool.description or "",
                "parameters": tool.input_schema,
            }
            self.schemas[tool.name] = {"type": "function", "function": function}


def failed_use(name: str, arguments: dict[str, Any], reason: str) -> ToolUse:
    return ToolUse(name=name, arguments=arguments, result=f"Error: {reason}", ok=False)


def _as_text(result: Any) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    texts = (
        getattr(getattr(block, "resource", block), "text", f"[{block.type}]") for block in result.content
    )
    return "\n".join(texts)
