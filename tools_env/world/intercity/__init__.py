"""A simulated driving network between the real cities of a region."""

import collections
import functools
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import spatial
from scipy.sparse import csgraph

from tools_env.errors import DataError
from tools_env.text import fold
from tools_env.world.gazetteer import City, Gazetteer
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.indexes import cached
from tools_env.world.intercity.layout import CHARGER, FUEL, Stop, lay_out
from tools_env.world.streets.modes import MODES
from tools_env.world.streets.paths import Edges, path_to

__all__ = ["CHARGER", "FUEL", "TOWN_SPEED", "Drive", "Intercity", "Stop"]

TOWN_SPEED = 50 / 3.6
_OPEN_SPEED = 100 / 3.6
_SAME_POINT = 100.0  # Metres within which a point is at a city or a stop.
_SMALL = 150_000.0  # Metres. A region that is no wider takes in the countries that are no further away.


class Drive(NamedTuple):
    metres: float
    seconds: float
    stops: list[tuple[float, Stop]]  # In order, each with its metres from the start.


class Intercity:
    """Roads between the cities of `countries`. Raises `DataError` if a country is unknown."""

    def __init__(self, gazetteer: Gazetteer, countries: Sequence[str], seed: int) -> None:
        self.countries = _region(gazetteer, countries)
        cities = [city for city in gazetteer.cities if city.country in self.countries]
        self.cities: list[City] = list({city.point: city for city in cities[::-1]}.values())[::-1]
        """No two are at one point."""
        key = zlib.crc32(repr((self.countries, seed)).encode())
        name = f"intercity-{'-'.join(self.countries[:8])}-{key}"
        self._layout = cached(name, functools.partial(lay_out, self.cities, seed))
        self.stops: list[Stop] = self._layout.stops
        """The simulated chargers and fuel stops."""
        self._nodes: list[City | Stop] = [*self.cities, *self.stops]
        self._nearest = spatial.KDTree(cartesian([node.point for node in self._nodes]))
        self._by_name = collections.defaultdict(list)
        for node in self._nodes:
            self._by_name[fold(node.name)].append(node.point)
        self._graph = functools.cache(self._weigh)

    def named(self, name: str) -> Point | None:
        """Where the one city or stop of this name is."""
        points = self._by_name.get(fold(name), [])
        return points[0] if len(points) == 1 else None

    def has(self, point: Point) -> bool:
        """Whether a city or a stop is there."""
        return self._nearest.query(cartesian(point))[0] <= _SAME_POINT

    def drive(self, origin: Point, destination: Point, mode: str = "driving") -> Drive | None:
        """The fastest route between two points that the network has, or None if the sea parts them."""
        start, end = self._nearest.query(cartesian([origin, destination]))[1].tolist()
        graph, metres = self._graph(mode)
        seconds, predecessors = csgraph.dijkstra(graph.costs, indices=start, return_predecessors=True)
        if np.isinf(seconds[end]):
            return None
        path = path_to(end, predecessors)
        marks = [0.0, *np.cumsum(metres[graph.along(path)]).tolist()]
        passed = zip(marks, (self._nodes[node] for node in path), strict=True)
        return Drive(marks[-1], float(seconds[end]), [(m, n) for m, n in passed if isinstance(n, Stop)])

    def _weigh(self, mode: str) -> tuple[Edges, np.ndarray]:
        _, edges, metres, town_metres = self._layout
        speed = min(_OPEN_SPEED, MODES[mode].top_speed / 3.6)
        seconds = town_metres / TOWN_SPEED + (metres - town_metres) / speed
        tails, heads = np.vstack([edges, edges[:, ::-1]]).T
        return Edges(tails, heads, np.tile(seconds, 2), len(self._nodes)), np.tile(metres, 2)


def _region(gazetteer: Gazetteer, countries: Sequence[str]) -> tuple[str, ...]:
    """The countries, with their neighbours if they are too small to drive far in: Monaco is 3 km long."""
    codes = np.array([city.country for city in gazetteer.cities])
    if unknown := sorted(set(countries) - set(codes.tolist())):
        remedy = "Give ISO 3166 codes of two letters, such as FI or GB."
        raise DataError(f"countries: no city is known in '{unknown[0]}'. {remedy}")
    xyz = cartesian([city.point for city in gazetteer.cities])
    inside = np.isin(codes, countries)
    if metres_between(xyz[inside].min(axis=0), xyz[inside].max(axis=0)) <= _SMALL:
        inside = metres_between(xyz, xyz[inside].mean(axis=0)) <= _SMALL
    return tuple(sorted(set(codes[inside].tolist())))
