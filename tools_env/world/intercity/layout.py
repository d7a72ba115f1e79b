"""Decides which cities the simulated roads join, and where their chargers and fuel stops are."""

import collections
import itertools
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import spatial

from tools_env.world.gazetteer import City
from tools_env.world.geo import EARTH_RADIUS, Point, cartesian, metres_between
from tools_env.world.intercity.sea import at_sea

CHARGER, FUEL = "charging station", "fuel"
_STOPS = {CHARGER: ("Charger", 70_000.0), FUEL: ("Fuel Stop", 45_000.0)}  # The name, and the grid's metres.
_DETOURS = (1.05, 1.15)  # How much longer than the great circle a road is.
_SAMPLE = 1000.0  # Metres between the points of a road that are looked at.
_MAX_SEA = 8  # Samples. So much of a road may be bridges, or bays that it would skirt.
_SHORTCUT = 1.05  # A road is left out if the way through a third city is no more than this much longer.
_IN_TOWN = 3000.0  # Metres at each end of a road.
_TRUNK_SHARE = 5  # One city in so many is large.
_BENDS = (-0.1, 0.1, -0.25, 0.25, -0.5, 0.5, -1, 1)
_MAX_BENT = 500_000.0  # metres

type Pair = tuple[int, int]


class _Road(NamedTuple):
    course: np.ndarray  # [point, (x, y, z)]
    sea: np.ndarray  # [point]
    metres: float


class Stop(NamedTuple):
    name: str
    category: str
    point: Point


class Layout(NamedTuple):
    """The nodes are the cities and then the stops. Each edge is a road, or a part of one, and two-way."""

    stops: list[Stop]
    edges: np.ndarray  # [edge, (node, node)]
    metres: np.ndarray  # [edge]
    town_metres: np.ndarray  # [edge]


def lay_out(cities: Sequence[City], seed: int) -> Layout:
    """`cities` are in order of size."""
    xyz = cartesian([city.point for city in cities])
    shift = np.array([random.Random(f"{seed} {axis}").random() for axis in "xyz"])
    stops: list[Stop] = []
    counts: collections.Counter[str] = collections.Counter()
    edges: list[Pair] = []
    lengths = []
    for (a, b), (course, sea, metres) in _roads(xyz).items():
        detour = random.Random(f"{seed} {cities[a].point} {cities[b].point}").uniform(*_DETOURS)
        length = detour * metres
        nodes, marks = [a], [0.0]
        for sample, category in sorted(_stops(course, sea, shift).items()):
            share = sample / (len(course) - 1)
            name = f"{cities[a if share < 0.5 else b].name} {_STOPS[category][0]}"
            counts[name] += 1
            nodes.append(len(cities) + len(stops))
            marks.append(share * length)
            stops.append(Stop(f"{name} {counts[name]}", category, Point.rounded(*_degrees(course[sample]))))
        edges += itertools.pairwise([*nodes, b])
        town = min(_IN_TOWN, length / 2)
        for start, end in itertools.pairwise([*marks, length]):
            open_road = max(0, min(end, length - town) - max(start, town))
            lengths.append((end - start, end - start - open_road))
    return Layout(stops, np.array(edges, np.int64).reshape(-1, 2), *np.reshape(lengths, (-1, 2)).T)


def _roads(xyz: np.ndarray) -> dict[Pair, _Road]:
    """Each city has roads to its neighbours. The largest, which come first, also have roads to each other."""
    pairs = sorted({*_neighbours(xyz), *_neighbours(xyz[: len(xyz) // _TRUNK_SHARE])})
    roads = dict(_survey(xyz, [(pair, 0) for pair in pairs]))
    # A road that would cross a bay may yet go round it, with the least bend that keeps it ashore.
    wet = [(a, b) for a, b in pairs if (a, b) not in roads and _arc(xyz[a], xyz[b]) < _MAX_BENT]
    roads |= reversed(_survey(xyz, list(itertools.product(wet, _BENDS))))
    lengths: dict[int, dict[int, float]] = collections.defaultdict(dict)
    for (a, b), road in roads.items():
        lengths[a][b] = lengths[b][a] = road.metres

    def needed(a: int, b: int) -> bool:
        direct = lengths[a][b]
        ways = [(lengths[a][c], lengths[c][b]) for c in lengths[a].keys() & lengths[b].keys()]
        return not any(max(way) < direct and sum(way) < _SHORTCUT * direct for way in ways)

    return {pair: road for pair, road in roads.items() if needed(*pair)}


def _survey(xyz: np.ndarray, plans: Sequence[tuple[Pair, float]]) -> list[tuple[Pair, _Road]]:
    """Of roads that are planned between two cities and with some bend, those that keep to the land."""
    if not (courses := [_course(xyz[a], xyz[b], bend) for (a, b), bend in plans]):
        return []
    seas = np.split(at_sea(_degrees(np.vstack(courses))), np.cumsum(list(map(len, courses)))[:-1])
    return [
        (pair, _Road(course, sea, float(metres_between(course[:-1], course[1:]).sum())))
        for (pair, _), course, sea in zip(plans, courses, seas, strict=True)
        if sea.sum() <= _MAX_SEA
    ]


def _neighbours(xyz: np.ndarray) -> list[Pair]:
    """The Delaunay graph, which on a sphere is the convex hull. Its far side is closed by an added point."""
    if len(xyz) < 4:
        return list(itertools.combinations(range(len(xyz)), 2))
    triangles = spatial.ConvexHull(np.vstack([xyz, -xyz[0]]), qhull_options="QJ").simplices
    pairs = {pair for corners in np.sort(triangles).tolist() for pair in itertools.combinations(corners, 2)}
    return sorted((a, b) for a, b in pairs if b < len(xyz))


def _stops(course: np.ndarray, sea: np.ndarray, shift: np.ndarray) -> dict[int, str]:
    """Maps points of a road to what stands there: a stop wherever the road enters another cell of a grid.

    So the gaps are uneven, yet no route goes further than across one cell without a stop, and a region
    of many short roads has stops no closer together than one of few.
    """
    sites = np.flatnonzero(~sea[1:-1]) + 1
    stops: dict[int, str] = {}
    for category, (_, cell) in _STOPS.items():
        if not len(sites := sites[~np.isin(sites, list(stops))] if stops else sites):
            break
        cells = np.floor(course / cell + shift)
        crossings = np.flatnonzero((cells[1:] != cells[:-1]).any(axis=1))
        stops |= {int(sites[np.abs(sites - crossing).argmin()]): category for crossing in crossings}
    return stops


def _course(a: np.ndarray, b: np.ndarray, bend: float) -> np.ndarray:
    """Evenly spaced points. The middle one is `bend` times the distance to one side of the great circle."""
    shares = np.linspace(0, 1, int(_arc(a, b) * math.hypot(1, 2 * bend) // _SAMPLE) + 3)[:, None]
    chord = a + shares * (b - a)
    if bend:
        chord += bend * (1 - np.abs(2 * shares - 1)) * np.cross(a, b) / EARTH_RADIUS
    return chord * (EARTH_RADIUS / np.linalg.norm(chord, axis=1, keepdims=True))


def _arc(a: np.ndarray, b: np.ndarray) -> float:
    return float(2 * EARTH_RADIUS * np.arcsin(min(1, float(metres_between(a, b)) / (2 * EARTH_RADIUS))))


def _degrees(xyz: np.ndarray) -> np.ndarray:
    x, y, z = xyz.T
    return np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T
