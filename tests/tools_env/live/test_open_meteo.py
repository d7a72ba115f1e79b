import pytest

import tools_env
from tests.tools_env.live.stand_ins import Raw, as_json, live

pytestmark = pytest.mark.anyio


@pytest.fixture
async def tools(open_meteo):
    async with live(open_meteo) as tools:
        yield tools


def current(tools, location="60.17,24.94"):
    return tools.call("weather_current_conditions", location=location)


def test_it_is_credited_when_it_is_on(open_meteo):
    assert "Open-Meteo" in tools_env.create_server(live={"open_meteo": open_meteo.url}).instructions
    assert "Open-Meteo" not in tools_env.create_server().instructions


async def test_current_conditions_of_a_named_city(tools, open_meteo):
    assert await current(tools, "Tokyo") == "2026-06-03 09:30 | light rain | 14°C | wind 4 m/s"
    (query,) = open_meteo.asked("/v1/forecast")
    assert (round(float(query["latitude"])), round(float(query["longitude"]))) == (36, 140)
    assert "apikey" not in query


async def test_a_forecast_has_the_days_asked_for(tools):
    assert (await tools.forecast("60.17,24.94", "2026-06-03", days=3)).splitlines() == [
        "2026-06-03 | clear | 0°C to 14°C",
        "2026-06-04 | cloudy | 1°C to 15°C",
        "2026-06-05 | thunderstorm | 2°C to 16°C",
        "2026-06-06 | heavy snow | 3°C to 17°C",
    ]
    assert (await tools.forecast("60.17,24.94", "2026-06-18")).splitlines() == [
        "2026-06-18 | heavy snow | 15°C to 29°C",
        "2026-06-19 | no forecast",
    ]


async def test_a_day_that_the_service_has_left_behind_is_refused(tools):
    result = await tools.forecast("60.17,24.94", "2025-10-01", meta={"time": "2025-10-01T10:00"})
    assert result == "error: date: the forecast covers 2026-06-02 to 2026-06-18"


async def test_nulls_and_new_codes_stay_unknown(tools, open_meteo):
    daily = {"time": ["2026-06-03", "2026-06-04"], "weather_code": [42, 0], "temperature_2m_min": [1, None]}
    seen = {"time": "2026-06-03T09:30", "weather_code": None, "temperature_2m": -0.2, "wind_speed_10m": None}
    open_meteo.script.extend([{"daily": daily | {"temperature_2m_max": [2, 3]}}, {"current": seen}])
    result = await tools.forecast("60.17,24.94", "2026-06-03")
    assert result == "2026-06-03 | sky unknown | 1°C to 2°C\n2026-06-04 | no forecast"
    assert await current(tools) == "2026-06-03 09:30 | sky unknown | 0°C | wind unknown"
    open_meteo.script.append({"daily": daily | {"temperature_2m_max": [2]}})
    assert await tools.forecast("1,1", "2026-06-03") == "error: Open-Meteo sent unexpected JSON, at daily"


@pytest.mark.parametrize(
    ("status", "reason"), [(400, "No data is available"), (429, "Daily API request limit exceeded.")]
)
async def test_its_reason_is_passed_on_without_a_retry(tools, open_meteo, status, reason):
    open_meteo.script.append(as_json({"error": True, "reason": reason}, status))
    assert await current(tools) == f"error: Open-Meteo: {reason}"
    assert len(open_meteo.seen) == 1


async def test_the_limit_of_a_minute_is_retried(tools, open_meteo, no_backoff):
    limit = as_json({"error": True, "reason": "Minutely API request limit exceeded."}, 429)
    open_meteo.script.extend([limit, Raw(status=502)])
    assert "14°C" in await current(tools)


async def test_a_place_that_is_not_found_costs_no_request(tools, open_meteo):
    assert (await current(tools, "Xqzzyville")).startswith("error: unknown place")
    assert (await current(tools, "95,10")).startswith("error: ")
    assert not open_meteo.seen


async def test_it_takes_the_weather_from_amap_and_leaves_other_tools_offline(amap, open_meteo):
    async with live(amap, open_meteo) as tools:
        assert "light rain" in await current(tools, "Beijing")
    async with live(open_meteo) as tools:
        assert " | cafe | " in await tools.search("cafe", center="60.17,24.945")
    assert not amap.seen and len(open_meteo.seen) == 1
