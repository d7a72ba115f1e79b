"""The map's streets and transit lines, and routes over them."""

import functools
from pathlib import Path

from tools_env.world.geo import Point
from tools_env.world.indexes import cached
from tools_env.world.streets.modes import MODES, Preference
from tools_env.world.streets.osm import read_sections
from tools_env.world.streets.roads import Network, RoadGraph


class Streets:
    def __init__(self, osm: Path) -> None:
        self._networks = cached("streets", functools.partial(_build, osm), osm)
        points = self._networks["walking"].sections.points
        self.corners = Point.rounded(*points.min(axis=0)), Point.rounded(*points.max(axis=0))
        """South-west and north-east."""
        self._graphs: dict[tuple[str, Preference | None], RoadGraph] = {}

    def roads(self, mode: str, preference: Preference | None = None) -> RoadGraph:
        """Raises `RefusalError` if the mode may use no street. Only motor vehicles take a preference."""
        if (mode, preference) not in self._graphs:
            self._graphs[mode, preference] = RoadGraph(self._networks[mode], preference)
        return self._graphs[mode, preference]


def _build(osm: Path) -> dict[str, Network]:
    sections = read_sections(osm)
    return {name: Network(sections, mode) for name, mode in MODES.items()}
