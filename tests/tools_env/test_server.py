import asyncio
import logging
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from hypothesis import given, settings
from hypothesis import strategies as st

import tools_env
from tools_env.__main__ import main
from tools_env.world import EMBEDDED_MAP

pytestmark = pytest.mark.anyio

ROOT = str(Path(tools_env.__file__).parents[1])
ROUTE = {"origin": "A", "destination": "B"}
# Each tool's valid required arguments, its parameters that have defaults, and the rest.
SIGNATURES = {
    "map_search_places": (
        {"query": "cafe"},
        {"radius": 5000, "sort_by": "weight", "limit": 10},
        {"center", "region", "min_rating", "price_min", "price_max", "price_category"},
    ),
    "map_compute_routes": (
        ROUTE,
        {"intermediates": [], "modes": ["driving"], "traffic_aware": False},
        {"departure_time", "arrival_time", "preference"},
    ),
    "weather_forecast_days": ({"location": "A", "date": "2026-06-03"}, {"days": 1}, set()),
}


async def test_the_tools_have_travelbench_signatures(town):
    schemas = {tool.name: tool.input_schema for tool in await town.client.list_tools()}
    assert schemas.keys() == SIGNATURES.keys()
    for name, (required, defaults, others) in SIGNATURES.items():
        properties = schemas[name]["properties"]
        assert schemas[name]["required"] == list(required)
        assert {key: value["default"] for key, value in properties.items() if "default" in value} == defaults
        assert properties.keys() == {*required, *defaults, *others}


async def test_spellings_of_one_call_share_an_entry_in_a_bounded_cache(town_file):
    server = tools_env.create_server(town_file, cache_size=2)
    cache = (await server.get_tool("map_search_places")).answer
    async with Client(server) as client:
        for arguments, meta in [
            ({"query": "cafe", "center": "0,0.001"}, None),
            ({"query": " CAFÉ", "center": "0.00001, 0.0010", "radius": "5000", "region": None}, None),
            ({"query": "cafe", "limit": 10.0}, {"position": "0,0.001", "time": "2030-01-01T00:00"}),
        ]:
            await client.call_tool("map_search_places", arguments, meta=meta)
        assert (cache.cache_info().misses, cache.cache_info().hits) == (1, 2)
        for center in "ABC":
            await client.call_tool("map_search_places", {"query": "cafe", "center": center})
        assert (cache.cache_info().misses, cache.cache_info().currsize) == (4, 2)


async def test_concurrent_calls_keep_their_own_meta(town):
    calls = [
        town.search("cafe", limit=1, meta={"position": f"0,{0.003 + step / 1000}"}) for step in range(32)
    ]
    metres = [int(result.split(" | ")[2].removesuffix(" m")) for result in await asyncio.gather(*calls)]
    assert metres == [round(step * 111.195, -1) for step in range(32)]


LIKELY = ["A", "F", "0,0", "1e9,0", "9" * 190 + ",0", "x" * 999, "walking", "2026-06-04", "9999-12-31T23:59"]
SCALARS = st.sampled_from(LIKELY) | st.text() | st.integers() | st.floats(allow_nan=False) | st.booleans()


@st.composite
def careless_calls(draw):
    tool = draw(st.sampled_from(list(SIGNATURES)))
    required, defaults, others = SIGNATURES[tool]
    keys = st.sampled_from(sorted({*required, *defaults, *others, "unknown" * 99}))
    return tool, required | draw(st.dictionaries(keys, SCALARS | st.lists(SCALARS, max_size=2), max_size=2))


@settings(max_examples=300)
@given(call=careless_calls())
async def test_no_arguments_cause_a_log_message_or_a_long_error(town, call):
    tool, arguments = call
    logged = []
    handler = logging.Handler(logging.INFO)
    handler.emit = logged.append
    logging.getLogger("fastmcp").addHandler(handler)
    try:
        result = await town.call(tool, meta={"position": "0,0"}, **arguments)
    finally:
        logging.getLogger("fastmcp").removeHandler(handler)
    assert not logged
    assert not result.startswith("error: ") or len(result) < 210


async def test_the_command_serves_on_stdio(town_file, tmp_path):
    flags = ["-m", "tools_env", f"--osm={town_file}", "--now=2031-01-01T12:00"]
    environment = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    log = tmp_path / "stderr"
    transport = StdioTransport(sys.executable, flags, environment, ROOT, keep_alive=False, log_file=log)
    async with Client(transport) as client:
        found = await client.call_tool("map_search_places", {"query": "Pages"}, meta={"position": "0,0"})
        past = {"location": "A", "date": "2030-12-31"}
        refused = await client.call_tool("weather_forecast_days", past, raise_on_error=False)
    assert found.content[0].text == "Pages | book shop | 330 m | 0.0030,0.0000"
    assert refused.content[0].text == "date: must be from 2031-01-01 to 2031-01-16"
    assert log.read_text() == ""


@pytest.fixture
def http_url(town_file):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tools_env", f"--osm={town_file}", "--transport=http", f"--port={port}"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert f"http://127.0.0.1:{port}" in next(line for line in process.stderr if "running on" in line)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


async def test_the_command_serves_http_on_loopback(http_url):
    with anyio.fail_after(60):
        async with Client(http_url) as client:
            found = await client.call_tool("map_search_places", {"query": "Pages"}, meta={"position": "0,0"})
    assert found.content[0].text == "Pages | book shop | 330 m | 0.0030,0.0000"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.osm.pbf", None, "no such file"),
        ("empty.osm.pbf", b"", "PBF error"),
        ("truncated.osm.pbf", EMBEDDED_MAP.read_bytes()[:300_000], "PBF error"),
        ("places.csv", b"name,lat,lon", "format"),
        ("broken.osm", b"<osm version='0.6'><node id='x'", "XML"),
        ("bare.osm", b"<osm version='0.6'/>", "no streets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_map_ends_the_command_with_one_message(name, content, cause, tmp_path, monkeypatch):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content)
    monkeypatch.setattr(sys, "argv", ["tools_env", f"--osm={path}"])
    with pytest.raises(SystemExit, match=f"^{path}: .*{cause}.*$"):
        main()
