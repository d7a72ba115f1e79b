"""Which of a timetable's stations a name or a point stands for."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.world.gazetteer import City, Gazetteer
from tools_env.world.gazetteer.names import key
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.travel.gtfs.stops import Station
from tools_env.world.travel.trips import kilometres

_SAME_SITE = 1000  # Metres within which stations are halls or platforms of one.
_AIRPORT_SITE = 3000
_OUTSKIRTS = 30_000  # Metres within which a station that bears a city's name is the city's.
_NAMED, _BEARS_NAME, _WITHIN = range(3)  # A station was asked for, has a city's name, or just lies in it.
_STATION = re.compile(r"\b(railway|train|rail|station|bahnhof|gare( de| d)?)\b|(?<=..)(火车)?站$")


class End(NamedTuple):
    """The stations at one end of a journey, the likeliest first."""

    claims: dict[Station, tuple[int, float]]  # How each was found, and its metres from `point`.
    point: Point

    def apart_from(self, other: "End") -> list[Station]:
        """Neighbouring cities reach the same stations. Each goes to the end with the better claim."""
        return [one for one, claim in self.claims.items() if claim < other.claims.get(one, (_WITHIN + 1, 0))]


def leads(origin: End, board: Station, alight: Station, destination: End) -> bool:
    """Whether a ride goes in the direction asked: away from the origin, and towards the destination."""
    here, there = (
        kilometres(board.point, end.point) - kilometres(alight.point, end.point)
        for end in (origin, destination)
    )
    is_named = origin.claims[board][0] == _NAMED, destination.claims[alight][0] == _NAMED
    return (is_named[0] or here < 0) and (is_named[1] or there > 0)


class Stations:
    def __init__(self, stations: Collection[Station], gazetteer: Gazetteer) -> None:
        self._all, self._gazetteer = sorted(stations), gazetteer
        self._places = cartesian([station.point for station in self._all])
        self._names = [key(station.name) for station in self._all]
        self._bare_names = list(map(_bare, self._names))

    def find(self, location: str) -> End:
        """The station of that name, or else a city's. Raises `RefusalError` if none is clearly meant."""
        if point := Point.parse(location):
            return self._at(point, location, _SAME_SITE)
        found = self.named(location)
        # In Chinese, 上海 is the city, and its station of that name is called 上海站.
        is_city = any(city.chinese == key(location) for city, _ in self._gazetteer.cities_named(location))
        if (is_city or not found) and (city := self._city(location)):
            end = self._in(city)
            bearers = {station: claim for station, claim in end.claims.items() if claim[0] == _BEARS_NAME}
            if bearers or not found:
                return end._replace(claims=bearers) if found else end
        if not found and not self._gazetteer.cities_named(location):  # "Lyon" is not "Paris Gare de Lyon".
            name = key(location)
            found = _containing(name, self._names) or _containing(_bare(name), self._bare_names)
        if not found:
            place = self._gazetteer.find(location)
            if isinstance(place, City):
                return self._at(place.point, place.label, _SAME_SITE)
            return self._at(place.point, place.name, _AIRPORT_SITE)
        if metres_between(self._places[found], self._places[found[0]]).max() > _SAME_SITE:
            candidates = "; ".join(f"{self._all[i].name} ({self._all[i].point})" for i in found[:3])
            raise RefusalError(f"'{location}' could be {len(found)} stations: {candidates}")
        return self._site(found)

    def named(self, location: str) -> list[int]:
        """Those with just this name, but for the word "station" and any country or province after it."""
        for name, areas in [(key(location), []), *self._gazetteer.readings(location)]:
            bare = _bare(name)
            found = [index for index, other in enumerate(self._names) if other == name] or [
                index
                for index, other in enumerate(self._bare_names)
                if bare and other == bare and not self._is_named_after(index, name)
            ]
            if found := [index for index in found if self._gazetteer.lies_in(self._all[index].point, areas)]:
                return found
        return []

    def sisters(self, end: End) -> list[Station]:
        """The other stations nearby whose names begin with that of the end's first."""
        name, metres = f"{_bare(key(next(iter(end.claims)).name))} ", self._metres(end.point)
        near = [self._all[i] for i in np.flatnonzero(metres <= _OUTSKIRTS) if self._names[i].startswith(name)]
        return [station for station in near if station not in end.claims]

    def _is_named_after(self, index: int, name: str) -> bool:
        """Whether the station only bears the name of a distant city, as Paris's Gare de Lyon does."""
        cities = self._gazetteer.cities_named(name) if self._names[index].startswith("gare d") else []
        return bool(cities) and all(self._metres(city.point)[index] > _OUTSKIRTS for city, _ in cities)

    def _city(self, location: str) -> City | None:
        """The timetable settles which namesake is meant: in a French one, Brest is not in Belarus."""
        found = self._gazetteer.cities_named(location)
        likely = [pair for pair in found if pair[1] == found[0][1] or key(pair[0].name) == key(location)]
        ends = [(pair, list(self._in(pair[0]).claims.values())) for pair in likely]
        best = min((claims[0][0] for _, claims in ends if claims), default=None)
        served = [pair for pair, claims in ends if claims and claims[0][0] == best]
        return self._gazetteer.city(location, served) if served else None

    def _in(self, city: City) -> End:
        metres, name = self._metres(city.point), f"{key(city.name)} "
        claims = []
        for index in np.flatnonzero(metres <= max(city.radius, _OUTSKIRTS)).tolist():
            other = self._names[index]
            if f"{other} ".startswith(name) or (city.chinese and other.startswith(city.chinese)):
                is_its_own = self._bare_names[index] in (key(city.name), city.chinese)
                claims.append(((_BEARS_NAME, 0 if is_its_own else metres[index]), self._all[index]))
            elif metres[index] <= city.radius:
                claims.append(((_WITHIN, metres[index]), self._all[index]))
        return End({station: claim for claim, station in sorted(claims)}, city.point)

    def _at(self, point: Point, name: str, reach: float) -> End:
        metres = self._metres(point)
        nearest = int(metres.argmin())
        if metres[nearest] <= reach:
            namesakes = [i for i, other in enumerate(self._names) if other == self._names[nearest]]
            return self._site([index for index in namesakes if metres[index] <= reach + _SAME_SITE])
        if metres[nearest] <= _OUTSKIRTS and (found := self._in(self._gazetteer.city_at(point))).claims:
            return found
        hint = f": the nearest is {self._all[nearest].name}, {text.distance(metres[nearest])} away"
        raise RefusalError(f"the timetable has no station at {name}{hint * bool(metres[nearest] < 200_000)}")

    def _site(self, indexes: list[int]) -> End:
        return End({self._all[index]: (_NAMED, 0.0) for index in indexes}, self._all[indexes[0]].point)

    def _metres(self, point: Point) -> np.ndarray:
        return metres_between(self._places, cartesian(point))


def _bare(name: str) -> str:
    return " ".join(_STATION.sub("", name).split())


def _containing(words: str, names: list[str]) -> list[int]:
    return [index for index, name in enumerate(names) if len(words) > 3 and f" {words} " in f" {name} "]
