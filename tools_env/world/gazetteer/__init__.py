"""The world's real cities, airports and countries."""

import functools
import gc
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import spatial

from tools_env.errors import RefusalError
from tools_env.text import fold
from tools_env.world.gazetteer.airports import Airport, Airports, Catchments
from tools_env.world.gazetteer.china import Division, divisions_named, read_divisions
from tools_env.world.gazetteer.cities import City, read_cities
from tools_env.world.gazetteer.countries import Country, read_countries, read_provinces, read_qualifiers
from tools_env.world.gazetteer.names import HAN, Names, key, simplified
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.indexes import cached

__all__ = ["Airport", "Catchments", "City", "Country", "Gazetteer", "load_gazetteer"]

_MAJOR = 100_000  # People. So large a city wins over a shop of its name.
_DOMINANT = 5  # A city wins over its namesakes if it has this many times their fame.
_ALIAS_WEIGHT = 0.02  # How much of its fame a city has under another name than its main one.
_SAME_CITY = 20_000  # Metres within which namesakes are one city, listed twice.
_HUB = 1_000_000  # People. The airport of so many is known without the word "airport", as Heathrow is.
_SEAT = 50_000  # Metres from a Chinese division's seat within which a city of its name, or its parent, is it.
_COUNTY_TOWN = 50_000  # The people of a seat that GeoNames lacks.
_PROVINCE = re.compile("^.{2,6}?(省|自治区)(?=..)")
_WITH_DISTRICT = re.compile("(.{2,}?)(?:市|都|特别行政区|特别市|广域市) ?.+区")
_AIRPORT = re.compile(r"\bairport\b|(国际)?机场$")
# Some district is called each of these, but whoever says one means another place.
_EVERYDAY = re.compile(
    "airport|bar|beach|best|capital|center|central|centre|centro|city|city center|city centre|downtown|east"
    "|forest|gateway|harbor|harbour|here|home|hospital|hotel|market|metro|midtown|north|of|office|old city"
    "|old town|opera|park|police|port|rest|school|south|station|terminus|the city|university|uptown|west|work"
    "|中心|市中心|市区|老城"
)


class Gazetteer:
    def __init__(self) -> None:
        entries = read_cities()
        self.cities = [entry.city for entry in entries]
        """Those of 15,000 people or more, and capitals; the largest first."""
        self.countries = read_countries()
        self.airports = Airports()
        civil = [airport for airport in self.airports.by_code.values() if airport.has_airlines]
        self.catchments = Catchments(self.cities, civil, all_served=False)
        self._qualifiers = read_qualifiers(self.countries)
        self._provinces = read_provinces(self.cities)
        self._fame = np.array([entry.fame for entry in entries])
        self._region_fame: Counter[str] = Counter()
        for entry in entries:
            self._region_fame[f"{entry.city.country}.{entry.city.region}"] += entry.fame
        self._radii = np.array([city.radius for city in self.cities])
        self._nearest = spatial.KDTree(cartesian([city.point for city in self.cities]))
        self._names = Names((name, index) for index, entry in enumerate(entries) for name in entry.names)
        self._aliases = Names((name, index) for index, entry in enumerate(entries) for name in entry.aliases)
        self._major = {fold(city.name) for city in self.cities if city.population >= _MAJOR}

    def city(self, name: str, among: Sequence[tuple[City, float]] = ()) -> City:
        """The city that `name` means, of all or of some of `cities_named`.

        Raises `RefusalError` if there is none, or no clear one.
        """
        if not (found := among or self.cities_named(name)):
            raise self._unknown(name)
        best, fame = found[0]
        areas = self._areas_named(name)
        if areas and not among and best.country not in areas and best.population < _HUB / 2:
            raise self._unknown(name)  # "Florida" is not the town in Cuba.
        if not among and (country := self._greater_province(name, best, fame)):
            raise _ambiguous(name, [f"a province of {country} (give a city of it)", best.label])  # Bali
        rivals = [
            city
            for city, other in found[1:]
            if other * _DOMINANT > fame
            and metres_between(cartesian(city.point), cartesian(best.point)) > _SAME_CITY
        ]
        if rivals:
            raise _ambiguous(name, [f"{city.label} ({city.point})" for city in [best, *rivals]])
        return best

    def cities_named(self, name: str) -> list[tuple[City, float]]:
        """Every city that `name` could mean, with its fame; the most famous first."""
        readings = divisions_named(name) if HAN.match(name.strip()) else []
        seats = [(city, 1.0) for division, _ in readings if (city := self._city_of(division))]
        if readings and readings[0].is_certain:
            return seats
        for bare, areas in self.readings(name):
            main = [index for index in self._names[bare] if self._is_in(index, areas)]
            weights = dict.fromkeys(main, 1.0)
            if not any(self.cities[index].population >= _MAJOR for index in main):
                others = [index for index in self._aliases[bare] if self._is_in(index, areas)]
                weights = dict.fromkeys(others, _ALIAS_WEIGHT) | weights
            if weights:
                found = [
                    (self.cities[index], self._fame[index] * weight) for index, weight in weights.items()
                ]
                return sorted(found, key=lambda pair: -pair[1])
        if parts := _WITH_DISTRICT.fullmatch(simplified(name.strip())):  # 台北市大安区
            return [pair for pair in self.cities_named(parts[1]) if pair[0].country != "CN"]
        return seats

    def find(self, name: str) -> City | Airport:
        """The city or airport that `name` means. Raises `RefusalError` as `city` does."""
        cities = self.cities_named(name)
        if airport := self.airports.by_code.get(name.strip().upper()):
            # Calls have no case, so size tells "MAN" from Man in Ivory Coast, and Pau from "PAU".
            people = self.catchments.people.get(airport.code, 0)
            if not cities or people > cities[0][0].population:
                return airport
        return self.city(name) if cities else self._airport(name)

    def locate(self, name: str) -> Point:
        """Where a city, a Chinese district or an airport is. Raises `RefusalError` as `city` does."""
        place = self.find(name)
        for division, is_certain in divisions_named(name) if HAN.match(name.strip()) else ():
            if is_certain and division.seat and division.path[-1].endswith("区") and len(division.code) == 6:
                return division.seat
        return place.point

    def airports_of_town(self, name: str) -> list[Airport]:
        """Those of a town that is too small to be among the cities, such as Ivalo."""
        if self.cities_named(name) or self._areas_named(name) or _EVERYDAY.fullmatch(key(name)):
            return []
        found = [one for one in self.airports.in_town(name) if one.has_airlines]
        places = cartesian(np.reshape([one.point for one in found], (-1, 2)))
        if found and metres_between(places, places[0]).max() > _SAME_CITY:
            raise _ambiguous(name, [f"{one.code} ({one.name}, {one.country})" for one in found])
        return found

    def is_major_city(self, name: str) -> bool:
        """Whether this is a large city's main name."""
        return fold(name) in self._major

    def nearest_city(self, point: Point) -> City:
        return self.cities[self._nearest.query(cartesian(point))[1]]

    def city_at(self, point: Point) -> City:
        """The largest city that reaches `point`, which is no district of another; or else the nearest.

        Raises `RefusalError` if that is over 50 km away.
        """
        metres, indexes = self._nearest.query(cartesian(point), 200)
        if metres[0] > 50_000:
            raise RefusalError(f"no city is within 50 km of {point}")
        return self.cities[min(indexes[metres <= self._radii[indexes]], default=indexes[0])]

    def readings(self, name: str) -> Iterator[tuple[str, list[set[str]]]]:
        """Each way to split `name` into a city's name and the areas that the city must lie in."""
        whole = _PROVINCE.sub("", key(name))
        if not _EVERYDAY.fullmatch(whole):
            yield whole, []
        words = whole.split()
        for cut in reversed(range(1, len(words))):
            if areas := self._areas(words[cut:]):
                yield " ".join(words[:cut]), areas
        if HAN.match(whole):  # Chinese puts the country first.
            for cut in range(2, len(whole) - 1):
                if area := self._qualifiers.get(whole[:cut]):
                    yield _PROVINCE.sub("", whole[cut:].strip()), [area]

    def lies_in(self, point: Point, areas: Sequence[set[str]]) -> bool:
        """Whether `point` is in the areas of one of `readings`, as far as the cities around it tell."""
        metres, indexes = self._nearest.query(cartesian(point), 3)
        return any(self._is_in(index, areas) for index in indexes[metres < metres[0] + _SAME_CITY / 2])

    def _greater_province(self, name: str, city: City, fame: float) -> str | None:
        """The country of a foreign province of this name whose cities are far better known than `city`."""
        for region in sorted(self._provinces.get(key(name), ())) if len(name) > 3 else ():
            if region[:2] != city.country and self._region_fame[region] > _DOMINANT * fame:
                return region[:2]
        return None

    def _city_of(self, division: Division) -> City | None:
        """The city at a Chinese division's seat. An urban district's is its prefecture's."""
        if len(division.code) == 2 and not division.is_city:
            return None
        divisions, code = read_divisions(), division.code
        parent = divisions.get(code[:-2]) or divisions[code[:2]]
        around = self._city_of(parent) if parent != division else None
        point = division.seat or (around.point if around else parent.seat)
        assert point

        def is_near(city: City, metres: float) -> bool:
            return bool(metres_between(cartesian(city.point), cartesian(point)) <= metres)

        if around and division.path[-1].endswith("区") and is_near(around, _SEAT):
            return around
        namesakes = [
            self.cities[i] for name in (division.short, division.path[-1]) for i in self._aliases[name]
        ]
        for city in namesakes:
            if city.country == "CN" and is_near(city, _SEAT if division.seat else 6 * _SEAT):
                return city
        if not division.seat:
            return around
        nearest = self.nearest_city(point)
        if division.is_city and is_near(nearest, nearest.radius):
            return self.city_at(point)
        name = division.path[-1]
        return City(name, "CN", point, _COUNTY_TOWN, "Asia/Shanghai", nearest.region, name)

    def _airport(self, name: str) -> Airport:
        found = self.airports.named(name)
        if not _AIRPORT.search(key(name)):
            people = self.catchments.people
            found = [one for one in found if people.get(one.code, 0) >= _HUB or key(one.name) == key(name)]
            found = [] if _EVERYDAY.fullmatch(key(name)) else found
        elif not found:
            rest = _AIRPORT.sub("", key(name)).strip()
            if rest.upper() in self.airports.by_code:
                return self.airports.by_code[rest.upper()]
            if self.cities_named(rest):
                found = self._airports_of(rest)
            elif HAN.match(
                rest
            ):  # The data has no Chinese names of airports, but they begin with the city's.
                for cut in reversed(range(2, len(rest))):
                    if self.cities_named(rest[:cut]) and (likely := self._airports_of(rest[:cut])):
                        raise _ambiguous(name, [f"{one.code} ({one.name})" for one in likely])
        found = [one for one in found if one.has_airlines] or found
        if len(found) > 1:
            raise _ambiguous(name, [f"{one.code} ({one.name})" for one in found])
        if not found:
            raise self._unknown(name)
        return found[0]

    def _airports_of(self, city: str) -> list[Airport]:
        return [self.airports.by_code[code] for code in self.catchments.of(self.city(city))]

    def _areas(self, words: Sequence[str]) -> list[set[str]]:
        """Reads "france", or "new york us". Other words give no areas."""
        for cut in range(len(words), 0, -1):
            parts = [" ".join(part) for part in (words[:cut], words[cut:]) if part]
            areas = [self._qualifiers.get(part, set()) | self._provinces.get(part, set()) for part in parts]
            if all(areas):
                return areas
        return []

    def _areas_named(self, name: str) -> set[str]:
        """The countries and states of which this is the name, and not just the code."""
        return set() if name.isascii() and len(name) <= 3 else self._qualifiers.get(key(name), set())

    def _is_in(self, index: int, areas: Sequence[set[str]]) -> bool:
        city = self.cities[index]
        return all(city.country in area or f"{city.country}.{city.region}" in area for area in areas)

    def _unknown(self, name: str) -> RefusalError:
        if self._areas_named(name) or any(len(one.code) == 2 for one, _ in divisions_named(name)):
            return RefusalError(f"'{name}' is a country or a state: give a city")
        advice = ": give its IATA code" if _AIRPORT.search(key(name)) else ""
        return RefusalError(f"unknown place '{name}'{advice}")


def _ambiguous(name: str, candidates: Sequence[str]) -> RefusalError:
    more = f"; {len(candidates) - 3} more" if len(candidates) > 3 else ""
    return RefusalError(f"'{name}' could be {'; '.join(candidates[:3])}{more}")


@functools.cache
def load_gazetteer() -> Gazetteer:
    collecting = gc.isenabled()
    gc.disable()  # Most of the time to load so many small objects would go to looking for cycles.
    try:
        return cached("gazetteer", Gazetteer)
    finally:
        if collecting:
            gc.enable()
