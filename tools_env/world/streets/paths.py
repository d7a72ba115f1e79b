"""Paths through graphs and across the ground."""

import numpy as np
from scipy import sparse, spatial

from tools_env.world.geo import cartesian, metres_between

_STEP = 20.0  # Metres between the points that stand for a path in a search beside it.


class Edges:
    """A directed graph for `scipy.sparse.csgraph`. Of parallel edges it keeps the cheapest."""

    def __init__(self, tails: np.ndarray, heads: np.ndarray, costs: np.ndarray, size: int) -> None:
        order = np.argsort(costs, kind="stable")
        self._keys, first = np.unique((tails.astype(np.int64) * size + heads)[order], return_index=True)
        self._kept = kept = order[first]
        ends = tails[kept].astype(np.int32), heads[kept].astype(np.int32)
        self.costs = sparse.csr_array((costs[kept] + 1e-9, ends), (size, size))  # A zero may be dropped.

    def along(self, nodes: np.ndarray) -> np.ndarray:
        """Which of the edges that were given join each node to the next."""
        return self._kept[np.searchsorted(self._keys, nodes[:-1] * self.costs.shape[0] + nodes[1:])]


def path_to(node: int, predecessors: np.ndarray) -> np.ndarray:
    """The nodes from the root of one of Dijkstra's trees to `node`."""
    nodes = [node]
    while (node := predecessors.item(node)) >= 0:
        nodes.append(node)
    return np.array(nodes[::-1], np.int64)


def spans(firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Counts up or down from each first to its last, inclusive: ([0, 7], [1, 5]) gives [0, 1, 7, 6, 5]."""
    counts = np.abs(lasts - firsts) + 1
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(firsts, counts) + steps * np.repeat(np.sign(lasts - firsts), counts)


def odometer(points: np.ndarray) -> np.ndarray:
    """The metres from the first of [point, (lat, lon)] to each, by way of those between."""
    xyz = cartesian(points)
    return np.concatenate([[0], np.cumsum(metres_between(xyz[:-1], xyz[1:]))])


def beside(path: np.ndarray, points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which points are within `radius` metres of a path, how far along it, and how far off it.

    The path and the points are [point, (lat, lon)].
    """
    corners = odometer(path)
    marks = np.union1d(corners, np.arange(0, corners[-1], _STEP))
    xyz = np.column_stack([np.interp(marks, corners, axis) for axis in cartesian(path).T])
    places = cartesian(points)
    tree = spatial.KDTree(xyz, balanced_tree=False)
    metres, nearest = tree.query(places, distance_upper_bound=radius + _STEP)
    found = np.flatnonzero(np.isfinite(metres))
    places, nearest = places[found], nearest[found]
    # Drop a perpendicular on the step before the nearest mark and on the step after it.
    others = np.clip(nearest + np.array([[-1], [1]]), 0, len(marks) - 1)
    steps = xyz[others] - xyz[nearest]
    shares = (((places - xyz[nearest]) * steps).sum(-1) / ((steps**2).sum(-1) + 1e-12)).clip(0, 1)
    offs = metres_between(places, xyz[nearest] + shares[..., None] * steps)
    alongs = marks[nearest] + shares * (marks[others] - marks[nearest])
    along, off = np.where(offs[0] < offs[1], *alongs), offs.min(axis=0)
    within = off <= radius
    return found[within], along[within], off[within]
