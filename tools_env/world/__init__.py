"""Everything that the tools know: a map's places and streets, and a seed for what is simulated."""

import functools
from pathlib import Path

import numpy as np

from tools_env.errors import RefusalError
from tools_env.world.geo import Point
from tools_env.world.modes import MODES, Preference
from tools_env.world.osm import read_osm
from tools_env.world.places import Places
from tools_env.world.roads import RoadGraph

EMBEDDED_MAP = Path(__file__).parents[1] / "data" / "helsinki.osm.pbf"
_MARGIN = 0.001  # Degrees beyond the outermost place or street that still count as on the map.


class World:
    def __init__(self, osm: Path = EMBEDDED_MAP, seed: int = 0) -> None:
        places, self._streets, self._nodes = read_osm(osm)
        self.places = Places(places)
        self.seed = seed
        points = np.vstack([self._nodes, *(place.point for place in places)])
        self._south_west = Point.rounded(*points.min(axis=0) - _MARGIN)
        self._north_east = Point.rounded(*points.max(axis=0) + _MARGIN)
        self._graphs: dict[tuple[str, Preference | None], RoadGraph] = {}

    def locate(self, location: str) -> Point:
        """The point on the map that a place's name, or "lat,lon", stands for."""
        point = Point.parse(location)
        if point is None:
            return self.places.resolve(location).point
        (south, west), (north, east) = self._south_west, self._north_east
        if not (south <= point.lat <= north and west <= point.lon <= east):
            raise RefusalError(f"{point} is off the map ({self._south_west} to {self._north_east})")
        return point

    def roads(self, mode: str, preference: Preference | None = None) -> RoadGraph:
        """A mode's network, which is built when it is first needed."""
        if (mode, preference) not in self._graphs:
            self._graphs[mode, preference] = RoadGraph(self._streets, self._nodes, MODES[mode], preference)
        return self._graphs[mode, preference]


@functools.cache
def embedded_world() -> World:
    """Central Helsinki, read once in a process."""
    return World()
