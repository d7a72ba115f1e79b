"""Transit on a street along the equator, where 0.01° is 1,112 m, and on the real maps.

    a ──── b ──── c ──── d ──── e ──── f ──── g      0.01° apart, with stops named Stop A to Stop G.
           └── x ─┘                                  A tram track of 1,573 m.

A bus takes 160 s from one stop to the next and a tram 200 s, and each stop adds 20 s. By day the mean
wait is 6 min for a bus and 4 min for a tram. Walking takes 834 s.
"""

import random
import re

import numpy as np
import osmium
import pytest

from tests.tools_env.maps import haversine, metres, minutes, rows, spell, write_map
from tests.tools_env.support import public, serve
from tools_env.world import EMBEDDED_MAP, embedded_world
from tools_env.world.geo import Point
from tools_env.world.streets.lines import read_lines

pytestmark = pytest.mark.anyio

STOPS = {name: (0, index / 100) for index, name in enumerate("abcdefg")}
POINTS = STOPS | {"x": (-0.005, 0.015), "p": (0.0001, 0)}
WAYS = [("abcdefg", {"highway": "residential"}), ("bxc", {"railway": "tram"})]
NAMES = {name: {"name": f"Stop {name.upper()}"} for name in STOPS}
BUS = {"type": "route", "route": "bus", "ref": "1", "public_transport:version": "2"}
TRAM = BUS | {"route": "tram", "ref": "7"}
OLD_BUS = {"type": "route", "route": "bus", "name": "Shuttle"}
NOON = {"time": "2026-06-03T12:00"}
NO_LINE = "error: no line joins stops within a 1500 m walk of both ends"


def line(stops, tags=BUS, ways=(0,), **roles):
    return [(stop, roles.get(stop, "stop")) for stop in stops] + [(way, "") for way in ways], tags


@pytest.fixture
def journey(tmp_path):
    async def ask(lines, stops, meta=NOON, **arguments):
        origin, *between, destination = (spell(STOPS[stop]) for stop in stops)
        async with serve(write_map(tmp_path, POINTS, WAYS, lines, NAMES)) as tools:
            arguments |= {"intermediates": between, "modes": ["transit"], "meta": meta}
            result = await tools.route(origin, destination, **arguments)
        return (
            result if "error" in result else re.fullmatch(r"transit \| (.*) \| simulated timing", result)[1]
        )

    return ask


@pytest.mark.parametrize(
    ("lines", "stops", "expected"),
    [
        ([line("abcd")], "ad", "3340 m | 15 min | bus 1 from Stop A to Stop D"),
        ([line("bcd")], "ae", "4450 m | 40 min | walk 1110 m; bus 1 from Stop B to Stop D; walk 1110 m"),
        ([line("abcd")], "abd", "3340 m | 21 min | bus 1 from Stop A to Stop B; bus 1 from Stop B to Stop D"),
        (
            [line("abc"), line("cde", TRAM)],
            "ae",
            "4450 m | 23 min | bus 1 from Stop A to Stop C; tram 7 from Stop C to Stop E",
        ),
        ([line("bc", TRAM, [1])], "bc", "1570 m | 9 min | tram 7 from Stop B to Stop C"),
        ([line("pad", p="platform")], "ad", "3350 m | 14 min | walk 10 m; bus 1 from Stop A to Stop D"),
        ([line("abcd")], "ba", "1110 m | 14 min | walk all the way: no line is faster"),
        ([line("abcdefg")], "ga", NO_LINE),
        ([line("adg", d="stop_exit_only")], "dg", NO_LINE),
        ([line("adg", d="stop_entry_only")], "ad", NO_LINE),
        ([line("adg", d="stop_entry_only")], "dg", "3340 m | 14 min | bus 1 from Stop D to Stop G"),
        # The older scheme: both directions, and the stops in any order.
        ([line("cadb", OLD_BUS)], "da", "3340 m | 15 min | bus Shuttle from Stop D to Stop A"),
        ([line("ad", OLD_BUS | {"from": "A", "to": "D"})], "da", NO_LINE),
        # Clipped relations. Without ways, a ride is 1.3 times the straight line.
        ([line("?!ad#", ways=(0, 9))], "ad", "3340 m | 14 min | bus 1 from Stop A to Stop D"),
        ([line("ad", ways=[9])], "ad", "4340 m | 17 min | bus 1 from Stop A to Stop D"),
        ([line("a?d", ways=[9])], "ad", NO_LINE),
        ([line("a?!#d")], "ad", NO_LINE),
        ([line("?a!")], "ad", "error: the map has no transit lines"),
        ([line("ad", BUS | {"route": "hiking"})], "ad", "error: the map has no transit lines"),
    ],
)
async def test_journeys_follow_the_lines(journey, lines, stops, expected):
    assert await journey(lines, stops) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"departure_time": "2026-06-03T09:00"}, "15 min | arrive 2026-06-03 09:15"),
        ({"arrival_time": "2026-06-03T21:00"}, "21 min | leave 2026-06-03 20:39"),
        ({"meta": {"time": "2026-06-03T03:00"}}, "33 min"),
    ],
)
async def test_waits_follow_the_time_of_day(journey, arguments, expected):
    assert (
        await journey([line("abcd")], "ad", **arguments)
        == f"3340 m | {expected} | bus 1 from Stop A to Stop D"
    )


async def test_a_night_bus_runs_only_at_night(journey):
    assert await journey([line("ad", BUS | {"ref": "N1"})], "ad") == NO_LINE
    assert "bus N1" in await journey([line("ad", BUS | {"ref": "N1"})], "ad", {"time": "2026-06-03T02:00"})


def test_walks_to_many_stops_agree_with_single_routes():
    world, generator = embedded_world(), random.Random(0)
    walking = world.streets.roads("walking")
    for origin in generator.sample(world.places.all, 10):
        points = origin.point + np.random.default_rng(0).normal(0, [[1e-4]] * 20 + [[1e-3]] * 20, (40, 2))
        expected = [walking.route(origin.point, Point(*point)).seconds for point in points]
        assert walking.seconds_to(origin.point, points, 5000) == pytest.approx(expected, abs=1e-3)


def mapped_lines(path):
    """Each line's name, its stops' names in order, and whether the map says that it runs only that way."""
    names = {
        (item.type_str(), item.id): item.tags.get("name")
        for item in osmium.FileProcessor(path).with_filter(osmium.filter.KeyFilter("name"))
    }
    return [
        (
            f"{route.tags['route']} {route.tags.get('ref') or route.tags.get('name')}",
            [names.get((member.type, member.ref)) for member in route.members],
            route.tags.get("public_transport:version") == "2",
        )
        for route in osmium.FileProcessor(path, osmium.osm.RELATION)
        if "route" in route.tags
    ]


async def check_rides(tools, path, points, least):
    lines, generator, rides = mapped_lines(path), random.Random(0), 0
    for _ in range(25):
        ends = generator.sample(points, 2)
        transit, walking = rows(await tools.route(*map(spell, ends), modes=["transit", "walking"], meta=NOON))
        assert metres(transit[1]) >= haversine(*ends) - 50
        assert minutes(transit[2]) <= minutes(walking[2])
        for name, board, alight in re.findall(r"(?:^|; )((?!walk)[^;]+) from ([^;]+) to ([^;]+)", transit[3]):
            rides += 1
            assert (
                any(
                    name == mapped and board in stops and alight in stops[stops.index(board) * one_way :]
                    for mapped, stops, one_way in lines
                )
                or "the stop at" in board + alight
            ), transit
    assert rides >= least


async def test_rides_in_helsinki_are_on_mapped_lines(helsinki):
    points = [(60.1645, 24.94), (60.1785, 24.951), (60.166, 24.952), (60.172, 24.937), (60.17, 24.945)]
    await check_rides(helsinki, EMBEDDED_MAP, points, 5)


async def test_rides_in_monaco_are_on_mapped_lines(monaco):
    points = [(43.727, 7.415), (43.748, 7.437), (43.731, 7.424), (43.7392, 7.4275), (43.7345, 7.4135)]
    await check_rides(monaco, public("osm/monaco*.pbf"), points, 15)


def test_monaco_s_lines_are_those_with_two_stops_in_the_extract():
    path = public("osm/monaco*.pbf")
    routes = [stops for name, stops, _ in mapped_lines(path) if name.startswith(("bus ", "train "))]
    assert (len(routes), len(read_lines(path))) == (61, 53)


async def test_andorra_s_unordered_lines_run_both_ways_and_change(andorra):
    towns = ["Sant Julià de Lòria", "Soldeu"]
    for ends, lines in [(towns, ["L1", "L4"]), (towns[::-1], ["L4", "L1"])]:
        transit, driving = rows(await andorra.route(*ends, modes=["transit", "driving"], meta=NOON))
        assert re.findall(r"bus (\w+) from", transit[3]) == lines
        assert metres(transit[1]) == pytest.approx(metres(driving[1]), rel=0.15)
