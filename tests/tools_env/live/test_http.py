"""Failures, limits and keys, which every service meets in the same layer."""

import asyncio
import email.utils
import gzip
import itertools
import logging
import socket
import time

import pytest
from fastmcp import Client

import tools_env
from stagent_jax.envs.servers import ToolsConfig
from stagent_jax.envs.toolbox import LostCallError, Toolbox
from tests.tools_env.live.stand_ins import HANG_UP, HOME, KEY, SILENCE, Raw, as_json, failure, live, settings
from tests.tools_env.support import NOW, Tools, serve
from tools_env.live.http import MAX_BYTES

pytestmark = pytest.mark.anyio

FIRST = "Page 0 | On "


def web(tools, query="ferries"):
    return tools.call("web_search", query=query)


@pytest.mark.parametrize("fault", [Raw(status=500), Raw(status=503), Raw(status=429), HANG_UP])
async def test_a_passing_fault_is_retried(searxng, fault, no_backoff):
    searxng.script.extend([fault] * 3)
    async with live(searxng) as tools:
        assert (await web(tools)).startswith(FIRST)
    assert len(searxng.seen) == 4


async def test_retries_back_off_and_end_and_the_failure_is_not_cached(searxng):
    searxng.script.extend([Raw(status=502)] * 3)
    async with live(searxng, attempts=3) as tools:
        assert await web(tools) == "error: SearXNG answered HTTP 502"
        first, second, third = (seen.time for seen in searxng.seen)
        assert second - first >= 0.25 and third - second >= 0.5
        assert (await web(tools)).startswith(FIRST)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Raw(status=404), "answered HTTP 404"),
        (Raw(status=302, headers=[("Location", "/search?q=x&format=json")]), "answered HTTP 302"),
        (Raw(b"<html>\nWelcome"), "sent something other than JSON"),
        (Raw(b""), "sent something other than JSON"),
        (Raw(b'{"results": [{"url": "\xff"}]}'), "sent something other than JSON"),
        (Raw(b"[" * 100_000), "sent something other than JSON"),
        (Raw(b"junk", headers=[("Content-Encoding", "gzip")]), "cannot be read (DecodingError)"),
        ([1, 2], "sent unexpected JSON, at its top"),
        ({"results": [{"title": 5}]}, "sent unexpected JSON, at results.0.title"),
        (
            Raw(gzip.compress(b" " * (MAX_BYTES + 1), 1), 200, [("Content-Encoding", "gzip")]),
            "sent more than 8 MiB",
        ),
    ],
)
async def test_a_lasting_fault_is_one_line_and_is_not_retried(searxng, reply, reason):
    searxng.script.append(reply)
    async with live(searxng) as tools:
        assert await web(tools) == f"error: SearXNG {reason}"
    assert len(searxng.seen) == 1


async def test_a_service_that_is_down_is_named(no_backoff):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with serve(
            live={"searxng": f"http://127.0.0.1:{deaf.getsockname()[1]}", "attempts": 1}
        ) as tools:
            assert await web(tools) == "error: SearXNG cannot be reached (ConnectError)"


async def test_retry_after_holds_back_every_call(searxng, no_backoff):
    searxng.script.append(Raw(status=429, headers=[("Retry-After", "0.4")]))
    async with live(searxng, attempts=1) as tools:
        assert await web(tools) == "error: SearXNG answered HTTP 429"
        assert (await web(tools, "another")).startswith(FIRST)
    assert searxng.seen[1].time - searxng.seen[0].time >= 0.4


@pytest.mark.parametrize("spell", [str, lambda wait: email.utils.formatdate(time.time() + wait, usegmt=True)])
async def test_a_pause_beyond_the_deadline_fails_at_once(searxng, spell, no_backoff):
    searxng.script.append(Raw(status=503, headers=[("Retry-After", spell(595))]))
    async with live(searxng) as tools:
        assert (await web(tools)).startswith("error: SearXNG asks for a pause of 5")
    assert len(searxng.seen) == 1


async def test_requests_keep_to_the_rate_and_retries_count(searxng, no_backoff):
    searxng.script.extend([Raw(status=500)] * 2)
    async with live(searxng, per_second=20) as tools:
        await web(tools, "warm")
        start = time.monotonic()
        searxng.script.extend([Raw(status=500)] * 2)
        results = await asyncio.gather(*(web(tools, f"query {n}") for n in range(6)))
    assert all(result.startswith(FIRST) for result in results)
    assert len(searxng.seen) == 3 + 8
    assert all(seen.time - start >= n / 20 - 0.001 for n, seen in enumerate(searxng.seen[3:]))


async def test_one_deadline_covers_all_of_a_calls_requests(amap):
    async with live(amap, per_second=5, deadline=0.3) as tools:
        assert (
            await tools.route("西单", "北海", intermediates=["东单"])
            == "error: Amap gave no result within 0.3 s"
        )
    assert not amap.asked("driving")


async def test_a_silent_service_meets_the_deadline(searxng):
    searxng.script.extend([SILENCE] * 4)
    async with live(searxng, deadline=0.2) as tools:
        assert await web(tools) == "error: SearXNG gave no result within 0.2 s"


async def test_identical_calls_cost_one_request_an_hour(searxng):
    async with live(searxng) as tools:
        await asyncio.gather(*(web(tools, query) for query in ["Ferries", " ferries"] * 10))
        assert len(searxng.seen) == 1
        await tools.call("web_search", meta={"time": "2026-06-03T04:00"}, query="ferries")
        assert len(searxng.seen) == 2


async def test_keys_appear_in_no_log_error_or_recording(amap, open_meteo, monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("OPEN_METEO_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    amap.script.extend(
        [failure(10013, f"{KEY} is gone"), Raw(status=301, headers=[("Location", f"/?key={KEY}")])]
    )
    open_meteo.script.append(as_json({"error": True, "reason": f"Cannot read {KEY}"}, 400))
    async with live(amap, open_meteo, record=str(tmp_path / "run.jsonl")) as tools:
        results = [await tools.route("西单", "东单") for _ in range(3)]
        results.append(await tools.call("weather_current_conditions", location=HOME))
    assert results == [
        "error: Amap failed (10013 *** is gone)",
        "error: Amap answered HTTP 301",
        "driving | 3000 m | 5 min",
        "error: Open-Meteo: Cannot read ***",
    ]
    assert open_meteo.seen[0].query["apikey"] == KEY
    assert "apikey=***" in caplog.text and "/?key=***" in caplog.text
    assert KEY not in caplog.text + (tmp_path / "run.jsonl").read_text()


@pytest.mark.filterwarnings("error")
def test_a_server_is_used_again_from_another_event_loop(searxng):
    server = tools_env.create_server(now=NOW, live=settings(searxng))

    async def connect(*queries):
        async with Client(server) as client:
            return await asyncio.gather(*(web(Tools(client), query) for query in queries))

    results = [asyncio.run(connect(f"a{n}", f"b{n}", f"c{n}")) for n in range(3)]
    assert [result.startswith(FIRST) for result in itertools.chain(*results)] == [True] * 9


async def test_a_services_outage_is_a_lost_call_and_a_wrong_argument_is_not(searxng):
    searxng.script.append(Raw(status=503))
    entry = {"python": "tools_env:create_server", "kwargs": {"live": settings(searxng, attempts=1)}}
    async with Toolbox(ToolsConfig(servers={"travel": entry})) as tools:
        with pytest.raises(LostCallError, match="SearXNG answered HTTP 503"):
            await tools.call("web_search", {"query": "ferries"}, {})
        assert not (await tools.call("web_search", {}, {})).ok
