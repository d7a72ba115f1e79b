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

_CLOSE_SECONDS = 5.0


class Connection:
    """One entry of `tools.servers`. It connects on first use, and again after the server has gone."""

    def __init__(self, name: str, entry: dict[str, Any]) -> None:
        self.name = name
        self._target = _resolve(f"tools.servers.{name}", entry)
        self._client: fastmcp.Client | None = None
        self._connecting: asyncio.Task[fastmcp.Client] | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name=f"mcp-{name}", daemon=True).start()

    async def list_tools(self) -> list[Any]:
        async def request() -> list[Any]:
            return await (await self._connected()).list_tools()

        return await self._submit(request())

    async def call(self, tool: str, arguments: dict[str, Any], meta: dict[str, Any]) -> Any:
        async def request() -> Any:
            client = await self._connected()
            try:
                return await client.call_tool_mcp(tool, arguments, meta=meta or None)
            except Exception:
                await self._drop_if_dead(client)
                raise

        return await self._submit(request())

    async def close(self) -> None:
        async def disconnect() -> None:
            if self._connecting and not self._connecting.cancel():
                await self._connecting.result().close()

        with contextlib.suppress(Exception):  # A broken server cannot be closed any better.
            await asyncio.wait_for(self._submit(disconnect()), _CLOSE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _submit[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _connected(self) -> fastmcp.Client:
        """Callers share one attempt, which goes on if one of them is cancelled."""
        if self._connecting is None or (self._connecting.done() and self._client is None):
            self._connecting = asyncio.create_task(self._connect())
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> fastmcp.Client:
        target = self._target
        client = fastmcp.Client(target if isinstance(target, fastmcp.FastMCP) else target.to_transport())
        self._client = await client.__aenter__()
        return client

    async def _drop_if_dead(self, client: fastmcp.Client) -> None:
        try:
            await client.list_tools_mcp()
        except Exception:
            if self._client is client:
                self._client = None
                with contextlib.suppress(Exception):
                    await client.close()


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
