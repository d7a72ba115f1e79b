"""A session with one MCP server, which is opened on first use and again after the server has gone."""

import asyncio
import contextlib
import dataclasses
import itertools
import time
from typing import Any

import fastmcp
import mcp
from absl import logging

from stagent_jax.envs.results import Result
from stagent_jax.envs.servers import Server, ToolsConfig
from stagent_jax.errors import RunError, describe

_PATIENCE = 5.0
"""Seconds that a server gets to close, or to show that it is alive."""


class Connection:
    """A client that reconnects. Calls that a server dies with are lost, and later ones wait for it."""

    def __init__(self, server: Server, config: ToolsConfig) -> None:
        self.server, self._config = server, config
        self._client: fastmcp.Client | None = None
        self._in_doubt = False
        self._mending: asyncio.Task[None] | None = None

    async def list_tools(self) -> list[Any]:
        client = await self._connect()
        return await self.server.run(client.list_tools(), self._config.start_deadline)

    @property
    def server_name(self) -> list[str]:
        """The name and the version that the server gave."""
        info = self._client and self._client.server_info
        return [info.name, info.version] if info else []

    async def call(self, tool: str, arguments: dict[str, Any], meta: dict[str, Any]) -> Result:
        """The reply. `RunError` means that the server is gone for good; any other, that this call is lost."""
        client = await self._ready()
        try:
            request = client.call_tool_mcp(tool, arguments, meta=meta or None)
            reply = await self.server.run(request, self._config.deadline)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code == mcp.types.INVALID_PARAMS:
                return Result(str(error), ok=False)  # Some servers refuse a call so.
            self._in_doubt |= client is self._client
            raise
        result, redact = Result.of(reply), self.server.redact if reply.is_error else self.server.redact_keys
        return dataclasses.replace(result, text=redact(result.text, known=str([arguments, meta])))

    async def close(self) -> None:
        if self._mending:
            self._mending.cancel()
        await self._disconnect()

    async def _ready(self) -> fastmcp.Client:
        while self._in_doubt or not self._client:
            if not self._mending or self._mending.done():
                self._mending = asyncio.create_task(self._mend())
                self._mending.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._mending)  # Callers share one attempt, which outlives any of them.
        return self._client

    async def _mend(self) -> None:
        if self._client:
            with contextlib.suppress(Exception):
                await self.server.run(self._client.list_tools_mcp(), _PATIENCE)
                self._in_doubt = False
                return
            logging.warning("%s has stopped answering. Calls wait until it is back.", self.server.field)
        since, limit = time.monotonic(), self._config.max_outage
        for attempt in itertools.count():
            await self._disconnect()
            try:
                await self._connect()
                return
            except Exception as error:
                if time.monotonic() - since > limit:
                    raise RunError(
                        f"{self.server.field} has been out of reach for over {limit:g} s (tools.max_outage): "
                        f"{describe(error)}. Start it again, then resume the run."
                    ) from error
            await asyncio.sleep(min(0.1 * 2 ** min(attempt, 10), _PATIENCE))

    async def _connect(self) -> fastmcp.Client:
        async def connect() -> fastmcp.Client:
            return await self.server.client().__aenter__()

        client = self._client = await self.server.run(connect(), self._config.start_deadline)
        self._in_doubt = False
        return client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with contextlib.suppress(Exception):  # A broken server cannot be closed any better.
                await self.server.run(client.close(), _PATIENCE)
