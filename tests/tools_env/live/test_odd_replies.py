"""No reply, however wrong, crashes a tool or makes a huge result."""

import random

import pytest

from tests.tools_env.live.stand_ins import HOME, live, poi

pytestmark = pytest.mark.anyio

ODD = [
    None,
    [],
    {},
    [[]],
    [{}],
    "",
    "nan",
    "-1",
    "1e999",
    "0,0",
    "x|\n" * 9999,
    10**400,
    -1.5,
    True,
    "99:99-99:99",
]
CALLS = {
    "map_search_places": {"query": "咖啡", "region": "北京", "sort_by": "price:a"},
    "map_compute_routes": {"origin": "甲", "destination": "北海", "modes": ["transit", "bicycling"]},
    "map_search_along_route": {"query": "咖啡", "origin": HOME, "destination": "东单"},
    "map_search_central_places": {"query": "咖啡", "origins": [HOME, "东单"], "radius": 1590},
    "map_search_ranking_list": {"query": "咖啡", "region": "北京"},
    "weather_current_conditions": {"location": HOME},
    "weather_forecast_days": {"location": HOME, "date": "2026-06-04"},
    "web_search": {"query": "ferries"},
}


def spoiled(value, generator):
    """`value` with one part, at any depth, replaced."""
    if not (isinstance(value, dict | list) and value) or generator.random() < 0.05:
        return generator.choice(ODD)
    copy = value.copy()
    keys = list(value) if isinstance(value, dict) else range(len(value))
    (key,) = generator.choices(keys, [8 if isinstance(value[key], dict | list) else 1 for key in keys])
    copy[key] = spoiled(value[key], generator)
    return copy


@pytest.mark.parametrize(
    ("service", "kinds"), [("amap", ("map", "weather")), ("open_meteo", "weather"), ("searxng", "web")]
)
async def test_spoiled_replies(request, service, kinds, caplog):
    stand_in, generator = request.getfixturevalue(service), random.Random(0)
    stand_in.pois = [poi("甲", 1500, 0, rating="4", cost="9", opentime_today="08:00-20:00")]
    right = stand_in.reply
    stand_in.reply = lambda *asked: (
        spoiled(right(*asked), generator) if generator.random() < 0.6 else right(*asked)
    )
    results = []
    async with live(stand_in, attempts=1) as tools:
        for hour in range(25):
            for tool in (tool for tool in CALLS if tool.startswith(kinds)):
                meta = {"time": f"2026-06-0{2 + hour // 24}T{hour % 24:02}:00"}
                results.append(await tools.call(tool, meta, **CALLS[tool]))
    errors = [result for result in results if result.startswith("error: ")]
    assert 0 < len(errors) < len(results)
    assert not [error for error in errors if "Error calling tool" in error or "\n" in error]
    assert max(map(len, results)) < 3000 and not caplog.records
