import math
import random

import osmium
import pytest

from tests.tools_env.support import public

pytestmark = pytest.mark.anyio

COSTS = {"total_distance": sum, "min_max_distance": max, "balanced": lambda metres: math.hypot(*metres)}


async def meet(tools, query, origins, **arguments):
    return await tools.call("map_search_central_places", query=query, origins=origins, **arguments)


@pytest.mark.parametrize(
    ("sort_by", "expected"),
    [  # The origins' median is at longitude 0, their mean at 0.002 and their midpoint at 0.004.
        ("total_distance", "Café Åland | cafe | 110 m, 110 m, 780 m, 110 m | 0.0000,0.0010 | hours unknown"),
        ("balanced", "Chain | cafe | 220 m, 220 m, 670 m, 220 m | 0.0000,0.0020 | hours unknown"),
        ("min_max_distance", "Grand | cafe | 330 m, 330 m, 560 m, 330 m | 0.0000,0.0030 | hours unknown"),
    ],
)
async def test_each_order_has_its_own_winner(town, sort_by, expected):
    assert await meet(town, "cafe", ["A", "0,0", "0,0.008", "A"], sort_by=sort_by, limit=1) == expected


async def test_equal_totals_go_to_the_fairer_place(town):
    found = await meet(town, "cafe", ["A", "B"], sort_by="total_distance", limit=3)
    assert [line.split(" | ")[2] for line in found.splitlines()] == [
        "330 m, 780 m",
        "220 m, 890 m",
        "110 m, 1000 m",
    ]


async def test_the_radius_holds_for_every_origin(town):
    assert (await meet(town, "cafe", ["A", "B"], radius=800)).split(" | ")[::4] == ["Grand", "hours unknown"]
    assert await meet(town, "cafe", ["A", "B"], radius=700) == "no places found"
    assert await meet(town, "zoo", ["A", "B"]) == "no places found"


@pytest.mark.parametrize(
    ("origins", "arguments", "reason"),
    [
        (["A"], {}, "origins: "),
        (["A", "1,0"], {}, "1.0000,0.0000 is off the map"),
        (["A", "Chain"], {}, "2 places are named 'chain'"),
        (["A", "B"], {"min_rating": 4}, "the map has no ratings"),
        (["A", "B"], {"price_max": 4}, "the map has no prices"),
    ],
)
async def test_refusals(town, origins, arguments, reason):
    assert (await meet(town, "cafe", origins, **arguments)).startswith(f"error: {reason}")


async def test_open_now_follows_the_time_of_the_call(helsinki):
    for time in ("2026-06-03T07:30", "2026-06-03T21:30"):
        arguments = {"origins": ["Ateneum", "Kiasma"], "limit": 100, "meta": {"time": time}}
        expected = [
            line for line in (await meet(helsinki, "cafe", **arguments)).splitlines() if "| open now" in line
        ]
        assert (await meet(helsinki, "cafe open now", **arguments)).splitlines() == expected


def haversine(a, b):
    (lat_a, lon_a), (lat_b, lon_b) = map(math.radians, a), map(math.radians, b)
    across = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    return 2 * 6_371_009 * math.asin(math.sqrt(math.sin((lat_b - lat_a) / 2) ** 2 + across))


@pytest.mark.parametrize("sort_by", COSTS)
async def test_andorra_agrees_with_trying_every_pharmacy(andorra, sort_by):
    nodes = osmium.FileProcessor(public("osm/andorra*.pbf"), osmium.osm.NODE)
    nodes = nodes.with_filter(osmium.filter.TagFilter(("amenity", "pharmacy")))
    pharmacies = [(round(node.lat, 4), round(node.lon, 4)) for node in nodes]
    generator = random.Random(sort_by)
    listed = 0
    for _ in range(20):
        origins = [
            (round(generator.uniform(42.48, 42.58), 4), round(generator.uniform(1.49, 1.62), 4))
            for _ in range(generator.randint(2, 6))
        ]
        radius = generator.randrange(5000, 12000)
        trips = {point: [haversine(point, origin) for origin in origins] for point in pharmacies}
        near = [point for point in pharmacies if max(trips[point]) <= radius]
        best = sorted(near, key=lambda point: COSTS[sort_by](trips[point]))[:5]
        found = await meet(
            andorra,
            "pharmacy",
            [f"{lat},{lon}" for lat, lon in origins],
            sort_by=sort_by,
            radius=radius,
            limit=5,
        )
        points = [line.split(" | ")[3] for line in found.splitlines() if " | " in line]
        assert points == [f"{lat:.4f},{lon:.4f}" for lat, lon in best]
        listed += len(points)
    assert listed > 40


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("cheap coffee shops open now", "'coffee shops'"),
        ("sushi or pizza or a Café", "'sushi' or 'cafe'"),  # The town has no pizza.
        ("24小时药店", "'药店'"),
        ("cheap zoo", None),
        ("japanese pharmacy", None),
        ("chain cafe", None),  # There is one, further away.
    ],
)
async def test_words_that_no_place_fits_are_not_taken_for_a_lack_of_places(town, query, advice):
    hint = f": none fits every word; try {advice} alone" if advice else ""
    assert await meet(town, query, ["C", "D"], radius=100) == f"no places found{hint}"
