"""Journeys over the map's transit lines. The stops are real; the waits and speeds are simulated."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import spatial
from scipy.sparse import csgraph

from tools_env.errors import RefusalError
from tools_env.world.geo import Point, cartesian
from tools_env.world.streets.lines import Line
from tools_env.world.streets.modes import WALKING_SPEED
from tools_env.world.streets.paths import Edges, path_to
from tools_env.world.streets.roads import RoadGraph

MAX_WALK = 1500.0  # Metres to the first stop, and from the last.
_MAX_CHANGE = 500.0  # Metres walked between two rides.
_DWELL = 20.0  # Seconds that each stop adds to a ride, or less if the last was only across the street.
_WALK = -1  # In place of a line's number.


class Stage(NamedTuple):
    metres: float
    seconds: float  # With the wait.
    ride: str = ""  # Such as "tram 6 from Eira to Kallio". Empty for a walk.


class _Edge(NamedTuple):
    tail: int
    head: int
    metres: float
    seconds: float
    line: int = _WALK
    wait: float = 0  # By day.


class Transit:
    """A graph with two nodes for each stop, one to board and one to alight, and one for each call of a line.

    A journey walks to the first kind and away from the second, so it rides at least once.
    """

    def __init__(self, lines: Sequence[Line], walking: RoadGraph) -> None:
        stops = list(dict.fromkeys((call.name, call.point) for line in lines for call in line.calls))
        self._stops = [name or f"the stop at {point}" for name, point in stops]
        self._points = np.reshape([point for _, point in stops], (-1, 2))
        self._nearest = spatial.KDTree(cartesian(self._points))
        self._lines = [line.name for line in lines]
        self._size = 2 * len(stops)
        edges = []
        for stop, (_, point) in enumerate(stops):
            others, metres = self._walks(walking, point, _MAX_CHANGE)
            walks = dict(zip(others.tolist(), metres.tolist(), strict=True)) | {stop: 0}
            edges += [_Edge(len(stops) + stop, to, walk, walk / WALKING_SPEED) for to, walk in walks.items()]
        numbers = {stop: number for number, stop in enumerate(stops)}
        for number, line in enumerate(lines):
            edges += self._add_line(number, line, [numbers[call.name, call.point] for call in line.calls])
        self._edges = np.reshape(edges, (-1, len(_Edge._fields)))
        self._night_only = np.array([e.line != _WALK and lines[e.line].night_only for e in edges], bool)

    def journey(self, walking: RoadGraph, origin: Point, destination: Point, hour: int) -> list[Stage]:
        walk = Stage(*walking.route(origin, destination))
        stages = self._by_line(walking, origin, destination, hour)
        if not stages and walk.metres > MAX_WALK:
            raise RefusalError(f"no line joins stops within a {MAX_WALK:.0f} m walk of both ends")
        return stages if stages and sum(stage.seconds for stage in stages) < walk.seconds else [walk]

    def _add_line(self, number: int, line: Line, stops: Sequence[int]) -> list[_Edge]:
        first, self._size = self._size, self._size + len(stops)
        edges = []
        for a, b, metres in line.hops:
            seconds = metres / (line.vehicle.speed / 3.6)
            ride = _Edge(first + a, first + b, metres, seconds + min(seconds, _DWELL), number)
            edges.append(ride)
            if "exit_only" not in line.calls[a].role:
                edges.append(ride._replace(tail=stops[a], wait=60 * line.vehicle.headway / 2))
            if "entry_only" not in line.calls[b].role:
                edges.append(_Edge(first + b, len(self._stops) + stops[b], 0, 0, number))
        return edges

    def _by_line(self, walking: RoadGraph, origin: Point, destination: Point, hour: int) -> list[Stage]:
        start, end = self._size, self._size + 1
        (firsts, there), (lasts, back) = (self._walks(walking, p, MAX_WALK) for p in (origin, destination))
        ends = [_Edge(start, stop, m, m / WALKING_SPEED) for stop, m in zip(firsts, there, strict=True)]
        lasts = lasts + len(self._stops)
        ends += [_Edge(stop, end, m, m / WALKING_SPEED) for stop, m in zip(lasts, back, strict=True)]
        running = self._edges[~self._night_only] if 5 <= hour < 23 else self._edges
        tails, heads, metres, seconds, lines, waits = np.vstack([running, *ends]).T
        seconds = seconds + waits * _sparseness(hour)
        graph = Edges(tails.astype(int), heads.astype(int), seconds, end + 1)
        predecessors = csgraph.dijkstra(graph.costs, indices=start, return_predecessors=True)[1]
        stages = []
        # Two rides always have a walk between them, if only of 0 m.
        for line, group in itertools.groupby(graph.along(path_to(end, predecessors)), lines.__getitem__):
            edges = list(group)
            stage = Stage(float(metres[edges].sum()), float(seconds[edges].sum()))
            if line != _WALK:
                board, alight = int(tails[edges[0]]), int(heads[edges[-1]]) - len(self._stops)
                ride = f"{self._lines[int(line)]} from {self._stops[board]} to {self._stops[alight]}"
                stage = stage._replace(ride=ride)
            stages.append(stage)
        return stages

    def _walks(self, walking: RoadGraph, point: Point, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """The stops within a walk of `limit` metres, and the metres to each."""
        near = np.array(self._nearest.query_ball_point(cartesian(point), limit), int)
        metres = WALKING_SPEED * walking.seconds_to(point, self._points[near], limit / WALKING_SPEED)
        return near[metres <= limit], metres[metres <= limit]


def _sparseness(hour: int) -> int:
    """The factor on a line's daytime headway."""
    return 1 if 6 <= hour < 20 else 2 if hour >= 5 else 4
