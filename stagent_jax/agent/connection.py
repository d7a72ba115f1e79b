"""The link to one MCP server, kept on a thread of its own.

A server that blocks, hangs or dies can then stall neither the episodes' event loop nor the process's exit.
"""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any

import fastmcp
from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer

from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object

_PATIENCE = 5.0
"""Seconds that a server gets to close, or to show that it is alive."""


class Connection:
    """One entry of `tools.servers`. It connects on first use, and again after the server has gone."""

    def __init__(self, name: str, entry: dict[str, Any], start_deadline: float) -> None:
        self.name, self._start_deadline = name, start_deadline
        self._target = _resolve(f"tools.servers.{name}", entry)
        self._client: fastmcp.Client | None = None
        self._ready: asyncio.Task[fastmcp.Client] | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name=f"mcp-{name}", daemon=True).start()

    async def list_tools(self) -> list[Any]:
        async def request() -> list[Any]:
            return await (await self._connected()).list_tools()

        return await asyncio.wait_for(self._submit(request()), self._start_deadline)

    async def call(self, tool: str, arguments: dict[str, Any], meta: dict[str, Any], deadline: float) -> Any:
        async def request() -> Any:
            return await (await self._connected()).call_tool_mcp(tool, arguments, meta=meta or None)

        try:
            return await asyncio.wait_for(self._submit(request()), deadline)
        except Exception:
            self._loop.call_soon_threadsafe(self._check)
            raise

    async def close(self) -> None:
        async def disconnect() -> None:
            if self._ready:
                self._ready.cancel()
            await self._disconnect()

        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._submit(disconnect()), _PATIENCE + 1)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _submit[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _connected(self) -> fastmcp.Client:
        """Callers share one attempt, which goes on if one of them is cancelled."""
        return await asyncio.shield(self._ready or self._check())

    def _check(self) -> asyncio.Task[fastmcp.Client]:
        """Makes later calls wait until the server has answered, or has been connected anew."""
        if self._ready is None or self._ready.done():
            self._ready = self._loop.create_task(self._revive())
            self._ready.add_done_callback(
                lambda task: task.cancelled() or task.exception()
            )  # Calls report it.
        return self._ready

    async def _revive(self) -> fastmcp.Client:
        if self._client:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._client.list_tools_mcp(), _PATIENCE)
                return self._client
            await self._disconnect()
        target = self._target
        client = fastmcp.Client(target if isinstance(target, fastmcp.FastMCP) else target.to_transport())
        self._client = await asyncio.wait_for(client.__aenter__(), self._start_deadline)
        return client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with contextlib.suppress(Exception):  # A broken server cannot be closed any better.
                await asyncio.wait_for(client.close(), _PATIENCE)


def _resolve(field: str, entry: dict[str, Any]) -> Any:
    """A FastMCP server in this process, or the description of one elsewhere."""
    if len(entry.keys() & {"python", "command", "url"}) != 1:
        raise InputError(f'{field} must have exactly one of "python", "command" and "url".')
    try:
        if "command" in entry:
            return StdioMCPServer.model_validate(entry)
        if "url" in entry:
            return RemoteMCPServer.model_validate(entry)
        server = load_object(str(entry["python"]), f"{field}.python")
        if not isinstance(server, fastmcp.FastMCP):
            server = server(**entry.get("kwargs", {}))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{field} cannot be set up ({describe(error)}). Correct the entry.") from error
    if not isinstance(server, fastmcp.FastMCP):
        raise InputError(f"{field}.python must name a FastMCP server, or a function that returns one.")
    return server
