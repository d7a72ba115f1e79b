"""Where a search with a `region` looks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.world.gazetteer.china import divisions_named
from tools_env.world.geo import Point
from tools_env.world.places.index import distances
from tools_env.world.places.place import SETTLEMENTS, Place
from tools_env.world.places.regions import Border
from tools_env.world.travel.trips import kilometres

if TYPE_CHECKING:
    from tools_env.world import World

REACH = 5000  # Metres around its point that stand for a region with no border.
_NEARBY = 150  # Kilometres from the map's middle beyond which a district is a namesake of the map's.


class Area(NamedTuple):
    name: str
    middle: Point
    border: Border | None

    @classmethod
    def named(cls, region: str, world: "World") -> Self:
        """Raises `RefusalError` if the region is unknown, ambiguous or off the map."""
        places = world.places
        spellings = [region, region[:-1]] if region.endswith(("市", "区", "县")) else [region]
        for division, _ in divisions_named(region):  # The map calls 成都市武侯区 just 武侯区.
            if not division.seat or kilometres(division.seat, world.center) < _NEARBY:
                spellings.append(division.path[-1])
        name = next((name for name in spellings if places.borders.named(name) or places.named(name)), region)
        if border := places.borders.named(name):
            towns = [place.point for place in places.named(border.name) if place.category in SETTLEMENTS]
            inside = [town for town in towns if border.contains([town]).all()]
            return cls(border.name, inside[0] if inside else border.middle(), border)
        if not world.on_map(point := world.locate(name)):
            raise RefusalError(f"{region} is off the map")
        return cls(next((p.name for p in places.named(name) if p.point == point), region), point, None)

    def contains(self, places: Sequence[Place], reach: float = REACH) -> np.ndarray:
        if self.border:
            return self.border.contains([place.point for place in places])
        return distances(places, self.middle) <= reach

    def __str__(self) -> str:
        return f"in {self.name}" if self.border else f"within {text.distance(REACH)} of {self.name}"
