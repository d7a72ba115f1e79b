import math
import random

import pytest

from tests.tools_env.live.stand_ins import HOME, geocode, live, poi
from tools_env.live.amap.gcj02 import from_amap, to_amap
from tools_env.world.geo import Point

pytestmark = pytest.mark.anyio

NOON = {"time": "2026-06-03T12:30"}
HOTPOT = "餐饮服务;中餐厅;火锅店|餐饮服务;快餐厅;快餐厅"


@pytest.fixture
def cafes(amap):
    amap.pois = [
        poi("丙", 0, 900, rating="4.9", cost="120.50", opentime_today="11:00-12:00 17:00-22:00"),
        poi("甲", 0, 0, rating="4.5", cost="35.00", opentime_today="8:00-20:00"),
        poi("丁", 0, 4000, rating="0", cost="免费", opentime_today="周末 10:00-12:00"),
        poi("乙", 0, 300, rating="3.1", cost="20", opentime_today="24小时营业"),
        poi("远", 9000, 0, rating="4.7"),
        poi("津", 100_000, 0, adcode="120101", rating="5.0"),
    ]


def names(result):
    return [line.split(" | ")[0] for line in result.splitlines()]


@pytest.mark.parametrize(
    ("wgs84", "gcj02"),  # The published test data of eviltransform.
    [
        (Point(31.1774276, 121.5272106), "121.531542,31.175304"),
        (Point(22.543847, 113.912316), "113.917176,22.540796"),
        (Point(39.911954, 116.377817), "116.384047,39.913345"),
    ],
)
def test_coordinates_match_known_pairs(wgs84, gcj02):
    assert to_amap(wgs84) == gcj02
    assert from_amap(gcj02) == pytest.approx(wgs84, abs=1e-6)


def test_coordinates_come_back_across_china():
    generator = random.Random(0)
    for _ in range(1000):
        point = Point(generator.uniform(18, 53), generator.uniform(74, 135))
        assert math.dist(from_amap(to_amap(point)), point) < 1e-6


async def test_a_search_is_in_wgs84_with_hours_ratings_and_costs(china, cafes):
    assert (await china.search("咖啡", meta=NOON | {"position": HOME})).splitlines() == [
        "丙 | 咖啡厅 | 900 m | 39.9201,116.3778 | closed now (11:00-12:00, 17:00-22:00)"
        " | rating 4.9 | cost 120.50 CNY",
        f"甲 | 咖啡厅 | 0 m | {HOME} | open now (08:00-20:00) | rating 4.5 | cost 35 CNY",
        "丁 | 咖啡厅 | 4000 m | 39.9480,116.3778 | hours unknown",
        "乙 | 咖啡厅 | 300 m | 39.9147,116.3778 | open now (00:00-24:00) | rating 3.1 | cost 20 CNY",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"sort_by": "distance"}, "甲乙丙丁"),
        ({"sort_by": "rating:d"}, "丙甲乙丁"),
        ({"sort_by": "price:a"}, "乙甲丙丁"),
        ({"sort_by": "price:d", "limit": 2}, "丙甲"),
        ({"min_rating": 4.5}, "丙甲"),
        ({"price_min": 30, "price_max": 100, "price_category": "average_cost"}, "甲"),
        ({"radius": 500}, "甲乙"),
        ({"radius": 10_000}, "丙甲丁乙远"),
        ({"query": "Coffee shops open now"}, "甲乙"),
        ({"query": "现在营业咖啡"}, "甲乙"),
        ({"center": None, "region": "北京"}, "丙甲丁乙远"),
        ({"center": None, "region": "北京", "radius": 500}, "甲乙"),
        ({"center": None, "region": "西单"}, "丙甲丁乙"),
        ({"region": "39.9120,116.4800", "radius": 10_000}, "远"),
        ({"region": "天津"}, ["no places found"]),
    ],
)
async def test_each_parameter_is_honoured(china, cafes, arguments, expected):
    result = await china.search(**{"query": "咖啡", "center": "西单", "meta": NOON} | arguments)
    assert names(result) == list(expected)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"price_category": "price"}, "set price_category to average_cost"),
        ({"price_min": 9, "price_max": 1}, "price_min is above price_max"),
        ({"center": "116.3778,39.912"}, "the order is lat,lon"),
        ({"center": "60.17,24.94"}, "off the map: Amap covers China"),
        ({"center": None}, "position is unknown"),
        ({"query": "长" * 81}, "at most 80 characters"),
    ],
)
async def test_what_amap_cannot_do_is_refused_without_a_request(china, amap, arguments, reason):
    result = await china.search(**{"query": "咖啡", "center": HOME} | arguments)
    assert result.startswith("error: ") and reason in result
    assert not amap.seen


async def test_pages_are_read_only_as_far_as_needed_and_allowed(amap):
    amap.pois = [poi(f"店{n}", 15 * n, 0, rating=str(1 + n / 100)) for n in range(300)]

    async def pages(**arguments):
        amap.seen.clear()
        return names(await tools.search("咖啡", center=HOME, **arguments)), len(amap.seen)

    async with live(amap) as tools:
        assert await pages(limit=25) == ([f"店{n}" for n in range(25)], 1)
        assert await pages(min_rating=1.49, limit=2) == (["店49", "店50"], 3)
        assert await pages(sort_by="rating:d", limit=1) == (["店99"], 4)


async def test_the_nearest_are_found_in_a_crowd_that_amap_does_not_sort(china, amap):
    amap.pois = [poi(f"店{n}", 15 * n, 0) for n in reversed(range(300))]
    assert names(await china.search("咖啡", center=HOME, sort_by="distance", limit=3)) == [
        "店0",
        "店1",
        "店2",
    ]


async def test_names_are_not_guessed(china, amap):
    amap.pois = [poi("老书店", 500, 0, alias="旧书屋|书屋"), poi("连锁", 0, 0), poi("连锁", 2000, 0)]
    amap.geocodes["朝阳"] = [
        geocode("北京市朝阳区", 5000, 0, "区县"),
        geocode("辽宁省朝阳市", 0, 99_000, "市"),
    ]
    amap.geocodes["北京市没有的店"] = amap.geocodes["北京"]
    assert await china.route(HOME, "老书店") == "driving | 500 m | 1 min"
    assert (await china.route(HOME, "朝阳")).startswith(
        "error: 2 places are named '朝阳': give lat,lon, or 北京市朝阳区"
    )
    assert (await china.route(HOME, "连锁")).startswith("error: 2 places are named '连锁'")
    assert (await china.route(HOME, "咖啡")).startswith(
        "error: unknown place '咖啡'; Amap has 老书店 (39.9120,"
    )
    assert await china.route(HOME, "北京市没有的店") == "error: unknown place '北京市没有的店'"


@pytest.mark.parametrize(
    ("order", "cost"),
    [("total_distance", sum), ("min_max_distance", max), ("balanced", lambda away: math.hypot(*away))],
)
async def test_central_places_agree_with_a_search_of_all(china, amap, order, cost):
    generator = random.Random(1)
    spots = {f"店{n}": (generator.uniform(-2000, 5000), generator.uniform(-3000, 3000)) for n in range(80)}
    amap.pois = [poi(name, *spot) for name, spot in spots.items()]
    origins = [(0, 0), (3000, 0), (3000, 1200)]
    away = {name: [math.dist(spot, origin) for origin in origins] for name, spot in spots.items()}
    expected = sorted((name for name in away if max(away[name]) <= 3000), key=lambda name: cost(away[name]))
    arguments = {
        "query": "咖啡",
        "origins": [HOME, "东单", "北海"],
        "radius": 3000,
        "sort_by": order,
        "limit": 4,
    }
    result = await china.call("map_search_central_places", **arguments)
    assert names(result) == expected[:4]
    listed = [int(part.removesuffix(" m")) for part in result.split(" | ")[2].split(", ")]
    assert listed == pytest.approx(away[expected[0]], abs=25)


async def test_central_places_are_filtered_and_need_a_common_reach(china, cafes):
    arguments = {"tool": "map_search_central_places", "query": "咖啡"}
    assert names(await china.call(**arguments, origins=["西单", "东单"], min_rating=4.6)) == ["丙", "远"]
    assert await china.call(**arguments, origins=["西单", "天津"]) == "no places found"


async def test_a_ranking_is_by_amaps_ratings_within_the_region(china, amap, cafes):
    amap.pois.append(poi("锅", 0, 0, HOTPOT, rating="4.8"))
    arguments = {"tool": "map_search_ranking_list", "query": "餐饮", "region": "北京"}
    result = await china.call(**arguments, max_lists=2, max_items=2)
    assert names(result) == [
        *("餐饮 in 北京, by rating on Amap", "1. 丙", "2. 锅"),
        *("餐饮 (咖啡厅) in 北京, by rating on Amap", "1. 丙", "2. 远"),
    ]
    assert f"2. 锅 | 火锅店 | {HOME} | rating 4.8" in result
    assert (await china.call(**arguments | {"query": "丁"})).startswith("no ranking")
