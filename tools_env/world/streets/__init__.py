"""The map's streets and transit lines, and routes over them."""

import functools
from pathlib import Path

from tools_env.errors import RefusalError
from tools_env.world.geo import Point
from tools_env.world.indexes import cached
from tools_env.world.streets.lines import read_lines
from tools_env.world.streets.modes import MODES, Preference
from tools_env.world.streets.osm import read_sections
from tools_env.world.streets.roads import Network, RoadGraph
from tools_env.world.streets.transit import Stage, Transit


class Streets:
    def __init__(self, osm: Path) -> None:
        self._networks, self._transit = cached("streets", functools.partial(_build, osm), osm)
        points = self._networks["walking"].sections.points
        self.corners = Point.rounded(*points.min(axis=0)), Point.rounded(*points.max(axis=0))
        """South-west and north-east."""
        self._graphs: dict[tuple[str, Preference | None], RoadGraph] = {}

    def roads(self, mode: str, preference: Preference | None = None) -> RoadGraph:
        """Raises `RefusalError` if the mode may use no street. Only motor vehicles take a preference."""
        if (mode, preference) not in self._graphs:
            self._graphs[mode, preference] = RoadGraph(self._networks[mode], preference)
        return self._graphs[mode, preference]

    def transit(self, origin: Point, destination: Point, hour: int) -> list[Stage]:
        """The fastest journey at that hour of the day, which is one walk if no line is faster."""
        walking = self.roads("walking")
        if self._transit is None:
            raise RefusalError("the map has no transit lines")
        return self._transit.journey(walking, origin, destination, hour)


def _build(osm: Path) -> tuple[dict[str, Network], Transit | None]:
    sections = read_sections(osm)
    networks = {name: Network(sections, mode) for name, mode in MODES.items()}
    lines = read_lines(osm) if len(networks["walking"].vertices) else []
    return networks, Transit(lines, RoadGraph(networks["walking"])) if lines else None
