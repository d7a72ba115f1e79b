"""An MCP server whose tools are slow, large or broken on request. As a script it serves on stdio."""

import asyncio
import itertools
import os
import time

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError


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
    def situation(context: Context) -> str:
        meta = context.request_context.meta
        return f"{meta['time']} at {meta['position']}"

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
    create().run(show_banner=False)
