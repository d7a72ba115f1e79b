"""Writes small maps, and reads the quantities in routes."""

import math
import re

import osmium
from osmium.osm import mutable


def write_map(folder, points, ways, relations=(), tags=None):
    """Nodes are named by one character, and one that is not in `points` is clipped off.

    A way is its nodes and its tags. A relation is its members and its tags. A member is a node's name or a
    way's index, and a role.
    """
    path = folder / "map.osm.pbf"
    with osmium.SimpleWriter(path, overwrite=True) as writer:
        for name, (lat, lon) in sorted(points.items()):
            writer.add_node(mutable.Node(id=ord(name), location=(lon, lat), tags=(tags or {}).get(name, {})))
        for index, (nodes, way_tags) in enumerate(ways):
            writer.add_way(mutable.Way(id=index + 1, nodes=list(map(ord, nodes)), tags=way_tags))
        for index, (members, route_tags) in enumerate(relations):
            listed = [
                ("n", ord(m), role) if isinstance(m, str) else ("w", m + 1, role) for m, role in members
            ]
            writer.add_relation(mutable.Relation(id=index + 1, members=listed, tags=route_tags))
    return path


def haversine(a, b):
    lat_a, lon_a, lat_b, lon_b = map(math.radians, (*a, *b))
    across = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    return 2 * 6_371_009 * math.asin(math.sqrt(math.sin((lat_b - lat_a) / 2) ** 2 + across))


def spell(point):
    return "{:.4f},{:.4f}".format(*point)


def coordinate(field):
    return tuple(map(float, field.split(",")))


def metres(field):
    number, unit, *_ = field.split()
    return float(number) * {"m": 1, "km": 1000}[unit]


def minutes(field):
    return sum(int(number) * {"h": 60, "min": 1}[unit] for number, unit in re.findall(r"(\d+) (\w+)", field))


def rows(result):
    assert not result.startswith("error"), result
    return [line.split(" | ") for line in result.splitlines()]
