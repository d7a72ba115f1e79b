"""Fastest routes over the streets that one mode of travel may use."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial
from scipy.sparse import csgraph

from tools_env.errors import RefusalError
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.osm import Tags
from tools_env.world.streets.modes import MODES, Mode, Preference, penalty

MAX_SNAP = 1000.0  # Metres. A point further than this from every usable street is off the map.
_TREE_CACHE_BYTES = 32 << 20


class Street(NamedTuple):
    """An unbroken run of nodes, which are row numbers in the map's array of node coordinates."""

    nodes: list[int]
    tags: Tags


class Route(NamedTuple):
    metres: float
    seconds: float


class RoadGraph:
    """The largest part of a mode's network in which every node can reach every other."""

    def __init__(
        self, streets: Sequence[Street], nodes: np.ndarray, mode: Mode, preference: Preference | None
    ) -> None:
        edges = _edges(streets, mode, preference)
        if not edges:
            raise RefusalError("the map has no streets for this mode")
        xyz = cartesian(nodes)
        tails, heads = np.array(list(edges)).T
        weighted_pace, pace = np.array(list(edges.values())).T
        metres = metres_between(xyz[tails], xyz[heads]) + 1e-6  # A sparse matrix may drop a zero.

        def matrix(values: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((values, (tails, heads)), shape=(len(nodes), len(nodes)))

        _, component = csgraph.connected_components(matrix(metres), connection="strong")
        kept = np.flatnonzero(component == np.bincount(component).argmax())
        self._xyz = xyz[kept]
        self._seconds = matrix(metres * pace)[kept][:, kept]
        self._costs = matrix(metres * weighted_pace)[kept][:, kept]
        self._nearest = spatial.KDTree(self._xyz)
        self._snap = functools.lru_cache(4096)(self._find_node)
        self._tree = functools.lru_cache(_TREE_CACHE_BYTES // (4 * len(kept)))(self._grow_tree)

    def route(self, origin: Point, destination: Point) -> Route:
        """The fastest route, with a straight walk between each end and its nearest node."""
        (start, walk_on), (end, walk_off) = self._snap(origin), self._snap(destination)
        if start == end:
            metres = float(metres_between(cartesian(origin), cartesian(destination)))
            return Route(metres, _walking_seconds(metres))
        path = self._path(start, end)
        xyz = self._xyz[path]
        metres = float(metres_between(xyz[:-1], xyz[1:]).sum())
        seconds = float(self._seconds[path[:-1], path[1:]].sum())
        return Route(metres + walk_on + walk_off, seconds + _walking_seconds(walk_on + walk_off))

    def _path(self, start: int, end: int) -> np.ndarray:
        previous, path = self._tree(start), [end]
        while path[-1] != start:
            path.append(previous.item(path[-1]))
        return np.array(path[::-1])

    def _grow_tree(self, start: int) -> np.ndarray:
        """Each node's predecessor on the cheapest path from `start`."""
        return csgraph.dijkstra(self._costs, indices=start, return_predecessors=True)[1]

    def _find_node(self, point: Point) -> tuple[int, float]:
        metres, node = self._nearest.query(cartesian(point))
        if metres > MAX_SNAP:
            raise RefusalError(f"{point} is off the map: no street within {MAX_SNAP:.0f} m")
        return int(node), float(metres)


def _edges(
    streets: Sequence[Street], mode: Mode, preference: Preference | None
) -> dict[tuple[int, int], tuple[float, float]]:
    """Maps (tail, head) to seconds per metre, with and without the preference's penalty."""
    edges: dict[tuple[int, int], tuple[float, float]] = {}
    for nodes, tags in streets:
        if not mode.may_use(tags):
            continue
        pace = 1 / mode.speed(tags)
        paces = (pace * penalty(tags, preference), pace)
        for run in itertools.compress([nodes, nodes[::-1]], mode.directions(tags)):
            for edge in itertools.pairwise(run):
                edges[edge] = min(paces, edges.get(edge, paces))  # Ways may overlap.
    return edges


def _walking_seconds(metres: float) -> float:
    return metres / MODES["walking"].speed({})
