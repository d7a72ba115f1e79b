"""Reads transit lines from the route relations of an OpenStreetMap file."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osmium
from osmium.osm import Node, Relation, Way
from scipy import spatial
from scipy.sparse import csgraph

from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.osm import Tags, reading
from tools_env.world.streets.osm import unbroken_runs
from tools_env.world.streets.paths import Edges


class Vehicle(NamedTuple):
    speed: float  # km/h between stops
    headway: float  # minutes, by day


VEHICLES = {
    "bus": Vehicle(25, 12),
    "trolleybus": Vehicle(25, 10),
    "share_taxi": Vehicle(25, 15),
    "tram": Vehicle(20, 8),
    "light_rail": Vehicle(40, 10),
    "monorail": Vehicle(40, 8),
    "subway": Vehicle(45, 5),
    "train": Vehicle(70, 20),
    "funicular": Vehicle(12, 10),
    "ferry": Vehicle(18, 30),
}
_SAME_STOP = 100.0  # Metres within which a platform and the stop position listed beside it are one stop.
_OFF_TRACK = 250.0  # Metres from a line's ways beyond which a stop is not on them.
_DETOUR = 1.3  # On the straight line, where the ways do not join two stops.


class Call(NamedTuple):
    """A line's halt at a stop."""

    name: str
    point: Point
    role: str  # As the relation gives it, such as "platform_exit_only".
    missing: int  # How many members before it, since the last call, the file lacks.


class Line(NamedTuple):
    name: str  # Such as "tram 6".
    vehicle: Vehicle
    night_only: bool
    calls: list[Call]
    hops: list[tuple[int, int, float]]  # From a call to a call, and the metres.


class _Member(NamedTuple):
    name: str
    runs: list[list[tuple[float, float]]]  # A node is one run of one point.


def read_lines(path: Path) -> list[Line]:
    with reading(path):
        routes = osmium.filter.TagFilter(*(("route", vehicle) for vehicle in VEHICLES))
        relations = [
            (dict(item.tags), [((member.type, member.ref), member.role) for member in item.members])
            for item in osmium.FileProcessor(path, osmium.osm.RELATION).with_filter(routes)
            if isinstance(item, Relation) and item.tags.get("type", "route") == "route"
        ]
        members = _read_members(path, {key for _, roles in relations for key, _ in roles})
    lines = []
    for tags, roles in relations:
        stops = [(key, role) for key, role in roles if key[0] == "n" or "platform" in role]
        ways = {key for key, _ in roles if key in members} - {key for key, _ in stops}
        if len(calls := _calls([(members.get(key), role) for key, role in stops])) > 1:
            metres = _metres_between_calls(calls, [run for key in sorted(ways) for run in members[key].runs])
            hops = (_in_order if _is_one_direction(tags, calls) else _both_ways)(calls, metres)
            name = f"{tags['route'].replace('_', ' ')} {tags.get('ref') or tags.get('name', '')}".strip()
            lines.append(Line(name, VEHICLES[tags["route"]], _is_night_only(tags), calls, hops))
    return lines


def _read_members(path: Path, keys: set[tuple[str, int]]) -> dict[tuple[str, int], _Member]:
    members = {}
    items = osmium.FileProcessor(path, osmium.osm.NODE | osmium.osm.WAY).with_locations()
    ids = [ref for _, ref in keys]
    if min(ids, default=0) >= 0:  # An editor's new objects have negative ids, which the filter cannot take.
        items = items.with_filter(osmium.filter.IdFilter(ids))
    for item in items:
        if isinstance(item, Node | Way) and (key := (item.type_str(), item.id)) in keys:
            if isinstance(item, Way):
                runs = [[(node.lat, node.lon) for node in run] for run in unbroken_runs(item)]
            else:
                runs = [[(item.lat, item.lon)]] if item.location.valid() else []
            if runs:
                members[key] = _Member(item.tags.get("name") or "", runs)
    return members


def _calls(stops: Sequence[tuple[_Member | None, str]]) -> list[Call]:
    calls: list[Call] = []
    missing, paired = 0, True
    for member, role in stops:
        if member is None:
            missing += 1
            continue
        call = Call(member.name, Point.rounded(*np.vstack(member.runs).mean(axis=0)), role, missing)
        if paired := not (paired or missing) and _is_pair(calls[-1], call):
            calls[-1] = calls[-1]._replace(name=calls[-1].name or call.name)
        else:
            calls.append(call)
        missing = 0
    return calls


def _is_pair(a: Call, b: Call) -> bool:
    """Whether these are one stop's platform and stop position."""
    near = metres_between(cartesian(a.point), cartesian(b.point)) <= _SAME_STOP
    return ("platform" in a.role) != ("platform" in b.role) and bool(near or a.name == b.name != "")


def _metres_between_calls(calls: Sequence[Call], runs: Sequence[Sequence[tuple[float, float]]]) -> np.ndarray:
    """[call, call], along the line's own ways. It is infinite where they do not lead."""
    metres = np.full((len(calls), len(calls)), np.inf)
    if runs:
        steps = np.array([step for run in runs for step in itertools.pairwise(run)])
        points, nodes = np.unique(steps @ [1, 1j], return_inverse=True)
        xyz = cartesian(np.column_stack([points.real, points.imag]))
        tails, heads = nodes.T
        track = Edges(tails, heads, metres_between(xyz[tails], xyz[heads]), len(xyz))
        off, nearest = spatial.KDTree(xyz).query(cartesian([call.point for call in calls]))
        on = np.flatnonzero(off <= _OFF_TRACK)
        metres[np.ix_(on, on)] = csgraph.dijkstra(track.costs, False, nearest[on])[:, nearest[on]]
    return np.maximum(metres, _straight(calls))


def _straight(calls: Sequence[Call]) -> np.ndarray:
    xyz = cartesian([call.point for call in calls])
    return metres_between(xyz[:, None], xyz)


def _is_one_direction(tags: Tags, calls: Sequence[Call]) -> bool:
    """The newer scheme has a relation for each direction. Many that follow it do not say so."""
    if version := tags.get("public_transport:version"):
        return version == "2"
    return "from" in tags and "to" in tags and not any("backward" in call.role for call in calls)


def _in_order(calls: Sequence[Call], metres: np.ndarray) -> list[tuple[int, int, float]]:
    """Where a line leaves a clipped map and comes back, the ride between is of unknown length: no hop."""
    estimate = np.where(np.isfinite(metres), metres, _DETOUR * _straight(calls))
    return [
        (a, b, float(estimate[a, b]))
        for a, b in itertools.pairwise(range(len(calls)))
        if calls[b].missing <= (2 if np.isfinite(metres[a, b]) else 0)
    ]


def _both_ways(calls: Sequence[Call], metres: np.ndarray) -> list[tuple[int, int, float]]:
    """The older scheme lists both directions' stops in any order, so each is joined to its neighbours."""
    if not any(call.missing for call in calls[1:]):
        metres = np.where(np.isfinite(metres), metres, _DETOUR * _straight(calls))
    tree = csgraph.minimum_spanning_tree(np.where(np.isfinite(metres), metres + 1, 0)).tocoo()
    pairs = list(zip(tree.row.tolist(), tree.col.tolist(), strict=True))
    return [(a, b, float(metres[a, b])) for pair in pairs for a, b in (pair, pair[::-1])]


def _is_night_only(tags: Tags) -> bool:
    by_name = tags["route"] == "bus" and re.fullmatch(r"N\d+|\d+N", tags.get("ref", ""))
    return tags.get("by_night") == "only" or tags.get("service") == "night" or bool(by_name)
