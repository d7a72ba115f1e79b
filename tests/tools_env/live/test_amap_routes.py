import pytest

from tests.tools_env.live.stand_ins import HOME, HOME_GCJ, failure, geocode, poi

pytestmark = pytest.mark.anyio


async def test_each_mode_has_its_line_and_names_are_looked_up_once(china, amap):
    result = await china.route(HOME, "北海", modes=["walking", "driving", "bicycling", "transit", "truck"])
    assert result.splitlines() == [
        "walking | 4200 m | 1 h 10 min",
        "driving | 4200 m | 7 min",
        "bicycling | 4200 m | 18 min",
        "transit | 4200 m | 14 min | walk 300 m; 地铁1号线 from 010站 to 010站; walk 120 m",
        "truck | no route: Amap's routes have no truck mode: use driving",
    ]
    origin = tuple(map(float, amap.asked("driving")[0]["origin"].split(",")))
    assert origin == pytest.approx(HOME_GCJ, abs=2e-6)
    await china.route("北海", HOME)
    assert len(amap.asked("/geo")) == 1


@pytest.mark.parametrize(("mode", "requests"), [("driving", 2), ("bicycling", 25)])
async def test_intermediates_are_visited_in_order_beyond_amaps_limit(china, amap, mode, requests):
    result = await china.route("西单", "东单", intermediates=["东单", "西单"] * 12, modes=[mode])
    assert float(result.split(" | ")[1].removesuffix(" km")) == pytest.approx(25 * 3, abs=0.3)
    assert len(amap.asked(mode)) == requests


@pytest.mark.parametrize(
    ("preference", "strategies"),
    [
        (None, ["32", "33"]),
        ("prefer_highways", ["34", "39"]),
        ("avoid_highways", ["35", "40"]),
        ("avoid_tolls", ["36", "41"]),
        ("prefer_main_roads", ["37", "44"]),
        ("avoid_highways+avoid_tolls", ["42", "43"]),
    ],
)
async def test_preference_and_traffic_choose_the_strategy(china, amap, preference, strategies):
    result = await china.route("西单", "东单", preference=preference, arrival_time="2026-06-04T09:00")
    assert result == "driving | 3000 m | 5 min | leave 2026-06-04 08:55"
    result = await china.route("西单", "东单", preference=preference, traffic_aware=True)
    assert result == "driving | 3000 m | 5 min | arrive 2026-06-03 03:05 | live traffic"
    assert [query["strategy"] for query in amap.asked("driving")] == strategies


async def test_transit_knows_both_cities_and_each_part_follows_the_last(china, amap):
    trip = {"intermediates": ["东单"], "modes": ["transit"], "departure_time": "2026-06-04T23:55"}
    assert (await china.route("西单", "天津", **trip)).startswith(
        "transit | 100.0 km | 5 h 33 min | arrive 2026-06-05"
    )
    assert [
        (query["city1"], query["city2"], query["date"], query["time"]) for query in amap.asked("integrated")
    ] == [
        ("010", "010", "2026-06-04", "23-55"),
        ("010", "022", "2026-06-05", "0-05"),
    ]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"modes": ["motorcycle"]}, "no motorcycle mode"),
        ({"modes": ["transit"], "arrival_time": "2026-06-04T09:00"}, "not an arrival_time"),
        ({"traffic_aware": True, "departure_time": "2026-06-04T09:00"}, "only the traffic now"),
        ({"modes": ["transit"], "destination": "西单"}, "Amap finds no transit route"),
        ({"modes": ["walking"], "destination": "天津"}, "too far for this mode (20803)"),
        ({"modes": ["transit"], "destination": "37.5,127.1"}, "off the map"),
    ],
)
async def test_refusals_give_the_reason(china, arguments, reason):
    result = await china.route(**{"origin": HOME, "destination": "东单"} | arguments)
    assert result.startswith("error: ") and reason in result


async def test_errors_within_http_200_are_retried_only_for_the_rate(china, amap, no_backoff):
    lasting = {
        "quota": [10003, 10044],
        "key": [10001, 10002, 10005, 10009, 10012],
        "arguments": [20000, 20001],
    }
    lasting |= {"China": [20011, 20800], "road": [20801, 20802], "too far": [20803], "failed": [39999]}
    for word, codes in lasting.items():
        for code in codes:
            amap.seen.clear()
            amap.script.append(failure(code))
            result = await china.route(HOME, "39.92,116.38")
            assert result.startswith("error: ") and word in result and str(code) in result
            assert len(amap.seen) == 1
    amap.script.extend([failure(10004), failure(10021)])
    assert (await china.route(HOME, "39.92,116.38")).startswith("driving | ")


async def test_one_modes_failure_fails_the_call(china, amap):
    amap.script.extend([None, failure(10003)])
    result = await china.route(HOME, "39.92,116.38", modes=["driving", "walking"])
    assert result == "error: Amap's quota is used up (10003)"


def along(tools, destination, **arguments):
    return tools.call(
        "map_search_along_route", query="咖啡", origin=HOME, destination=destination, **arguments
    )


async def test_places_along_a_route_are_measured_against_its_shape(china, amap):
    spots = {"拐后": (3300, 800), "起点": (500, -100), "直线上": (1500, 600), "远": (1500, -2100)}
    amap.pois = [poi(name, *spot) for name, spot in spots.items()]
    rows = [line.split(" | ") for line in (await along(china, "北海")).splitlines()]
    assert [(row[0], *row[2:4], row[5]) for row in rows] == [
        ("起点", "0.5 km along", "100 m off", "hours unknown"),
        ("直线上", "1.5 km along", "600 m off", "hours unknown"),
        ("拐后", "3.8 km along", "300 m off", "hours unknown"),
    ]
    assert "直线上" not in await along(china, "北海", transport_mode="walking")
    assert len(amap.asked("walking")) == 1
    assert await along(china, "北海", buffer_radius=50) == "no places found"


async def test_a_long_route_is_covered_with_few_requests(china, amap):
    amap.pois = [poi(f"店{km}", 1000 * km, 1800) for km in range(101)]
    assert len((await along(china, "天津", limit=100)).splitlines()) == 100
    assert len(amap.asked("around")) == 12
    marks = [
        float(line.split(" | ")[2].split()[0]) for line in (await along(china, "天津", limit=4)).splitlines()
    ]
    assert len(marks) == 4 and marks == sorted(marks) and marks[0] < 35 and marks[-1] > 65
    amap.geocodes["西边"] = [geocode("西边", -3_000_000, 0)]
    assert (await along(china, "西边")).endswith("search it in parts")
