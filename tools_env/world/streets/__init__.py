"""The map's streets and transit lines, and routes over them."""

import functools
from pathlib import Path

from tools_env.world.geo import Point
from tools_env.world.indexes import cached
from tools_env.world.streets.modes import MODES, Preference
from tools_env.world.streets.osm import read_streets
from tools_env.world.streets.roads import RoadGraph


class Streets:
    def __init__(self, osm: Path) -> None:
        self._streets, self._nodes = cached("streets", functools.partial(read_streets, osm), osm)
        self.corners = Point.rounded(*self._nodes.min(axis=0)), Point.rounded(*self._nodes.max(axis=0))
        """South-west and north-east."""
        self._graphs: dict[tuple[str, Preference | None], RoadGraph] = {}

    def roads(self, mode: str, preference: Preference | None = None) -> RoadGraph:
        """A mode's network, which is built when it is first needed."""
        if (mode, preference) not in self._graphs:
            self._graphs[mode, preference] = RoadGraph(self._streets, self._nodes, MODES[mode], preference)
        return self._graphs[mode, preference]
