import pytest

from tests.tools_env.live.stand_ins import HOME

pytestmark = pytest.mark.anyio


async def test_current_conditions_are_those_of_the_area_or_the_points_district(china, amap):
    for location in ("北京", HOME):
        result = await china.call("weather_current_conditions", location=location)
        assert result == "2026-06-03 09:02 | partly cloudy | 26°C | wind 0-5 m/s"
    assert [query["city"] for query in amap.asked("weatherInfo")] == ["110000", "110102"]
    assert await china.call("weather_current_conditions", location="天津") == "error: no weather for 天津"


@pytest.mark.parametrize(("force", "wind"), [("5", "8-11 m/s"), ("12", "over 33 m/s"), ([], "unknown")])
async def test_wind_force_becomes_its_range_of_speeds(china, amap, force, wind):
    seen = {"temperature": "-3", "windpower": force, "reporttime": "2026-06-03 09:00:00"}
    amap.script.extend([None, {"status": "1", "lives": [seen]}])
    assert (await china.call("weather_current_conditions", location="北京")).endswith(f"-3°C | wind {wind}")


async def test_the_forecast_has_four_days(china):
    assert (await china.forecast("北京", "2026-06-04", days=3)).splitlines() == [
        "2026-06-04 | thunderstorm | 20°C to 27°C",
        "2026-06-05 | 扬沙 | 15°C to 16°C",
        "2026-06-06 | sky unknown | 18°C to 28°C",
        "2026-06-07 | no forecast",
    ]
    result = await china.forecast("北京", "2026-06-07")
    assert result == "error: date: the forecast covers 2026-06-03 to 2026-06-06"
