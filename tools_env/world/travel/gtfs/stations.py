"""Which of a timetable's stations a name or a point stands for."""

import re
from collections.abc import Collection

import numpy as np

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.world.gazetteer import City, Gazetteer
from tools_env.world.gazetteer.names import key
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.travel.gtfs.stops import Station

_SAME_SITE = 1000  # Metres within which stations are halls or platforms of one.
_AIRPORT_SITE = 3000
_OUTSKIRTS = 30_000  # Metres within which a station that bears a city's name is the city's.
_STATION = re.compile(r"\b(railway|train|station|gare( de| d)?)\b|(?<=..)(火车)?站$")


class Stations:
    def __init__(self, stations: Collection[Station], gazetteer: Gazetteer) -> None:
        self._all, self._gazetteer = sorted(stations), gazetteer
        self._places = cartesian([station.point for station in self._all])
        self._names = [key(station.name) for station in self._all]
        self._bare_names = list(map(_bare, self._names))

    def find(self, location: str) -> list[Station]:
        """A station, or a city's, the most central first. Raises `RefusalError` if none is clearly meant."""
        if point := Point.parse(location):
            return self._at(point, location, _SAME_SITE)
        name, bare = key(location), _bare(key(location))
        exact = [index for index, other in enumerate(self._names) if other == name]
        for city in self._cities(location):
            found = self._in(city)
            if found and (not exact or set(exact) & set(found)):
                return [self._all[index] for index in found]
        found = exact or [index for index, other in enumerate(self._bare_names) if bare and other == bare]
        if not found and not self._gazetteer.cities_named(location):  # "Lyon" is not "Paris Gare de Lyon".
            found = _containing(name, self._names) or _containing(bare, self._bare_names)
        if not found:
            place = self._gazetteer.find(location)
            if isinstance(place, City):
                return self._at(place.point, place.label, _SAME_SITE)
            return self._at(place.point, place.name, _AIRPORT_SITE)
        if metres_between(self._places[found], self._places[found[0]]).max() > _SAME_SITE:
            candidates = "; ".join(f"{self._all[i].name} ({self._all[i].point})" for i in found[:3])
            raise RefusalError(f"'{location}' could be {len(found)} stations: {candidates}")
        return [self._all[index] for index in found]

    def _cities(self, location: str) -> list[City]:
        """The timetable settles which namesake is meant: in a French one, Brest is not in Belarus."""
        cities = [city for city, _ in self._gazetteer.cities_named(location)]
        served = [city for city in cities if (city == cities[0] or key(city.name) == key(location))]
        served = [city for city in served if self._in(city)]
        return [self._gazetteer.city(location)] if len(served) > 1 else served

    def _in(self, city: City) -> list[int]:
        metres, name = metres_between(self._places, cartesian(city.point)), f"{key(city.name)} "
        near = sorted(np.flatnonzero(metres <= max(city.radius, _OUTSKIRTS)), key=metres.__getitem__)
        return [int(i) for i in near if metres[i] <= city.radius or f"{self._names[i]} ".startswith(name)]

    def _at(self, point: Point, name: str, reach: float) -> list[Station]:
        metres = metres_between(self._places, cartesian(point))
        nearest = int(metres.argmin())
        if metres[nearest] <= reach:
            namesakes = [i for i, other in enumerate(self._names) if other == self._names[nearest]]
            return [self._all[index] for index in namesakes if metres[index] <= reach + _SAME_SITE]
        if metres[nearest] <= _OUTSKIRTS and (found := self._in(self._gazetteer.city_at(point))):
            return [self._all[index] for index in found]
        hint = f": the nearest is {self._all[nearest].name}, {text.distance(metres[nearest])} away"
        raise RefusalError(f"the timetable has no station at {name}{hint * bool(metres[nearest] < 200_000)}")


def _bare(name: str) -> str:
    return " ".join(_STATION.sub("", name).split())


def _containing(words: str, names: list[str]) -> list[int]:
    return [index for index, name in enumerate(names) if len(words) > 3 and f" {words} " in f" {name} "]
