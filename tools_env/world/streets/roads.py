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
from tools_env.world.streets.moves import Moves
from tools_env.world.streets.osm import Sections
from tools_env.world.streets.paths import Edges, path_to, spans

MAX_SNAP = 1000.0  # Metres. A point further than this from every usable street is off the map.
_TREE_CACHE_BYTES = 32 << 20


class Route(NamedTuple):
    metres: float
    seconds: float


class Network:
    """A mode's streets, and the largest part of them in which every node can reach every other."""

    def __init__(self, sections: Sections, mode: Mode) -> None:
        def by_section(rule: Callable[[Tags], object]) -> np.ndarray:
            return np.array([rule(tags) for tags in sections.tags])[sections.kinds]

        self.sections = sections
        self.moves = moves = Moves(sections, mode, by_section(mode.along))
        self.pace = 1 / by_section(mode.speed)
        """[section], in seconds a metre."""
        section = moves.edges // 2
        metres = np.diff(sections.odometer[sections.bounds])[section, 0]
        self.weighted: dict[Preference | None, tuple[np.ndarray, Edges]] = {}
        """Each section's cost a metre, and the graph of `moves`."""
        for preference in (None, *get_args(Preference)) if mode.motorised else (None,):
            rates = self.pace * by_section(functools.partial(penalty, preference=preference))
            costs = metres * rates[section] + moves.penalties
            self.weighted[preference] = rates, Edges(moves.tails, moves.heads, costs, len(moves.places))
        parts = csgraph.connected_components(self.weighted[None][1].costs, connection="strong")[1]
        inside = parts[moves.tails] == parts[moves.heads]
        part, section = np.unique([parts[moves.tails[inside]], section[inside]], axis=1)
        sizes = np.bincount(part, np.diff(sections.bounds)[section, 0], minlength=1)
        self.vertices, places = _nodes(sections, moves.junctions, section[part == sizes.argmax()])
        """One for each node."""
        self.nearest = spatial.KDTree(places)


class _Gate(NamedTuple):
    """A state in which a route may leave the section that it starts on, or enter its last."""

    state: int
    vertex: int
    cost: float


class RoadGraph:
    """Routes over a network, with a straight walk between each end and its nearest node."""

    def __init__(self, network: Network, preference: Preference | None = None) -> None:
        if not len(network.vertices):
            raise RefusalError("the map has no streets for this mode")
        self._network = network
        self._sections, self._moves = network.sections, network.moves
        self._firsts = np.ascontiguousarray(network.sections.bounds[:, 0])
        self._rates, self._edges = network.weighted[preference]
        self._snap = functools.lru_cache(4096)(self._find_vertex)
        trees = _TREE_CACHE_BYTES // (12 * self._edges.costs.shape[0])
        self._tree = functools.lru_cache(max(trees, 2))(self._grow_tree)

    def route(self, origin: Point, destination: Point) -> Route:
        """The fastest route. Raises `RefusalError` if an end is far from every street."""
        stretches = self._stretches(origin, destination)
        walk = self.walk(origin, destination)
        metres = np.abs(np.subtract(*self._sections.odometer[stretches].T))
        seconds = metres @ self._network.pace[self._section(stretches[:, 0])]
        return Route(float(metres.sum()) + walk, float(seconds) + walk / WALKING_SPEED)

    def walk(self, origin: Point, destination: Point) -> float:
        """The metres of `route` that are walked in a straight line, to the streets and from them."""
        (start, walk_on), (end, walk_off) = self._snap(origin), self._snap(destination)
        if start == end:
            return float(metres_between(cartesian(origin), cartesian(destination)))
        return walk_on + walk_off

    def trace(self, origin: Point, destination: Point) -> np.ndarray:
        """The course of `route`, as [point, (lat, lon)]."""
        vertices = spans(*self._stretches(origin, destination).T)
        return np.vstack([origin, self._sections.points[vertices], destination])

    def seconds_to(self, origin: Point, points: np.ndarray, limit: float) -> np.ndarray:
        """The time of `route` to each of [point, (lat, lon)], which may be infinite if it is over `limit`.

        It is for walking, whose states are the junctions, and which has no one-way streets.
        """
        start, walk_on = self._snap(origin)
        walk_off, nearest = self._network.nearest.query(cartesian(points))
        ends = self._network.vertices[nearest]
        sections, odometer = self._section(ends), self._sections.odometer
        junctions, _, costs = zip(*self._exits(start), strict=True)
        trees = csgraph.dijkstra(self._edges.costs, indices=junctions, limit=limit)
        entries = (trees[:, self._moves.junctions[sections]] + np.reshape(costs, (-1, 1, 1))).min(axis=0)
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
        lasts = self._entries(end)
        cost, first, last = min(
            (first.cost + self._tree(first.state)[0][last.state] + last.cost, first, last)
            for first in self._exits(start)
            for last in lasts
        )
        if self._cost(start, end) <= cost:
            return np.array([[start, end]])
        edges = self._moves.edges[self._edges.along(path_to(last.state, self._tree(first.state)[1]))]
        stretches = self._sections.bounds.ravel()[np.column_stack([edges, edges ^ 1])]
        return np.vstack([(start, first.vertex), stretches, (last.vertex, end)])

    def _exits(self, vertex: int) -> list[_Gate]:
        section, moves = int(self._section(vertex)), self._moves
        first, last = self._sections.bounds[section].tolist()
        if vertex in (first, last):
            return [_Gate(moves.junctions.item(section, int(vertex == last)), vertex, 0)]
        ahead = (2 * section, last), (2 * section + 1, first)
        gates = [_Gate(moves.after.item(edge), end, self._cost(vertex, end)) for edge, end in ahead]
        return [gate for gate in gates if gate.cost < np.inf]

    def _entries(self, vertex: int) -> list[_Gate]:
        section, moves = int(self._section(vertex)), self._moves
        ends = self._sections.bounds[section].tolist()
        if vertex in ends:
            states = np.flatnonzero(moves.places == moves.junctions[section, ends.index(vertex)])
            return [_Gate(state, vertex, 0) for state in states.tolist()]
        return [
            _Gate(moves.tails.item(move), end, moves.penalties.item(move) + self._cost(end, vertex))
            for edge, end in enumerate(ends, 2 * section)
            for move in range(*moves.edges.searchsorted([edge, edge + 1]))
        ]

    def _cost(self, start: int, end: int) -> float:
        """Of going from one vertex to another without leaving their section."""
        if start == end:
            return 0
        section = self._section(start)
        if section != self._section(end) or not self._moves.open[section, int(end < start)]:
            return np.inf
        return abs(self._sections.odometer[end] - self._sections.odometer[start]) * self._rates[section]

    def _section(self, vertices: np.ndarray | int) -> np.ndarray:
        return self._firsts.searchsorted(np.asarray(vertices), side="right") - 1

    def _grow_tree(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        """Each state's cost from this one, and its predecessor."""
        return csgraph.dijkstra(self._edges.costs, indices=state, return_predecessors=True)

    def _find_vertex(self, point: Point) -> tuple[int, float]:
        metres, index = self._network.nearest.query(cartesian(point))
        return int(self._network.vertices[index]), float(metres)


def _nodes(sections: Sections, junctions: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A vertex for each node of the `chosen` sections, and where it is.

    Each side of a barrier is a node of its own, moved a little that way, so that a point finds its own side.
    """
    nodes, places = sections.nodes.copy(), cartesian(sections.points)
    barred = junctions != sections.junctions
    ends, inner = sections.bounds[barred], (sections.bounds + np.array([1, -1]))[barred]
    nodes[ends] = -1 - ends
    places[ends] += 1e-5 * (places[inner] - places[ends])
    vertices = spans(*sections.bounds[chosen].T)
    vertices = vertices[np.unique(nodes[vertices], return_index=True)[1]]
    return vertices, places[vertices]
