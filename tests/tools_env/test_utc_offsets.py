"""A time with an offset is an instant. One without is what the clocks show there."""

import pytest

from tests.tools_env.support import serve

pytestmark = pytest.mark.anyio

ONE_INSTANT = ["2026-06-01T09:30", "2026-06-01T06:30Z", "2026-06-01T09:30+03:00", "2026-05-31T23:30-07:00"]
ENDS = {"origin": "60.1650,24.9400", "destination": "60.1750,24.9520"}


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("map_search_places", {"query": "Fysio7", "center": "60.1688,24.9385"}, "open now"),
        ("weather_current_conditions", {"location": "Helsinki"}, "2026-06-01 09:30"),
        ("weather_forecast_days", {"location": "Helsinki", "date": "2026-05-31"}, "from 2026-06-01"),
        ("map_compute_routes", ENDS | {"traffic_aware": True}, "arrive 2026-06-01 09:3"),
    ],
)
async def test_a_calls_time_is_read_on_the_maps_clocks(helsinki, tool, arguments, expected):
    (result,) = {await helsinki.call(tool, {"time": time}, **arguments) for time in ONE_INSTANT}
    assert expected in result
    async with serve(now=ONE_INSTANT[-1]) as tools:
        assert await tools.call(tool, **arguments) == result


@pytest.mark.parametrize("end", ["departure_time", "arrival_time"])
async def test_so_is_a_routes(helsinki, end):
    arguments = ENDS | {"modes": ["driving", "transit"], "traffic_aware": True}
    (result,) = {await helsinki.route(**arguments, **{end: time}) for time in ONE_INSTANT}
    assert result.count("2026-06-01 09:") == 2


async def test_a_trip_outlasts_a_change_of_the_clocks(helsinki):
    result = await helsinki.route(**ENDS, modes=["walking"], departure_time="2026-03-29T02:55")
    assert "arrive 2026-03-29 04:" in result


async def test_each_end_of_a_drive_has_its_own_clocks():
    async with serve(countries=["FI", "SE"]) as tools:
        there = await tools.route("Tornio", "Luleå", departure_time="2026-06-01T12:00")
        back = await tools.route("Luleå", "Tornio", arrival_time="2026-06-01T09:00Z")
    assert " | 1 h" in there and "arrive 2026-06-01 12:" in there and "leave 2026-06-01 09:" in back
