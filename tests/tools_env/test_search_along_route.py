import itertools
import random

import numpy as np
import pytest
import shapely

from tests.tools_env.maps import coordinate, metres, rows, spell, write_map
from tests.tools_env.support import public, serve
from tools_env.world import Sources, World

pytestmark = pytest.mark.anyio


async def search(tools, query, origin, destination, **arguments):
    arguments |= {"query": query, "origin": origin, "destination": destination}
    return await tools.call("map_search_along_route", **arguments)


async def test_places_are_listed_in_the_order_of_the_route(town):
    assert (await search(town, "cafes", "A", "B")).splitlines() == [
        "Café Åland | cafe | 0.1 km along | 0 m off | 0.0000,0.0010 | hours unknown",
        "Chain | cafe | 0.2 km along | 0 m off | 0.0000,0.0020 | hours unknown",
        "Grand | cafe | 0.3 km along | 0 m off | 0.0000,0.0030 | hours unknown",
        "Chain | cafe | 1.1 km along | 1110 m off | 0.0000,0.0200 | hours unknown",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["1.9 km along", "0 m off"]),  # A car must go round by C and D.
        ({"transport_mode": "walking"}, ["1.1 km along", "330 m off"]),
        ({"transport_mode": "walking", "buffer_radius": 334}, ["1.1 km along", "330 m off"]),
        ({"transport_mode": "walking", "buffer_radius": 333}, []),
    ],
)
async def test_the_buffer_follows_the_mode_s_own_route(town, arguments, expected):
    assert (await search(town, "Pages", "B", "A", **arguments)).split(" | ")[2:4] == expected


async def test_a_route_of_no_length_is_a_point(town):
    assert rows(await search(town, "pharmacy", "A", "A"))[0][2:4] == ["0.0 km along", "220 m off"]
    assert await search(town, "museum", "A", "A") == "no places found"


async def test_too_many_places_are_spread_along_the_route(tmp_path):
    cafes = [(0.0001, n / 10_000) for n in range(1, 30)] + [(0.0001, lon) for lon in (0.025, 0.05, 0.075)]
    points = {chr(200 + index): point for index, point in enumerate([*cafes, (0.004, 0.05)])}
    tags = {name: {"amenity": "cafe", "opening_hours": "08:00-16:00"} for name in points}
    path = write_map(
        tmp_path, points | {"a": (0, 0), "b": (0, 0.1)}, [("ab", {"highway": "primary"})], tags=tags
    )
    async with serve(path) as tools:
        listed = rows(await search(tools, "cafe", "0,0", "0,0.1", limit=3, meta={"time": "2026-06-03T09:00"}))
        assert [row[2:4] for row in listed] == [[f"{km} km along", "10 m off"] for km in (2.8, 5.6, 8.3)]
        assert listed[0][5] == "open now (08:00-16:00)"
        for limit in (1, 20, 33, 100):
            assert len(rows(await search(tools, "cafe", "0,0", "0,0.1", limit=limit))) == min(limit, 33)


@pytest.mark.parametrize(
    ("query", "ends", "arguments", "reason"),
    [
        ("cafe", ("Turku", "Oulu"), {}, "the route leaves the street map, and only chargers and fuel"),
        ("fuel", ("Ateneum", "Oulu"), {"transport_mode": "walking"}, "oulu is off the map"),
        ("fuel", ("Ateneum", "61,25"), {}, "61.0000,25.0000 is off the map"),
        ("fuel", ("Ateneum", "Kiasma"), {"buffer_radius": 10**9}, "buffer_radius: must be less"),
        ("fuel", ("Ateneum", "Kiasma"), {"limit": 0}, "limit: must be greater"),
    ],
)
async def test_refusals(helsinki, query, ends, arguments, reason):
    assert (await search(helsinki, query, *ends, **arguments)).startswith(f"error: {reason}")


async def test_a_drive_out_of_town_lists_what_the_street_map_has(helsinki):
    *museums, _ = rows(await search(helsinki, "museum", "Ateneum", "Oulu"))
    assert "Ateneum" in [row[0] for row in museums]
    assert all(metres(row[2]) < 3000 for row in museums)


@pytest.mark.parametrize(
    ("country", "query", "radius"), [("monaco", "charger", 150), ("andorra", "fuel", 300)]
)
async def test_real_maps_agree_with_shapely(monaco, andorra, country, query, radius):
    tools = {"monaco": monaco, "andorra": andorra}[country]
    world, generator, found = World(Sources(osm=public(f"osm/{country}*.pbf"))), random.Random(0), 0
    points = [place.point for place in world.places.matching(query)]
    scale = 111_195 * np.array([1, np.cos(np.radians(world.center.lat))])
    for _ in range(10):
        ends = [place.point for place in generator.sample(world.places.matching("pharmacy"), 2)]
        course = shapely.LineString(world.streets.roads("driving").trace(*ends) * scale)
        offs = {spell(point): course.distance(shapely.Point(point * scale)) for point in points}
        ((_, length, _),) = rows(await tools.route(*map(spell, ends)))
        assert course.length == pytest.approx(metres(length), abs=55, rel=0.002)

        result = await search(tools, query, *map(spell, ends), buffer_radius=radius, limit=100)

        listed = [] if result == "no places found" else rows(result)
        assert {row[4] for row in listed} == {point for point, off in offs.items() if off <= radius}
        assert all(metres(a[2]) <= metres(b[2]) for a, b in itertools.pairwise(listed))
        for _, _, along, off, point, _ in listed:
            assert metres(off) == pytest.approx(offs[point], abs=6)
            there = course.interpolate(metres(along))
            assert there.distance(shapely.Point(coordinate(point) * scale)) < offs[point] + 80
        found += len(listed)
    assert found >= 10


async def test_a_search_says_what_it_could_not_look_for(town, helsinki):
    assert (await search(town, "cafe with wifi", "A", "B")).endswith("try 'cafe' alone")
    unknown = "the route leaves the street map, and only chargers and fuel are known off it"
    first, last = rows(await search(helsinki, "cafe", "Ateneum", "Oulu", limit=1))
    assert (first[1], last) == ("cafe", [unknown])
    assert await search(helsinki, "fast charger", "Turku", "Oulu") == f"error: {unknown}: try 'charger' alone"
