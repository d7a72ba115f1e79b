import itertools
import math
import random

import networkx as nx
import osmium
import pytest

from tools_env.world import EMBEDDED_MAP
from tools_env.world.streets.modes import MODES

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("origin", "destination", "arguments", "expected"),
    [
        ("A", "B", {}, "driving | 1110 m | 2 min"),
        ("B", "A", {}, "driving | 2220 m | 6 min"),
        ("B", "A", {"modes": ["bicycling"]}, "bicycling | 2220 m | 9 min"),
        ("B", "A", {"modes": ["walking"]}, "walking | 1110 m | 14 min"),
        ("A", "C", {"modes": ["walking", "driving"]}, "walking | 1240 m | 16 min\ndriving | 1670 m | 4 min"),
        ("A", "B", {"intermediates": ["D", "C"]}, "driving | 2220 m | 6 min"),
        ("A", "A", {"intermediates": ["F"]}, "driving | 12.2 km | 15 min"),
        ("B", "F", {"modes": ["motorcycle"]}, "motorcycle | 4450 m | 3 min"),
        ("B", "F", {"modes": ["truck"]}, "truck | 5040 m | 13 min"),
        ("B", "F", {"preference": "avoid_tolls"}, "driving | 5040 m | 13 min"),
        ("B", "F", {"preference": "avoid_highways"}, "driving | 5040 m | 13 min"),
        ("B", "E", {"preference": "avoid_highways+avoid_tolls"}, "driving | 2220 m | 2 min"),  # No other way.
        ("G", "B", {"modes": ["walking"]}, "walking | 1330 m | 17 min"),  # From the island, by way of A.
        ("G", "H", {"modes": ["walking"]}, "walking | 110 m | 1 min"),
    ],
)
async def test_routes_obey_the_streets(town, origin, destination, arguments, expected):
    assert await town.route(origin, destination, **arguments) == expected


async def test_a_time_at_one_end_gives_the_time_at_the_other(town):
    assert await town.route("B", "A", departure_time="2026-06-03T23:57+03:00") == (
        "driving | 2220 m | 6 min | arrive 2026-06-04 00:03"
    )
    assert await town.route("B", "A", arrival_time="2026-06-03 09:00") == (
        "driving | 2220 m | 6 min | leave 2026-06-03 08:54"
    )


async def test_traffic_follows_the_time_of_the_query_and_spares_walkers(town):
    arguments = {"modes": ["driving", "walking"], "traffic_aware": True}
    assert (await town.route("B", "A", **arguments)).splitlines() == [
        "driving | 2220 m | 6 min | arrive 2026-06-03 03:06 | simulated traffic",
        "walking | 1110 m | 14 min | arrive 2026-06-03 03:14",
    ]
    assert (await town.route("B", "A", meta={"time": "2026-06-03T17:00"}, **arguments)).splitlines() == [
        "driving | 2220 m | 9 min | arrive 2026-06-03 17:09 | simulated traffic",
        "walking | 1110 m | 14 min | arrive 2026-06-03 17:14",
    ]


async def test_preferring_main_roads_accepts_a_longer_trip(helsinki):
    ends = "60.1650,24.9400", "60.1750,24.9520"
    usual, main = await helsinki.route(*ends), await helsinki.route(*ends, preference="prefer_main_roads")
    assert int(main.split()[2]) > int(usual.split()[2])


@pytest.mark.parametrize(
    ("destination", "arguments", "reason"),
    [
        ("B", {"modes": ["transit"]}, "transit is not available"),
        ("B", {"modes": []}, "modes: give at least one"),
        ("B", {"modes": "walking"}, "modes: must be a list"),
        ("B", {"modes": ["flying"]}, "modes: must be 'driving', 'walking'"),
        ("B", {"modes": ["walking"], "preference": "avoid_tolls"}, "preference applies only to motor"),
        ("B", {"departure_time": "noon"}, "departure_time: must be ISO 8601"),
        ("B", {"arrival_time": "0001-01-01"}, "arrival_time: must be in the years"),
        ("B", {"departure_time": "2026-06-03", "arrival_time": "2026-06-04"}, "give departure_time or"),
        ("E", {"modes": ["walking"]}, "0.0000,0.0300 is off the map: no street within 1000 m"),
        (None, {}, "destination: required"),
    ],
)
async def test_refusals(town, destination, arguments, reason):
    assert (await town.route("A", destination, **arguments)).startswith(f"error: {reason}")


@pytest.mark.parametrize(
    ("tags", "users"),
    [
        ({"highway": "primary_link"}, {"walking", "bicycling", "driving"}),
        ({"highway": "motorway"}, {"driving"}),
        ({"highway": "steps", "access": "yes"}, {"walking"}),
        ({"highway": "footway", "bicycle": "yes"}, {"walking", "bicycling"}),
        ({"highway": "service", "access": "private", "foot": "yes"}, {"walking"}),
        ({"highway": "service", "vehicle": "no"}, {"walking"}),
        ({"highway": "service", "motor_vehicle": "no"}, {"walking", "bicycling"}),
        ({"highway": "construction", "foot": "yes"}, set()),
    ],
)
def test_access_tags(tags, users):
    assert {mode for mode in ("walking", "bicycling", "driving") if MODES[mode].may_use(tags)} == users


@pytest.mark.parametrize(
    ("mode", "tags", "directions"),
    [
        ("driving", {"oneway": "-1"}, (False, True)),
        ("driving", {"junction": "roundabout"}, (True, False)),
        ("driving", {"oneway": "yes", "oneway:bicycle": "no"}, (True, False)),
        ("bicycling", {"oneway": "yes", "oneway:bicycle": "no"}, (True, True)),
    ],
)
def test_one_way_tags(mode, tags, directions):
    assert MODES[mode].directions({"highway": "residential", **tags}) == directions


def haversine(a, b):
    lat_a, lon_a, lat_b, lon_b = map(math.radians, (*a, *b))
    across = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    return 2 * 6_371_000 * math.asin(math.sqrt(math.sin((lat_b - lat_a) / 2) ** 2 + across))


def reference_graph(mode):
    """Shares the reading of tags with the server, and nothing of its geometry, graph or search."""
    graph = nx.DiGraph()
    ways = osmium.FileProcessor(EMBEDDED_MAP).with_locations().with_filter(osmium.filter.KeyFilter("highway"))
    for way in ways:
        if not (way.is_way() and mode.may_use(tags := dict(way.tags))):
            continue
        forwards, backwards = mode.directions(tags)
        points = [(node.lat, node.lon) if node.location.valid() else None for node in way.nodes]
        for a, b in filter(all, itertools.pairwise(points)):
            metres = haversine(a, b)
            edges = [(a, b)] * forwards + [(b, a)] * backwards
            graph.add_edges_from(edges, metres=metres, seconds=metres / mode.speed(tags))
    return graph.subgraph(max(nx.strongly_connected_components(graph), key=len)).copy()


@pytest.mark.parametrize("mode", ["walking", "bicycling", "driving"])
async def test_helsinki_routes_agree_with_networkx(helsinki, mode):
    graph, generator = reference_graph(MODES[mode]), random.Random(0)
    for _ in range(15):
        ends = [
            (generator.randint(601650, 601780) / 1e4, generator.randint(249360, 249530) / 1e4) for _ in "ab"
        ]
        nodes = [min(graph, key=lambda node, end=end: haversine(end, node)) for end in ends]
        walk = sum(map(haversine, ends, nodes))
        seconds, path = nx.bidirectional_dijkstra(graph, *nodes, weight="seconds")

        result = await helsinki.route(*(f"{lat},{lon}" for lat, lon in ends), modes=[mode])

        _, metres, minutes = (field.split()[0] for field in result.split(" | "))
        assert int(metres) == pytest.approx(walk + nx.path_weight(graph, path, "metres"), abs=5.1)
        assert int(minutes) == pytest.approx(max(1, (seconds + walk / (4.8 / 3.6)) / 60), abs=0.51)
