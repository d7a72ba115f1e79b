"""The config's tool servers, each reached from a thread of its own.

A server that blocks, hangs or dies can then stall neither the episodes' event loop nor the process's exit.
"""

import asyncio
import contextlib
import threading
import traceback
from collections.abc import Coroutine
from typing import Any

import fastmcp
import httpx2
import mcp
from fastmcp.client.transports import StdioTransport
from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_serializer, field_validator

from stagent_jax.envs import entries
from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object
from stagent_jax.settings import Settings

_MAX_SOCKETS = 512  # Half of the usual limit on open files.
_UNWRAPPED_LOGS = {"FASTMCP_ENABLE_RICH_LOGGING": "false"}  # A secret that is split over lines is not found.


class ToolsConfig(Settings):
    servers: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """An `mcpServers` mapping. Each entry has "command" and "args" (stdio), "url" (HTTP), or "python"
    (`module:name` or `file.py:name`, in this process) with optional "kwargs". Add "cache": true, or a list of
    tools, if the same arguments and `meta` always give the same result. Add "session":
    "episode" if the tools have state that episodes must not share."""
    defined_in: str = ""
    """The config that `servers` came from, where `chat` finds what a workdir hides. The commands set it."""
    meta: tuple[str, ...] = ()
    """The fields of a query's row that tools are sent in each call's `_meta`, and that an LLM judge sees."""
    deadline: PositiveFloat = 60.0
    """Seconds after which a call is lost or, if its arguments are to blame, gives the model an error."""
    start_deadline: PositiveFloat = 120.0
    """Seconds that a server may take to start and list its tools."""
    max_outage: PositiveFloat = 600.0
    """Seconds for which a server may be out of reach before the run stops."""
    max_result_chars: PositiveInt = 8000
    """Longer results are cut, and say so."""
    cache_size: NonNegativeInt = 20_000
    """Results kept for each tool that allows it."""

    @field_validator("servers", mode="before")
    @classmethod
    def _read(cls, servers: Any) -> Any:
        return entries.read_entries(servers)

    @field_serializer("servers", when_used="json")
    def _hide_secrets(self, servers: dict[str, entries.Entry]) -> dict[str, entries.Entry]:
        return {name: entries.stored_entry(entry) for name, entry in servers.items()}


class Server:
    """One entry of `tools.servers`. Until it is stopped, no error or log record shows its secrets."""

    def __init__(self, name: str, entry: dict[str, Any]) -> None:
        self.field = f"tools.servers.{name}"
        entries.check_entry(self.field, entry)
        self.per_episode = entry.get("session") == "episode"
        self.cache: bool | list[str] = entry.get("cache", False)
        self._entry, (self.redact, self.redact_keys) = entry, entries.redactors(entry)
        self._source = (
            load_object(str(entry["python"]), f"{self.field}.python") if "python" in entry else None
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.redact.in_logs())
            self._shared = self._target()
            if self.per_episode and self._target() is self._shared:
                raise InputError(
                    f'{self.field} has "session": "episode", and its episodes would share one server object. '
                    "Name a function that makes a new server with its own state, or run it as a command."
                )
            has_secrets = "command" in entry and self.redact.names
            self._stderr = stack.enter_context(self.redact.stderr()) if has_secrets else None
            self._open = stack.pop_all()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name=f"mcp-{name}", daemon=True).start()

    def client(self) -> fastmcp.Client:
        """A client that is not yet connected. It may be used only in `run`."""
        target = self._target() if self.per_episode else self._shared
        transport = target if isinstance(target, fastmcp.FastMCP) else target.to_transport()
        if "url" in self._entry:
            transport.httpx_client_factory = _http_client  # type: ignore[union-attr]
        if self._stderr and isinstance(transport, StdioTransport):
            transport.log_file = self._stderr
            transport.env = _UNWRAPPED_LOGS | (transport.env or {})
        # From 2026-07-28 on, MCP has no sessions. The older handshake still opens one.
        return fastmcp.Client(transport, mode="legacy" if self.per_episode else "auto")

    async def run[T](self, work: Coroutine[Any, Any, T], seconds: float) -> T:
        """Runs `work` on this server's thread, and gives up on it in time even if that thread is stuck."""
        try:
            return await asyncio.wait_for(
                asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop)), seconds
            )
        except Exception as error:
            if isinstance(error, TimeoutError) or not self._shows_secret(error):
                raise
            if isinstance(error, mcp.MCPError):
                raise mcp.MCPError(error.code, self.redact(error.message)) from None
            raise RuntimeError(self.redact(describe(error))) from None

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._open.close()

    def _shows_secret(self, error: Exception) -> bool:
        return self.redact(trace := "".join(traceback.format_exception(error))) != trace

    def _target(self) -> Any:
        """A FastMCP server in this process, or the description of one elsewhere."""
        entry, server = self._entry, self._source
        try:
            if "python" not in entry:
                return (StdioMCPServer if "command" in entry else RemoteMCPServer).model_validate(entry)
            if not isinstance(server, fastmcp.FastMCP):
                server = server(**entry.get("kwargs", {}))  # type: ignore[misc]
            elif entry.get("kwargs"):
                raise TypeError('"kwargs" needs a function that makes the server')
        except Exception as error:
            raise InputError(
                f"{self.field} cannot be set up ({self.redact(describe(error))}). Correct the entry."
            ) from (None if self._shows_secret(error) else error)
        if not isinstance(server, fastmcp.FastMCP):
            raise InputError(
                f"{self.field}.python must name a FastMCP server, or a function that returns one."
            )
        return server


def _http_client(headers: Any = None, auth: Any = None, **_: Any) -> httpx2.AsyncClient:
    """The usual client runs 100 calls at once, and drops those that queue for 30 s. We have deadlines."""
    limits = httpx2.Limits(max_connections=_MAX_SOCKETS, max_keepalive_connections=20)
    return httpx2.AsyncClient(headers=headers, auth=auth, timeout=None, limits=limits)
