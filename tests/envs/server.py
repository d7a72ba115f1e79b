"""An MCP server whose tools are slow, large or broken on request. A script on stdio, or on a given port."""

import asyncio
import itertools
import os
import sys
import time

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import ToolResult


def create():
    server, counter = FastMCP("test"), itertools.count(1)

    @server.tool
    async def echo(text: str, delay: float = 0, times: int = 1) -> str:
        await asyncio.sleep(delay)
        return text * times

    @server.tool
    def count(fail: bool = False) -> str:
        if fail:
            raise ToolError(f"failure {next(counter)}")
        return str(next(counter))

    @server.tool
    def fresh(max_age: float) -> ToolResult:
        return ToolResult(str(next(counter)), meta={"max_age": max_age})

    @server.tool
    async def remember(word: str, context: Context) -> str:
        words = f"{await context.get_state('words') or ''}{word}"
        await context.set_state("words", words)
        return words

    @server.tool
    async def crowd(size: int) -> str:
        """Never answers, and ends the process once `size` such calls are in it."""
        if next(counter) == size:
            os._exit(1)
        await asyncio.sleep(3600)

    @server.tool
    def situation(context: Context) -> str:
        meta = context.request_context.meta
        return ", ".join(f"{key}={meta[key]}" for key in ("account", "plan", "secret") if key in meta)

    @server.tool
    def hang() -> str:
        time.sleep(3600)

    @server.tool
    async def block() -> str:
        time.sleep(3600)  # noqa: ASYNC251

    @server.tool
    def die() -> str:
        os._exit(1)

    return server


if __name__ == "__main__":
    http = {"transport": "http", "port": int(sys.argv[1]), "log_level": "ERROR"} if sys.argv[1:] else {}
    create().run(show_banner=False, **http)
