import asyncio
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from hypothesis import given, settings
from hypothesis import strategies as st

import tools_env
from tests.tools_env.support import NOW, Tools
from tools_env.__main__ import main
from tools_env.world import EMBEDDED_MAP

pytestmark = pytest.mark.anyio

ROOT = str(Path(tools_env.__file__).parents[1])
HERE = {"position": "60.1700,24.9440"}
ENDS = {"origin": "Ateneum", "destination": "Kiasma"}
TRIP = {"origin": "Helsinki", "destination": "Oulu", "date": "2026-06-03"}
FILTERS = {"min_rating", "price_min", "price_max", "price_category"}
# Each tool's valid required arguments, its parameters that have defaults, and the rest.
SIGNATURES = {
    "map_search_places": (
        {"query": "cafe"},
        {"radius": 5000, "sort_by": "weight", "limit": 10},
        {"center", "region", *FILTERS},
    ),
    "map_compute_routes": (
        ENDS,
        {"intermediates": [], "modes": ["driving"], "traffic_aware": False},
        {"departure_time", "arrival_time", "preference"},
    ),
    "map_search_along_route": (
        {"query": "cafe", **ENDS},
        {"transport_mode": "driving", "limit": 10},
        {"buffer_radius"},
    ),
    "map_search_central_places": (
        {"query": "cafe", "origins": ["Ateneum", "Kiasma"]},
        {"radius": 10000, "sort_by": "balanced", "limit": 10},
        FILTERS,
    ),
    "map_search_ranking_list": (
        {"query": "museum", "region": "Helsinki"},
        {"max_lists": 5, "max_items": 3},
        set(),
    ),
    "travel_search_flights": (TRIP, {"days": 0}, set()),
    "travel_search_trains": (TRIP, {"days": 0}, set()),
    "weather_current_conditions": ({"location": "Oulu"}, {}, set()),
    "weather_forecast_days": ({"location": "Oulu", "date": "2026-06-03"}, {"days": 1}, set()),
    "web_search": ({"query": "population of Oulu"}, {}, set()),
}
CHOICES = {
    ("map_search_places", "sort_by"): "weight distance rating:d price:a price:d",
    ("map_search_places", "price_category"): "average_cost price",
    ("map_compute_routes", "modes"): "driving walking bicycling transit motorcycle truck",
    ("map_compute_routes", "preference"): "prefer_highways avoid_highways avoid_tolls prefer_main_roads "
    "avoid_highways+avoid_tolls",
    ("map_search_along_route", "transport_mode"): "driving walking",
    ("map_search_central_places", "sort_by"): "balanced min_max_distance total_distance",
    ("map_search_central_places", "price_category"): "average_cost price",
}
RANGES = {
    ("map_search_places", "radius"): (100, 20000),
    ("map_search_ranking_list", "max_lists"): (1, 10),
    ("map_search_ranking_list", "max_items"): (1, 20),
    ("travel_search_flights", "days"): (0, 15),
    ("travel_search_trains", "days"): (0, 15),
    ("weather_forecast_days", "days"): (1, 15),
}


async def test_the_tools_have_travelbench_signatures(helsinki):
    schemas = {tool.name: tool.input_schema for tool in await helsinki.client.list_tools()}
    assert schemas.keys() == SIGNATURES.keys()
    for name, (required, defaults, others) in SIGNATURES.items():
        properties = schemas[name]["properties"]
        assert schemas[name]["required"] == list(required)
        assert {key: value["default"] for key, value in properties.items() if "default" in value} == defaults
        assert properties.keys() == {*required, *defaults, *others}
    for (name, key), choices in CHOICES.items():
        parameter = schemas[name]["properties"][key]
        assert parameter.get("items", parameter)["enum"] == choices.split()
    for (name, key), ends in RANGES.items():
        parameter = schemas[name]["properties"][key]
        assert (parameter["minimum"], parameter["maximum"]) == ends


async def test_no_description_calls_a_tool_simulated_since_a_live_service_may_answer_it(helsinki):
    for tool in await helsinki.client.list_tools():
        assert "simulated" not in f"{tool.description} {tool.input_schema}"


async def test_concurrent_calls_keep_their_own_meta(town):
    calls = [
        town.search("cafe", limit=1, meta={"position": f"0,{0.003 + step / 1000}"}) for step in range(32)
    ]
    metres = [int(result.split(" | ")[2].removesuffix(" m")) for result in await asyncio.gather(*calls)]
    assert metres == [round(step * 111.195, -1) for step in range(32)]


# Values that a parameter may well be given, so that many calls get past validation.
LOCATIONS = st.sampled_from(
    ["Ateneum", "Kiasma", "Helsinki", "Kluuvi", "Tampere", "北京", "HEL", "Paris", "90,180", "-90,-180"]
) | st.builds("{},{}".format, st.floats(60.16, 60.18), st.floats(24.93, 24.96))
TIMES = st.sampled_from(
    ["2026-06-04T08:00", "1900-01-01T00:00", "2999-12-31T23:59", "2026-03-29T03:30+02:00"]
)
LIKELY = {
    "query": st.sampled_from(
        ["cafe", "charger", "sights", "bar open now", "药店", "cafe in Kluuvi", "?", "of"]
    ),
    "date": st.sampled_from(["2026-06-18", "2026/10/25", "1900-01-01", "2999-12-31", "2026-02-30"]),
    "traffic_aware": st.booleans(),
    **dict.fromkeys(["center", "region", "origin", "destination", "location"], LOCATIONS),
    **dict.fromkeys(["origins", "intermediates"], st.lists(LOCATIONS, max_size=3)),
    **dict.fromkeys(["departure_time", "arrival_time"], TIMES),
}
NUMBERS = st.sampled_from([0, 1, 2, 10, 15, 100, 20000])
SCALARS = (
    st.sampled_from(["1e9,0", "9" * 190 + ",0", "x" * 999, "nan,nan", "9999-12-31T23:59", None])
    | st.text()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.booleans()
)
CARELESS = SCALARS | st.lists(SCALARS, max_size=2) | st.just({"lat": 60})


def calls(tool):
    """Arguments and `_meta`, of which at most one value is careless."""
    required, defaults, others = SIGNATURES[tool]
    likely = {key: LIKELY.get(key, NUMBERS) for key in sorted({*required, *defaults, *others})}
    for (name, key), choices in CHOICES.items():
        if name == tool:
            choice = st.sampled_from(choices.split())
            likely[key] = st.lists(choice, min_size=1, max_size=2) if key == "modes" else choice
    likely |= {"time": TIMES, "position": LOCATIONS}
    sound = st.one_of(st.tuples(st.just(key), values) for key, values in likely.items())
    careless = st.tuples(st.sampled_from([*likely, "unknown" * 99]), CARELESS)
    return st.builds(
        lambda some, others: required | HERE | dict(some + others),
        st.lists(sound, max_size=3),
        st.just([]) | st.lists(careless, max_size=1),
    )


@settings(max_examples=600)
@given(call=st.one_of(st.tuples(st.just(tool), calls(tool)) for tool in SIGNATURES))
async def test_no_call_causes_a_crash_a_log_message_or_a_long_error(helsinki, call):
    tool, arguments = call
    meta = {key: arguments.pop(key, None) for key in ("time", "position")}
    logged = []  # FastMCP logs every exception that a tool lets out.
    handler = logging.Handler(logging.INFO)
    handler.emit = logged.append
    logging.getLogger("fastmcp").addHandler(handler)
    try:
        result = await helsinki.call(tool, meta=meta, **arguments)
    finally:
        logging.getLogger("fastmcp").removeHandler(handler)
    assert not logged
    assert result and (not result.startswith("error: ") or len(result) < 210)


async def every_result(tools):
    results = [await tools.call(tool, HERE, **required) for tool, (required, _, _) in SIGNATURES.items()]
    assert all(" | " in result and not result.startswith(("error", "no ")) for result in results), results
    return results


async def test_the_command_serves_every_tool_on_stdio(helsinki, tmp_path):
    expected = await every_result(helsinki)
    flags = ["-m", "tools_env", f"--now={NOW.isoformat()}"]
    environment = {name: os.environ[name] for name in ("FASTMCP_CHECK_FOR_UPDATES", "TOOLS_ENV_CACHE")}
    log = tmp_path / "stderr"
    transport = StdioTransport(sys.executable, flags, environment, ROOT, keep_alive=False, log_file=log)
    async with Client(transport) as client:
        assert await every_result(Tools(client)) == expected
        refused = await Tools(client).forecast("Oulu", "2026-06-02")
    assert refused == "error: date: must be from 2026-06-03 to 2026-06-18"
    assert log.read_text() == ""


@pytest.fixture
def http_url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tools_env", f"--now={NOW}", "--transport=http", f"--port={port}"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert f"http://127.0.0.1:{port}" in next(line for line in process.stderr if "running on" in line)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


async def test_the_command_serves_every_tool_over_http_to_its_own_machine_only(helsinki, http_url):
    expected = await every_result(helsinki)
    with anyio.fail_after(120):
        async with Client(http_url) as client:
            assert await every_result(Tools(client)) == expected
        async with httpx2.AsyncClient(timeout=None) as http:
            for headers, status in [
                ({"host": "page.example"}, 421),
                ({"origin": "http://page.example"}, 403),
            ]:
                assert (await http.post(http_url, json={}, headers=headers)).status_code == status


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        *(
            (f"--{name.replace('_', '-')}=absent", f"absent: no such file. .* `{name}`")
            for name in ("places", "gtfs", "air_routes", "climate", "corpus")
        ),
        ("--now=noon", "now must be ISO 8601"),
        ("--cache-size=-1", "cache_size is -1"),
        ("--countries=FI,XX", "XX"),
        ("--searxng=nowhere", "live.searxng.url: must be an address"),
    ],
)
def test_a_bad_flag_ends_the_command_with_one_message(flag, message, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tools_env", flag])
    with pytest.raises(SystemExit, match=message):
        main()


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
