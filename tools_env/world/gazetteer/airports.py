"""The world's airports, and which of them each city flies from."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import airportsdata
import numpy as np
from scipy import spatial

from tools_env.world.gazetteer.cities import City
from tools_env.world.gazetteer.names import Names, key
from tools_env.world.geo import Point, cartesian

_FOOT = 0.3048  # metres
_REACH = 100_000  # Metres that people travel to an airport.
_GENERIC = {"airport", "international", "regional", "municipal", "national", "field"}
_NO_AIRLINES = re.compile(
    r"\b(Air ?Base|Air Force|Air Station|Air Facility|Army|Naval|Military|Base Aerea|AFB|AAF|AFS|ARB|ANGB"
    r"|NAS|NAF|MCAS|LRRS|RAF|RNAS|RAAF|RNZAF|CFB|Heli\w*port|Seaplane|SPB|Executive|Airpark|Airstrip)\b",
    re.IGNORECASE,
)
# Names mislead for these: airfields of large cities that are closed or have next to no airlines, and air
# bases that have them.
_MISNAMED = {
    False: "AAH ADJ ANK BBU BFE BFH BFI BFK BNJ BQH CPQ DET DKR ESH ESS EUM FTW GEX GKE GUT HSK ILS ISL KEL "
    "LBG LHB LYN MGL MIQ MKC MSC NAY NQT NTR OMF PLU PRY QGU QNV QUT RAL RIR RTO SPG SWS SWU SXF SZV "
    "TEB THF TXL WFD YAO YIP YND",
    True: "AAT AOG HIN KHS KIK KUV MSJ NLU REU XCR ZAZ",
}
_HAS_AIRLINES = {code: verdict for verdict, codes in _MISNAMED.items() for code in codes.split()}


class Airport(NamedTuple):
    code: str  # IATA
    name: str
    city: str
    country: str
    point: Point
    elevation: int  # metres
    timezone: str

    @property
    def has_airlines(self) -> bool:
        """As far as its name tells: an air base or a heliport has none."""
        return _HAS_AIRLINES.get(self.code, not _NO_AIRLINES.search(self.name))


class Airports:
    """Every airport with an IATA code, and the height of the ground at every airfield."""

    def __init__(self) -> None:
        fields = list(airportsdata.load().values())
        self.by_code = {
            field["iata"]: Airport(
                field["iata"],
                field["name"],
                field["city"],
                field["country"],
                Point.rounded(field["lat"], field["lon"]),
                round(field["elevation"] * _FOOT),
                field["tz"],
            )
            for field in fields
            if field["iata"]
        }
        self._all = list(self.by_code.values())
        self._names = Names((name, i) for i, airport in enumerate(self._all) for name in _keys(airport))
        self._towns = Names((key(_town(airport)), i) for i, airport in enumerate(self._all))
        surveyed = [field for field in fields if field["elevation"]]  # The data has 0 for "unknown".
        self._fields = spatial.KDTree(cartesian([(field["lat"], field["lon"]) for field in surveyed]))
        self._elevations = np.array([field["elevation"] for field in surveyed]) * _FOOT

    def named(self, name: str) -> list[Airport]:
        """Those called `name`, with or without their city and words such as "International"."""
        return [self._all[index] for index in self._names[" ".join(_words(name))]]

    def in_town(self, name: str) -> list[Airport]:
        return [self._all[index] for index in self._towns[key(name)]]

    def elevation(self, point: Point) -> float | None:
        """That of the nearest airfield, in metres, if one is within 100 km."""
        metres, index = self._fields.query(cartesian(point))
        return float(self._elevations[index]) if metres <= _REACH else None

    def metres_to_nearest(self, points: np.ndarray) -> np.ndarray:
        """The distance to an airfield from each of [..., (lat, lon)]."""
        return self._fields.query(cartesian(points))[0]


class Catchments:
    """Gives each city its airports, and each airport the people of its cities."""

    def __init__(self, cities: Sequence[City], airports: Collection[Airport], *, all_served: bool) -> None:
        """With `all_served`, a city has every near airport of its name, and without it the likeliest."""
        airports = list(airports)
        codes = {airport.code for airport in airports}
        groups = {
            code: shared
            for area in airportsdata.load_iata_macs().values()
            for shared in [tuple(code for code in area["airports"] if code in codes)]
            for code in shared
        }
        names = {airport.code: f" {key(airport.city)} {key(airport.name)} " for airport in airports}
        tree = spatial.KDTree(cartesian([airport.point for airport in airports]))
        near = tree.query(cartesian([city.point for city in cities]), 10, distance_upper_bound=_REACH)
        self._codes: dict[Point, tuple[str, ...]] = {}
        self.people: dict[str, float] = defaultdict(float)
        for city, distances, indexes in zip(cities, *(array.tolist() for array in near), strict=True):
            name = f" {key(city.name).removesuffix(' city')} "
            costs, namesakes = {}, []
            for metres, index in zip(distances, indexes, strict=True):
                if metres <= _REACH:
                    airport = airports[index]
                    costs[airport.code] = metres / 1000 + _handicap(airport, city, airport.code in groups)
                    if name in names[airport.code] and airport.country == city.country:
                        costs[airport.code] -= 60
                        namesakes.append(airport.code)
            if costs:
                best = min(costs, key=costs.__getitem__)
                chosen = groups.get(best) or (tuple(namesakes) if all_served else ()) or (best,)
                self._codes[city.point] = chosen
                for code in chosen:
                    self.people[code] += city.population / len(chosen)

    def of(self, city: City) -> tuple[str, ...]:
        return self._codes.get(city.point, ())


def _handicap(airport: Airport, city: City, is_in_group: bool) -> float:
    """How many kilometres further a traveller would go to avoid this airport. The data has no sizes."""
    minor = re.search(r"\b(Municipal|County|Field|Airfield|Aerodrome|Downtown)\b", airport.name)
    size = -40 if is_in_group else -30 if "International" in airport.name else 20 if minor else 0
    return size + 50 * (airport.country != city.country) - 60 * (airport.code in city.codes)


def _words(name: str) -> list[str]:
    return [word for word in key(name).split() if word not in _GENERIC]


def _town(airport: Airport) -> str:
    return re.split("[/,]", airport.city)[0]


def _keys(airport: Airport) -> set[str]:
    words, city = _words(airport.name), _words(_town(airport))
    own = [word for word in words if word not in city]
    return {" ".join(name) for name in (words, own, city + own)}
