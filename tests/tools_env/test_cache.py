import asyncio

import pytest

from tests.tools_env.support import serve
from tools_env.cache import Cache
from tools_env.errors import RefusalError

pytestmark = pytest.mark.anyio

ENDS = {"origin": "Ateneum", "destination": "Kiasma"}
TRIP = {"origin": "Helsinki", "destination": "Oulu", "date": "2026-06-03"}
TRIP_AGAIN = {"origin": "HELSINKI ", "destination": "oulu", "date": "2026年6月3日", "days": "0"}
FORECAST = {"location": "Oulu", "date": "2026-06-05"}


async def is_hit(tools, tool, arguments, **meta):
    return (await tools.client.call_tool(tool, arguments, meta=meta or None)).meta["cache_hit"]


@pytest.mark.parametrize(
    ("tool", "first", "same", "change"),
    [
        (
            "map_search_places",
            {"query": "cafe", "center": "60.17,24.944"},
            {
                "query": " CAFÉ",
                "center": "60.17001, 24.9440",
                "radius": "5000",
                "region": None,
                "limit": 10.0,
            },
            {"radius": 4999},
        ),
        (
            "map_compute_routes",
            ENDS | {"departure_time": "2026-06-03T09:30"},
            ENDS | {"departure_time": "2026-06-03 09:30:00", "modes": ["driving", "driving"]},
            {"modes": ["walking"]},
        ),
        (
            "map_search_along_route",
            ENDS | {"query": "book shop"},
            ENDS | {"query": "Book  shop", "buffer_radius": 2000},
            {"buffer_radius": 500},
        ),
        (
            "map_search_central_places",
            {"query": "bar", "origins": ["Ateneum", "Kiasma"]},
            {"query": "BAR", "origins": ["ateneum", " KIASMA"], "sort_by": "balanced"},
            {"origins": ["Kiasma", "Ateneum"]},
        ),
        (
            "map_search_ranking_list",
            {"query": "museum", "region": "Helsinki"},
            {"region": "helsinki", "query": "Museum", "max_items": "3"},
            {"max_items": 2},
        ),
        ("travel_search_flights", TRIP, TRIP_AGAIN, {"days": 1}),
        ("travel_search_trains", TRIP, TRIP_AGAIN, {"date": "2026-06-04"}),
        (
            "weather_current_conditions",
            {"location": "Jyväskylä"},
            {"location": "jyvaskyla"},
            {"location": "Oulu"},
        ),
        ("weather_forecast_days", FORECAST, {"location": "OULU", "date": "2026/6/5", "days": 1}, {"days": 2}),
        ("web_search", {"query": "Oulu airport"}, {"query": "oulu\tairport "}, {"query": "Oulu"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_spellings_of_one_call_share_an_entry(helsinki, tool, first, same, change):
    assert [await is_hit(helsinki, tool, call) for call in (first, same, first | change)] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("tool", "arguments", "same", "other"),
    [
        ("map_search_places", {"query": "cafe"}, {"time": "2026-06-03T09:30:59"}, {"position": "0,0.001"}),
        (
            "map_search_places",
            {"query": "cafe", "center": "B"},
            {"position": "C"},
            {"time": "2026-06-03T09:31"},
        ),
        (
            "weather_current_conditions",
            {"location": "A"},
            {"time": "2026-06-03T09:44"},
            {"time": "2026-06-03T09:45"},
        ),
        ("weather_forecast_days", FORECAST, {"time": "2026-06-03T23:59"}, {"time": "2026-06-04T00:00"}),
    ],
)
async def test_time_and_position_are_in_the_key_where_they_matter(town, tool, arguments, same, other):
    meta = {"time": "2026-06-03T09:30", "position": "A"}
    hits = [await is_hit(town, tool, arguments, **meta | change) for change in ({}, same, other)]
    assert hits == [False, True, False]


async def test_each_tool_keeps_its_own_most_recent_results(town_file):
    async with serve(town_file, cache_size=2) as tools:
        route = "map_compute_routes", {"origin": "A", "destination": "B"}
        await is_hit(tools, *route)
        hits = [await is_hit(tools, "map_search_places", {"query": "cafe", "center": c}) for c in "ABACAB"]
        assert hits == [False, False, True, False, True, False]
        assert await is_hit(tools, *route, time="2030-01-01T12:00", position="C")


async def test_a_result_by_the_real_clock_says_how_long_it_lasts(town_file):
    async with serve(town_file, now=None) as tools:
        call = "map_compute_routes", {"origin": "A", "destination": "B"}
        assert (await tools.client.call_tool(*call)).meta["max_age"] == 60
        assert "max_age" not in (await tools.client.call_tool(*call, meta={"time": "2026-06-03"})).meta


class Slow:
    """A computation that waits to be released."""

    def __init__(self, outcome="done"):
        self.outcome, self.runs, self.release = outcome, 0, asyncio.Event()

    async def __call__(self):
        self.runs += 1
        await self.release.wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    async def callers(self, cache, count):
        tasks = [asyncio.create_task(cache.get("key", self)) for _ in range(count)]
        await asyncio.sleep(0)
        return tasks


@pytest.mark.parametrize(("size", "kept"), [(8, True), (0, False)])
async def test_identical_calls_in_flight_share_one_execution(size, kept):
    cache, slow = Cache(size), Slow()
    tasks = await slow.callers(cache, 256)
    slow.release.set()
    assert await asyncio.gather(*tasks) == [("done", False)] + [("done", True)] * 255
    assert slow.runs == 1
    assert await cache.get("key", slow) == ("done", kept)


async def test_a_caller_that_leaves_does_not_cancel_the_others():
    cache, slow = Cache(8), Slow()
    first, second = await slow.callers(cache, 2)
    first.cancel()
    await asyncio.sleep(0)
    slow.release.set()
    assert (await second, slow.runs) == (("done", True), 1)


async def test_a_failure_is_shared_but_not_kept():
    cache, slow = Cache(8), Slow(RefusalError("no"))
    tasks = await slow.callers(cache, 3)
    slow.release.set()
    assert await asyncio.gather(*tasks, return_exceptions=True) == [slow.outcome] * 3
    slow.outcome = "done"
    assert (await cache.get("key", slow), slow.runs) == (("done", False), 2)
