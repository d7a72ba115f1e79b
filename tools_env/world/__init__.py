"""Everything that the tools know. Each part is read, or taken from its index, when it is first needed."""

import dataclasses
import datetime
import functools
import zoneinfo
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from tools_env.errors import DataError, RefusalError
from tools_env.world.corpus import Corpus
from tools_env.world.gazetteer import Gazetteer, load_gazetteer
from tools_env.world.geo import Point
from tools_env.world.intercity import Intercity
from tools_env.world.places import SETTLEMENTS, Places, load_places
from tools_env.world.streets import Streets
from tools_env.world.travel.flights import Flights
from tools_env.world.travel.trains import Trains
from tools_env.world.weather import Weather

EMBEDDED_MAP = Path(__file__).parents[1] / "data" / "helsinki.osm.pbf"
_MARGIN = 0.001  # Degrees beyond the outermost place or street that still count as on the map.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sources:
    """The files that a world is made from. `create_server` describes each."""

    osm: Path = EMBEDDED_MAP
    places: Path | None = None
    gtfs: Path | None = None
    air_routes: Path | None = None
    climate: Path | None = None
    corpus: Path | None = None
    countries: tuple[str, ...] = ()
    seed: int = 0

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From `create_server`'s arguments. Those that say nothing of the world are passed over."""
        names = (field.name for field in dataclasses.fields(cls))
        files = {name: arguments[name] for name in names if arguments.get(name) is not None}
        codes, seed = files.pop("countries", ()), files.pop("seed", 0)
        codes = codes.split(",") if isinstance(codes, str) else codes
        paths = {name: Path(file).expanduser() for name, file in files.items()}
        return cls(**paths, countries=tuple(code.strip().upper() for code in codes), seed=seed)


class World:
    """Reads the user's files at once, so that a wrong one raises `DataError` before any call."""

    def __init__(self, sources: Sources) -> None:
        for name, path in vars(sources).items():
            if isinstance(path, Path) and not (path.is_file() or (name == "gtfs" and path.is_dir())):
                raise DataError(f"{path}: no such file. Correct the path given as `{name}`.")
        self.sources = sources
        self.streets = Streets(sources.osm)
        self.places: Places = load_places(sources.osm, sources.places)
        points = np.array([*self.streets.corners, *(place.point for place in self.places.all)])
        self._south_west = Point.rounded(*points.min(axis=0) - _MARGIN)
        self._north_east = Point.rounded(*points.max(axis=0) + _MARGIN)
        self.center = Point.rounded(*np.median(points, axis=0))
        parts = {"gtfs": "trains", "air_routes": "flights", "climate": "weather", "corpus": "corpus"}
        for source, part in (parts | {"countries": "intercity"}).items():
            if getattr(sources, source):
                getattr(self, part)

    @functools.cached_property
    def gazetteer(self) -> Gazetteer:
        return load_gazetteer()

    @functools.cached_property
    def country(self) -> str:
        """That of the city nearest to the map's middle, in two letters."""
        return self.gazetteer.nearest_city(self.center).country

    @functools.cached_property
    def intercity(self) -> Intercity:
        return Intercity(self.gazetteer, self.sources.countries or (self.country,), self.sources.seed)

    @functools.cached_property
    def flights(self) -> Flights:
        return Flights(self.sources.air_routes, self.gazetteer, self.sources.seed)

    @functools.cached_property
    def trains(self) -> Trains:
        return Trains(self.sources.gtfs, self.gazetteer, self.sources.seed)

    @functools.cached_property
    def weather(self) -> Weather:
        return Weather(self.sources.climate, self.gazetteer, self.sources.seed)

    @functools.cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.sources.corpus, self.sources.osm, self.places, self.gazetteer)

    def timezone(self, point: Point) -> zoneinfo.ZoneInfo:
        """That of the nearest city."""
        return zoneinfo.ZoneInfo(self.gazetteer.nearest_city(point).timezone)

    def clock(self) -> datetime.datetime:
        """The real time on the map."""
        return datetime.datetime.now(self.timezone(self.center)).replace(tzinfo=None)

    def locate(self, location: str) -> Point:
        """The point, anywhere on Earth, that "lat,lon" or the name of a place, city or airport stands for.

        The map's names come first, except that "Paris" is the city, and no cafe that is named after it.
        """
        if point := Point.parse(location):
            if abs(point.lat) > 90 or abs(point.lon) > 180:
                raise RefusalError(f"{point} is not on Earth: give lat,lon, within ±90 and ±180")
            return point
        named = self.places.named(location)
        settlement = any(place.category in SETTLEMENTS for place in named)
        if settlement or (named and not self.gazetteer.is_major_city(location)):
            return self.places.resolve(location).point
        return self.gazetteer.locate(location)

    def locate_on_map(self, location: str) -> Point:
        """Like `locate`, for what needs the street map. Its names always come first."""
        named = self.places.named(location)
        point = self.places.resolve(location).point if named else self.locate(location)
        if not self.on_map(point):
            raise RefusalError(f"{location} is off the map ({self._south_west} to {self._north_east})")
        return point

    def on_map(self, point: Point) -> bool:
        (south, west), (north, east) = self._south_west, self._north_east
        return south <= point.lat <= north and west <= point.lon <= east


@functools.cache
def embedded_world() -> World:
    """Central Helsinki, read once in a process."""
    return World(Sources())
