"""The map's administrative borders."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tools_env.errors import RefusalError
from tools_env.world.geo import Point
from tools_env.world.places.categories import bare


class Border(NamedTuple):
    name: str
    aliases: tuple[str, ...]
    wkb: bytes  # Its polygons, in (lon, lat). As bytes, they load without shapely.

    def contains(self, points: Sequence[Point]) -> np.ndarray:
        """Whether each point is inside the border, or on it."""
        import shapely

        lats, lons = np.reshape(points, (-1, 2)).T
        return shapely.intersects_xy(_shape(self.wkb), lons, lats)

    def middle(self) -> Point:
        """Its centre of mass or, if that is outside it, a point inside."""
        shape = _shape(self.wkb)
        middle = shape.centroid if shape.contains(shape.centroid) else shape.representative_point()
        return Point.rounded(middle.y, middle.x)


class Borders:
    def __init__(self, borders: Iterable[Border]) -> None:
        self.all = tuple(borders)
        self._by_name: dict[str, list[Border]] = defaultdict(list)
        for border in self.all:
            for name in {bare(name) for name in (border.name, *border.aliases)} - {""}:
                self._by_name[name].append(border)

    def named(self, name: str) -> Border | None:
        """The border of this name. Of a city and the province or country around it, the city's."""
        found = sorted(self._by_name.get(bare(name), ()), key=lambda border: _shape(border.wkb).area)
        if not all(outer.contains([found[0].middle()]).all() for outer in found[1:]):
            raise RefusalError(f"{len(found)} regions are named '{name}': give center and radius")
        return found[0] if found else None


@functools.lru_cache(256)
def _shape(wkb: bytes) -> Any:
    import shapely

    shape = shapely.from_wkb(wkb)
    shapely.prepare(shape)
    return shape
