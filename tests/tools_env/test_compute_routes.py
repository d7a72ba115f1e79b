import collections
import itertools
import random

import networkx as nx
import numpy as np
import osmium
import pytest

from tests.tools_env.maps import haversine, metres, minutes, spell, write_map
from tests.tools_env.support import public, serve
from tools_env.world import EMBEDDED_MAP
from tools_env.world.streets.modes import KEYS, MODES, Access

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
    assert await town.route("B", "A", departure_time="2026-06-03T23:57") == (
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


async def test_a_mode_without_a_route_does_not_hide_the_others(town):
    assert (await town.route("B", "E", modes=["walking", "driving", "walking"])).splitlines() == [
        "walking | no route: 0.0000,0.0300 is off the map: no street within 1000 m",
        "driving | 2220 m | 2 min",
    ]


async def test_a_map_of_footways_has_no_route_for_a_car(tmp_path):
    path = write_map(tmp_path, {"a": (0, 0), "b": (0, 0.01)}, [("ab", {"highway": "footway"})])
    async with serve(path) as tools:
        assert (await tools.route("0,0", "0,0.01", modes=["driving", "walking"])).splitlines() == [
            "driving | no route: the map has no streets for this mode",
            "walking | 1110 m | 14 min",
        ]


async def test_a_one_way_ring_is_followed_round_from_between_its_junctions(tmp_path):
    corners = {"a": (0, 0), "b": (0, 0.01), "c": (0.01, 0.01), "d": (0.01, 0)}
    async with serve(
        write_map(tmp_path, corners, [("abcda", {"highway": "primary", "oneway": "yes"})])
    ) as tools:
        for (i, origin), (j, destination) in itertools.permutations(enumerate(corners.values()), 2):
            result = await tools.route(spell(origin), spell(destination))
            assert metres(result.split(" | ")[1]) == pytest.approx(1112 * ((j - i) % 4), abs=5)


async def test_preferring_main_roads_accepts_a_longer_trip(helsinki):
    ends = "60.1650,24.9400", "60.1750,24.9520"
    usual, main = await helsinki.route(*ends), await helsinki.route(*ends, preference="prefer_main_roads")
    assert int(main.split()[2]) > int(usual.split()[2])


@pytest.mark.parametrize(
    ("destination", "arguments", "reason"),
    [
        ("B", {"modes": ["transit"]}, "the map has no transit lines"),
        ("B", {"modes": ["transit"], "preference": "avoid_tolls"}, "preference applies only to motor"),
        ("0.005,0.03", {"modes": ["walking", "bicycling"]}, "0.0050,0.0300 is off the map: no street within"),
        ("Nowhere at all", {"modes": ["walking", "driving"]}, "unknown place 'nowhere at all'"),
        ("B", {"modes": []}, "modes: give at least one"),
        ("B", {"modes": "walking"}, "modes: must be a list"),
        ("B", {"modes": ["flying"]}, "modes: must be 'driving', 'walking'"),
        ("B", {"modes": ["walking"], "preference": "avoid_tolls"}, "preference applies only to motor"),
        ("B", {"departure_time": "noon"}, "departure_time: must be ISO 8601"),
        ("B", {"arrival_time": "0001-01-01T09:00"}, "arrival_time: must be in the years"),
        ("B", dict.fromkeys(["departure_time", "arrival_time"], "2026-06-03T09"), "give departure_time or"),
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
        ({"highway": "trunk", "motorroad": "yes"}, {"driving"}),
        ({"highway": "steps", "access": "yes"}, {"walking"}),
        ({"highway": "footway", "bicycle": "yes"}, {"walking", "bicycling"}),
        ({"highway": "service", "access": "private", "foot": "yes"}, {"walking"}),
        ({"highway": "service", "vehicle": "no"}, {"walking"}),
        ({"highway": "service", "motor_vehicle": "no"}, {"walking", "bicycling"}),
        ({"highway": "construction", "foot": "yes"}, set()),
        ({"highway": "trunk", "motorroad": "yes", "access": "yes"}, {"driving"}),
        ({"highway": "track", "motor_vehicle": "yes"}, {"walking", "bicycling", "driving"}),
        ({"highway": "footway", "bicycle": "dismount"}, {"walking", "bicycling"}),
        ({"highway": "service", "access": "no", "vehicle": "delivery; yes"}, {"bicycling", "driving"}),
        ({"highway": "service", "access": "unknown", "foot": "no"}, {"bicycling", "driving"}),
    ],
)
def test_access_tags(tags, users):
    assert {mode for mode in ("walking", "bicycling", "driving") if MODES[mode].may_use(tags)} == users


@pytest.mark.parametrize(
    ("mode", "tags", "directions"),
    [
        ("driving", {"oneway": "-1"}, (False, True)),
        ("driving", {"oneway": "reversible"}, (False, False)),
        ("driving", {"oneway": "yes", "cycleway": "opposite_lane"}, (True, False)),
        ("bicycling", {"oneway": "yes", "cycleway": "opposite_lane"}, (True, True)),
        ("driving", {"junction": "roundabout"}, (True, False)),
        ("driving", {"oneway": "yes", "oneway:bicycle": "no"}, (True, False)),
        ("bicycling", {"oneway": "yes", "oneway:bicycle": "no"}, (True, True)),
        ("driving", {"oneway:motor_vehicle": "yes"}, (True, False)),
        ("motorcycle", {"oneway:motor_vehicle": "-1"}, (False, True)),
        ("bicycling", {"oneway:motor_vehicle": "yes"}, (True, True)),
        ("bicycling", {"oneway:vehicle": "yes"}, (True, False)),
        ("truck", {"oneway:motorcar": "yes"}, (True, False)),
        ("truck", {"oneway:motor_vehicle": "yes", "oneway:hgv": "no"}, (True, True)),
        ("walking", {"oneway": "yes", "oneway:vehicle": "yes"}, (True, True)),
    ],
)
def test_one_way_tags(mode, tags, directions):
    assert MODES[mode].directions({"highway": "residential", **tags}) == directions
    assert set(tags) <= KEYS  # Any other is dropped when a map is read.


def reference_graph(path, mode):
    """Each step between two nodes, joined to those that may follow it; and the nodes with a barrier.

    It shares the reading of tags with the server, and nothing of its geometry, graph or search. The maps'
    restrictions are all by way of one node.
    """
    steps, uses, passage, signs = (
        collections.defaultdict(list),
        collections.Counter(),
        {},
        collections.defaultdict(list),
    )
    wanted = osmium.filter.KeyFilter("highway", "barrier", "access", "restriction")
    for item in osmium.FileProcessor(path).with_locations().with_filter(wanted):
        tags = dict(item.tags)
        if item.is_node() and (tags.get("barrier", "kerb") != "kerb" or "access" in tags):
            passage[item.id] = mode.through(tags)
        elif item.is_relation() and mode.is_vehicle and (sign := mode.restriction(tags)):
            roles = {member.role: member.ref for member in item.members}
            signs[roles.get("via")].append((sign, roles))
        elif item.is_way() and "highway" in tags:
            nodes = [(node.lat, node.lon, node.ref) if node.location.valid() else None for node in item.nodes]
            for a, b in filter(all, itertools.pairwise(nodes)):
                for (start, end), access in zip([(a, b), (b, a)], mode.along(tags), strict=True):
                    uses[start, item.id] += 1
                    if access:
                        limited = mode.is_vehicle and access == Access.LAST_RESORT
                        steps[start].append(Step(start, end, item.id, mode.speed(tags), limited))
    ways = collections.Counter(node for node, _ in uses)
    graph = nx.DiGraph()
    for step in itertools.chain(*steps.values()):
        node, onward = step.end, steps.get(step.end, [])
        for sign, roles in signs[node[2]]:
            if roles.get("from") == step.way:
                named = [other for other in onward if other.way == roles.get("to")]
                onward = [o for o in onward if (o in named) == sign.startswith("only")] if named else onward
        may_turn = ways[node] > 1 or uses[node, step.way] != 2 or node[2] in passage
        for other in onward:
            is_back, access = (
                (other.end, other.way) == (step.start, step.way),
                passage.get(node[2], Access.OPEN),
            )
            if may_turn if is_back else access:
                limited = other.limited > step.limited or (mode.is_vehicle and access == Access.LAST_RESORT)
                graph.add_edge(step, other, cost=other.seconds + 180 * is_back + 1e5 * limited)
    return graph, passage


class Step(collections.namedtuple("Step", "start end way speed limited")):
    metres = property(lambda step: haversine(step.start[:2], step.end[:2]))
    seconds = property(lambda step: step.metres / step.speed)


async def check_against_networkx(tools, path, mode, trips):
    (graph, barriers), generator = reference_graph(path, MODES[mode]), random.Random(0)
    steps = list(graph)
    nodes = sorted({step.start for step in max(nx.strongly_connected_components(graph), key=len)})
    lats, lons, _ = np.array(nodes).T
    for trip in range(trips):
        ends = [
            tuple(round(x + generator.uniform(-3e-4, 3e-4), 4) for x in generator.choice(nodes)[:2])
            for _ in "ab"
        ]
        nearest = [nodes[np.hypot(lats - a, (lons - b) * np.cos(np.radians(a))).argmin()] for a, b in ends]
        if any(node[2] in barriers for node in nearest):
            continue
        walk = sum(haversine(end, node[:2]) for end, node in zip(ends, nearest, strict=True))
        for step in steps:
            if step.start == nearest[0]:
                graph.add_edge((trip, "start"), step, cost=step.seconds + 1e5 * step.limited)
            if step.end == nearest[1]:
                graph.add_edge(step, (trip, "end"), cost=0)
        route = nx.bidirectional_dijkstra(graph, (trip, "start"), (trip, "end"), weight="cost")[1][1:-1]
        length, seconds = walk + sum(step.metres for step in route), sum(step.seconds for step in route)

        _, distance, time, *_ = (await tools.route(*map(spell, ends), modes=[mode])).split(" | ")

        assert metres(distance) == pytest.approx(length, abs=5.1 if length < 9990 else 50.1), ends
        assert minutes(time) == pytest.approx(max(1, (seconds + walk / (4.8 / 3.6)) / 60), abs=0.51)


@pytest.mark.parametrize("mode", ["walking", "bicycling", "driving"])
async def test_helsinki_routes_agree_with_networkx(helsinki, mode):
    await check_against_networkx(helsinki, EMBEDDED_MAP, mode, 20)


@pytest.mark.parametrize("mode", ["walking", "bicycling", "driving", "truck"])
async def test_monaco_routes_agree_with_networkx(monaco, mode):
    await check_against_networkx(monaco, public("osm/monaco*.pbf"), mode, 15)


async def test_andorra_routes_agree_with_networkx(andorra):
    await check_against_networkx(andorra, public("osm/andorra*.pbf"), "driving", 6)


async def test_a_date_alone_is_not_taken_for_midnight(town):
    refusal = await town.route("A", "B", arrival_time="2026-06-03")
    assert refusal.startswith("error: arrival_time: give the time of day too")
