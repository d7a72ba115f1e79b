import contextlib
import datetime
from pathlib import Path

import pytest
from fastmcp import Client

import tools_env

NOW = datetime.datetime(2026, 6, 3, 3, 0)  # A Wednesday night.
PUBLIC_DATA = Path(__file__).parents[3] / "shared" / "data"


def public(pattern):
    """A file of public data that is kept beside the repository. Without it the test is skipped."""
    return next(PUBLIC_DATA.glob(pattern), None) or pytest.skip(f"{pattern} is not in ../shared/data")


@contextlib.asynccontextmanager
async def serve(osm=None, now=NOW, **options):
    async with Client(tools_env.create_server(osm, now=now, **options)) as client:
        yield Tools(client)


class Tools:
    """Calls tools through an MCP client, and checks that each result is plain text alone."""

    def __init__(self, client):
        self.client = client

    async def call(self, tool, meta=None, **arguments):
        result = await self.client.call_tool(tool, arguments, meta=meta, raise_on_error=False)
        (block,) = result.content
        assert result.structured_content is None
        return f"error: {block.text}" if result.is_error else block.text

    async def search(self, query, **arguments):
        return await self.call("map_search_places", query=query, **arguments)

    async def route(self, origin, destination, **arguments):
        return await self.call("map_compute_routes", origin=origin, destination=destination, **arguments)

    async def forecast(self, location, date, **arguments):
        return await self.call("weather_forecast_days", location=location, date=date, **arguments)
