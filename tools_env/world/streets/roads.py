"""Fastest routes over the streets that one mode of travel may use."""

import functools
from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np
from scipy import spatial
from scipy.sparse import csgraph

from tools_env.errors import RefusalError
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.osm import Tags
from tools_env.world.streets.modes import WALKING_SPEED, Mode, Preference, penalty
from tools_env.world.streets.osm import Sections
from tools_env.world.streets.paths import Edges, path_to, spans

MAX_SNAP = 1000.0  # Metres. A point further than this from every usable street is off the map.
_TREE_CACHE_BYTES = 32 << 20


class Route(NamedTuple):
    metres: float
    seconds: float


class Network:
    """The largest part of a mode's streets in which every node can reach every other. It is only arrays."""

    def __init__(self, sections: Sections, mode: Mode) -> None:
        def by_section(rule: Callable[[Tags], object]) -> np.ndarray:
            return np.array([rule(tags) for tags in sections.tags])[sections.kinds]

        self.sections = sections
        self.open = by_section(mode.directions) & by_section(mode.may_use)[:, None]
        """[section, (forwards, backwards)]"""
        self.open &= _in_largest_part(sections, self.open)[:, None]
        self.pace = 1 / by_section(mode.speed)
        """[section], in seconds a metre."""
        section, backwards = np.nonzero(self.open)
        ends = section[:, None], np.column_stack([backwards, 1 - backwards])
        self.stretches = sections.bounds[ends]
        """[edge, (from, to)]: its vertices."""
        metres = np.abs(np.subtract(*sections.odometer[self.stretches].T))
        tails, heads = sections.junctions[ends].T
        self.weighted: dict[Preference | None, tuple[np.ndarray, Edges]] = {}
        """Each section's cost a metre, and the graph of junctions."""
        for preference in (None, *get_args(Preference)) if mode.motorised else (None,):
            rates = self.pace * by_section(functools.partial(penalty, preference=preference))
            edges = Edges(tails, heads, metres * rates[section], sections.junctions.max() + 1)
            self.weighted[preference] = rates, edges
        vertices = spans(*sections.bounds[self.open.any(axis=1)].T)
        self.vertices = vertices[np.unique(sections.nodes[vertices], return_index=True)[1]]
        """One for each node."""
        self.nearest = spatial.KDTree(cartesian(sections.points[self.vertices]))


class _Gate(NamedTuple):
    """A junction by which a route may leave the section that it starts on, or enter its last."""

    junction: int
    vertex: int
    cost: float


class RoadGraph:
    """Routes over a network, with a straight walk between each end and its nearest node."""

    def __init__(self, network: Network, preference: Preference | None = None) -> None:
        if not len(network.vertices):
            raise RefusalError("the map has no streets for this mode")
        self._network = network
        self._sections = network.sections
        self._firsts = np.ascontiguousarray(network.sections.bounds[:, 0])
        self._rates, self._edges = network.weighted[preference]
        self._snap = functools.lru_cache(4096)(self._find_vertex)
        trees = _TREE_CACHE_BYTES // (12 * self._edges.costs.shape[0])
        self._tree = functools.lru_cache(max(trees, 2))(self._grow_tree)

    def route(self, origin: Point, destination: Point) -> Route:
        """The fastest route. Raises `RefusalError` if an end is far from every street."""
        stretches = self._stretches(origin, destination)
        if not len(stretches):
            walk = float(metres_between(cartesian(origin), cartesian(destination)))
            return Route(walk, walk / WALKING_SPEED)
        walk = self._snap(origin)[1] + self._snap(destination)[1]
        metres = np.abs(np.subtract(*self._sections.odometer[stretches].T))
        seconds = metres @ self._network.pace[self._section(stretches[:, 0])]
        return Route(float(metres.sum()) + walk, float(seconds) + walk / WALKING_SPEED)

    def trace(self, origin: Point, destination: Point) -> np.ndarray:
        """The course of `route`, as [point, (lat, lon)]."""
        vertices = spans(*self._stretches(origin, destination).T)
        return np.vstack([origin, self._sections.points[vertices], destination])

    def seconds_to(self, origin: Point, points: np.ndarray, limit: float) -> np.ndarray:
        """The time of `route` to each of [point, (lat, lon)], which may be infinite if it is over `limit`.

        It is for walking, which has no one-way streets and no preference.
        """
        start, walk_on = self._snap(origin)
        walk_off, nearest = self._network.nearest.query(cartesian(points))
        ends = self._network.vertices[nearest]
        sections, odometer = self._section(ends), self._sections.odometer
        junctions, _, costs = zip(*self._gates(start, leaving=True), strict=True)
        trees = csgraph.dijkstra(self._edges.costs, indices=junctions, limit=limit)
        entries = (trees[:, self._sections.junctions[sections]] + np.reshape(costs, (-1, 1, 1))).min(axis=0)
        inside = np.abs(odometer[ends, None] - odometer[self._sections.bounds[sections]])
        direct = np.where(sections == self._section(start), np.abs(odometer[ends] - odometer[start]), np.inf)
        metres = np.minimum((entries * WALKING_SPEED + inside).min(axis=1), direct) + walk_on + walk_off
        straight = metres_between(cartesian(origin), cartesian(points))
        return np.where(ends == start, straight, metres) / WALKING_SPEED

    def reaches(self, point: Point) -> bool:
        return self._snap(point)[1] <= MAX_SNAP

    def check(self, point: Point) -> None:
        if not self.reaches(point):
            raise RefusalError(f"{point} is off the map: no street within {MAX_SNAP:.0f} m")

    def nearest_node(self, point: Point) -> Point:
        """However far away it is."""
        return Point(*self._sections.points[self._snap(point)[0]].tolist())

    def _stretches(self, origin: Point, destination: Point) -> np.ndarray:
        """The cheapest path as [stretch, (from, to)], each a pair of vertices of one section."""
        self.check(origin)
        self.check(destination)
        start, end = self._snap(origin)[0], self._snap(destination)[0]
        if start == end:
            return np.empty((0, 2), int)
        cost, first, last = min(
            (first.cost + self._tree(first.junction)[0][last.junction] + last.cost, first, last)
            for first in self._gates(start, leaving=True)
            for last in self._gates(end, leaving=False)
        )
        if self._cost(start, end) <= cost:
            return np.array([[start, end]])
        edges = self._edges.along(path_to(last.junction, self._tree(first.junction)[1]))
        return np.vstack([(start, first.vertex), self._network.stretches[edges], (last.vertex, end)])

    def _gates(self, vertex: int, *, leaving: bool) -> list[_Gate]:
        section = self._section(vertex)
        ends = zip(
            *(a[section].tolist() for a in (self._sections.junctions, self._sections.bounds)), strict=True
        )
        gates = [
            _Gate(junction, end, self._cost(vertex, end) if leaving else self._cost(end, vertex))
            for junction, end in ends
        ]
        at_hand = [gate for gate in gates if gate.vertex == vertex]
        return at_hand or [gate for gate in gates if gate.cost < np.inf]

    def _cost(self, start: int, end: int) -> float:
        """Of going from one vertex to another without leaving their section."""
        if start == end:
            return 0
        section = self._section(start)
        if section != self._section(end) or not self._network.open[section, int(end < start)]:
            return np.inf
        return abs(self._sections.odometer[end] - self._sections.odometer[start]) * self._rates[section]

    def _section(self, vertices: np.ndarray | int) -> np.ndarray:
        return self._firsts.searchsorted(np.asarray(vertices), side="right") - 1

    def _grow_tree(self, junction: int) -> tuple[np.ndarray, np.ndarray]:
        """Each junction's cost from this one, and its predecessor."""
        return csgraph.dijkstra(self._edges.costs, indices=junction, return_predecessors=True)

    def _find_vertex(self, point: Point) -> tuple[int, float]:
        metres, index = self._network.nearest.query(cartesian(point))
        return int(self._network.vertices[index]), float(metres)


def _in_largest_part(sections: Sections, is_open: np.ndarray) -> np.ndarray:
    """Which sections are in the strongly connected component with the most nodes."""
    section, backwards = np.nonzero(is_open)
    tails, heads = sections.junctions[section, backwards], sections.junctions[section, 1 - backwards]
    graph = Edges(tails, heads, np.ones(len(section)), sections.junctions.max() + 1)
    parts = csgraph.connected_components(graph.costs, connection="strong")[1]
    first, last = parts[sections.junctions].T
    inside = is_open.any(axis=1) & (first == last)
    sizes = np.bincount(first, inside * np.diff(sections.bounds)[:, 0])
    return inside & (first == sizes.argmax())
