"""The config's tool servers, each reached from a thread of its own.

A server that blocks, hangs or dies can then stall neither the episodes' event loop nor the process's exit.
"""

import asyncio
import json
import threading
import urllib.parse
from collections.abc import Coroutine
from typing import Any

import fastmcp
import httpx2
from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_serializer, field_validator

from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object
from stagent_jax.settings import Settings

_KEYS = {
    "python": ["python", "kwargs"],
    "command": list(StdioMCPServer.model_fields),
    "url": list(RemoteMCPServer.model_fields),
}
_MAX_SOCKETS = 512  # Half of the usual limit on open files.
_DESKTOP_KEYS = ("autoApprove", "alwaysAllow")  # Editors save these, and they mean nothing here.


class ToolsConfig(Settings):
    servers: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """An `mcpServers` mapping. Each entry has "command" and "args" (stdio), "url" (HTTP), or "python"
    (`module:name` or `file.py:name`, in this process) with optional "kwargs". Add "cache": true, or a list of
    tools, if the same arguments and `meta` always give the same result. Add "session":
    "episode" if the tools have state that episodes must not share."""
    meta: tuple[str, ...] = ()
    """The fields of a query's row that tools are sent in each call's `_meta`, and that an LLM judge sees."""
    deadline: PositiveFloat = 60.0
    """Seconds after which a call gives an error result."""
    start_deadline: PositiveFloat = 120.0
    """Seconds that a server may take to start and list its tools."""
    max_outage: PositiveFloat = 600.0
    """Seconds for which a server may be out of reach, or lose every call, before the run stops."""
    max_result_chars: PositiveInt = 8000
    """Longer results are cut, and say so."""
    cache_size: NonNegativeInt = 20_000
    """Results kept for each tool that allows it."""

    @field_validator("servers", mode="before")
    @classmethod
    def _unwrap(cls, servers: Any) -> Any:
        return servers.get("mcpServers", servers) if isinstance(servers, dict) else servers

    @field_serializer("servers", when_used="json")
    def _hide_credentials(self, servers: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """A stored config has no environment, headers or token, and only the host of any URL."""

        def stored(name: str, value: Any) -> Any:
            if name in ("env", "headers", "auth", "authentication"):
                return "hidden"
            if isinstance(value, dict):
                return {key: stored(key, item) for key, item in value.items()}
            if name == "url" or str(value).startswith(("http://", "https://")):
                return urllib.parse.urlsplit(str(value)).hostname
            return value

        return json.loads(json.dumps({key: stored("", entry) for key, entry in servers.items()}, default=str))


class Server:
    """One entry of `tools.servers`."""

    def __init__(self, name: str, entry: dict[str, Any]) -> None:
        self.field = f"tools.servers.{name}"
        _check_entry(self.field, entry)
        self.per_episode = entry.get("session") == "episode"
        self.cache: bool | list[str] = entry.get("cache", False)
        self._entry = entry
        self._source = (
            load_object(str(entry["python"]), f"{self.field}.python") if "python" in entry else None
        )
        self._shared = self._target()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name=f"mcp-{name}", daemon=True).start()

    def client(self) -> fastmcp.Client:
        """A client that is not yet connected. It may be used only in `run`."""
        target = self._target() if self.per_episode else self._shared
        transport = target if isinstance(target, fastmcp.FastMCP) else target.to_transport()
        if "url" in self._entry:
            transport.httpx_client_factory = _http_client  # type: ignore[union-attr]
        # From 2026-07-28 on, MCP has no sessions. The older handshake still opens one.
        return fastmcp.Client(transport, mode="legacy" if self.per_episode else "auto")

    async def run[T](self, work: Coroutine[Any, Any, T], seconds: float) -> T:
        """Runs `work` on this server's thread, and gives up on it in time even if that thread is stuck."""
        return await asyncio.wait_for(
            asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop)), seconds
        )

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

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
                f"{self.field} cannot be set up ({describe(error)}). Correct the entry."
            ) from error
        if not isinstance(server, fastmcp.FastMCP):
            raise InputError(
                f"{self.field}.python must name a FastMCP server, or a function that returns one."
            )
        return server


def _http_client(headers: Any = None, auth: Any = None, **_: Any) -> httpx2.AsyncClient:
    """The usual client runs 100 calls at once, and drops those that queue for 30 s. We have deadlines."""
    limits = httpx2.Limits(max_connections=_MAX_SOCKETS, max_keepalive_connections=20)
    return httpx2.AsyncClient(headers=headers, auth=auth, timeout=None, limits=limits)


def _check_entry(field: str, entry: dict[str, Any]) -> None:
    kinds = entry.keys() & _KEYS.keys()
    if len(kinds) != 1:
        raise InputError(f'{field} must have exactly one of "python", "command" and "url".')
    known = [*_KEYS[kinds.pop()], "cache", "session"]
    for key, value in entry.items():
        if key not in (*known, *_DESKTOP_KEYS) and (key, value) != ("disabled", False):
            raise InputError(f'{field} has the unknown key "{key}". It may have: {", ".join(known)}.')
    if not isinstance(entry.get("cache", False), bool | list | tuple):
        raise InputError(f"{field}.cache must be true, false or a list of tools.")
    if entry.get("session", "shared") not in ("shared", "episode"):
        raise InputError(f'{field}.session must be "shared" or "episode".')
    if entry.get("cache") and entry.get("session") == "episode":
        raise InputError(f"{field} cannot both share cached results and keep episodes apart. Remove one.")
