import datetime
import re

import pytest
from fastmcp import Client

import tools_env

pytestmark = pytest.mark.anyio


async def test_a_forecast_has_one_more_line_than_days_and_says_it_is_simulated(town):
    lines = (await town.forecast("A", "2026-06-18", days=15)).splitlines()
    assert [line[:10] for line in (lines[0], lines[-1])] == ["2026-06-18", "2026-07-03"]
    assert len(lines) == 16
    assert all(re.fullmatch(r"\S+ \| [a-z ]+ \| \d+°C to \d+°C \| simulated", line) for line in lines)


async def test_a_day_has_one_weather_however_it_is_asked_for(town):
    _, second = (await town.forecast("A", "2026-06-03")).splitlines()
    first, _ = (await town.forecast("0,0", "2026/6/4", meta={"time": "2026-05-30T10:00"})).splitlines()
    assert first == second


async def test_the_seed_decides_the_weather(town_file):
    async def forecast(seed):
        async with Client(tools_env.create_server(town_file, seed=seed)) as client:
            arguments = {"location": "A", "date": str(datetime.date.today() + datetime.timedelta(2))}
            return (await client.call_tool("weather_forecast_days", arguments | {"days": 9})).content

    assert await forecast(1) == await forecast(1) != await forecast(2)


async def test_a_cached_forecast_is_still_refused_once_its_day_has_passed(town):
    assert (await town.forecast("A", "2026-06-05")).startswith("2026-06-05")
    assert await town.forecast("A", "2026-06-05", meta={"time": "2026-06-06T00:00"}) == (
        "error: date: must be from 2026-06-06 to 2026-06-21"
    )


@pytest.mark.parametrize(
    ("location", "date", "arguments", "reason"),
    [
        ("A", "2026-06-19", {}, "date: must be from 2026-06-03 to 2026-06-18"),
        ("A", "tomorrow", {}, "date: must be YYYY-MM-DD"),
        ("A", "2026-06-31", {}, "date: day"),
        ("A", "2026-06-03", {"days": 0}, "days: must be greater than or equal to 1"),
        ("A", "2026-06-03", {"days": 16}, "days: must be less than or equal to 15"),
        ("A", "2026-06-03", {"meta": {"time": "soon"}}, "time: must be ISO 8601"),
        ("98.85,2.35", "2026-06-03", {}, "98.8500,2.3500 is not on Earth"),
        ("Xyzzy", "2026-06-03", {}, "unknown place 'xyzzy'"),
    ],
)
async def test_refusals(town, location, date, arguments, reason):
    assert (await town.forecast(location, date, **arguments)).startswith(f"error: {reason}")
