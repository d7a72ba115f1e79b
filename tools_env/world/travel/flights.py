"""Simulated flights between real airports, on the user's routes or on simulated ones."""

import datetime
import math
import random
import zoneinfo
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools_env.errors import RefusalError
from tools_env.world.gazetteer import Airport, Catchments, Gazetteer
from tools_env.world.geo import Point
from tools_env.world.indexes import cached
from tools_env.world.travel.air_routes import Routes, read_routes
from tools_env.world.travel.trips import Trip, demand, departures, kilometres, later

_SHORTEST, _LONGEST = 150, 14_000  # Kilometres of a simulated route.
_BUSIEST = 10  # Flights a day between two airports.
_HUB = 1_000_000  # The fewest people at an airport where simulated routes meet.
_DETOUR = 3  # No change is suggested that makes a journey more times as long than this.
_VILLAGE = 10_000  # The people at an airport that no city flies from.


class Flights:
    def __init__(self, air_routes: Path | None, gazetteer: Gazetteer, seed: int) -> None:
        self._gazetteer, self._seed = gazetteer, seed
        self._airports = gazetteer.airports.by_code
        self._routes: Routes | None = None
        self._catchments = gazetteer.catchments
        if air_routes:
            self._routes, self._catchments = cached("air", lambda: self._read(air_routes), air_routes)

    def find(self, location: str) -> list[Airport]:
        """The airports of a city, an airport or "lat,lon". Raises `RefusalError` if there are none."""
        point = Point.parse(location)
        place = self._gazetteer.city_at(point) if point else self._gazetteer.find(location)
        if isinstance(place, Airport):
            return [place]
        if not (codes := self._catchments.of(self._gazetteer.nearest_city(place.point))):  # Or a county town.
            raise RefusalError(f"no airport with flights is within 100 km of {place.label}")
        return [self._airports[code] for code in codes]

    def between(
        self, origins: Sequence[Airport], destinations: Sequence[Airport], days: Sequence[datetime.date]
    ) -> list[Trip]:
        """The direct flights that leave on `days`, in order."""
        if set(origins) == set(destinations):
            raise RefusalError(f"origin and destination are both {'/'.join(one.code for one in origins)}")
        trips = [trip for a in origins for b in destinations for trip in self._trips(a, b, days)]
        return sorted(trips, key=lambda trip: (trip.departure.replace(tzinfo=None), trip.number))

    def has_route(self, origins: Sequence[Airport], destinations: Sequence[Airport]) -> bool:
        return any(self._airlines(a, b) for a in origins for b in destinations)

    def changes(self, origins: Sequence[Airport], destinations: Sequence[Airport]) -> list[str]:
        """Up to three airports with routes from an origin and to a destination; the least detour first."""
        if self._routes is None:
            codes = {code for code, people in self._catchments.people.items() if people >= _HUB}
        else:
            codes = {code for origin in origins for code in self._routes.get(origin.code, ())}
        hubs = [self._airports[code] for code in sorted(codes)]
        hubs = [hub for hub in hubs if self.has_route(origins, [hub]) and self.has_route([hub], destinations)]
        a, b = origins[0].point, destinations[0].point
        ways = sorted((kilometres(a, hub.point) + kilometres(hub.point, b), hub.code) for hub in hubs)
        return [code for km, code in ways[:3] if km <= _DETOUR * kilometres(a, b)]

    def _read(self, path: Path) -> tuple[Routes, Catchments]:
        routes = read_routes(path, self._airports)
        served = [self._airports[code] for code in sorted(set(routes).union(*routes.values()))]
        return routes, Catchments(self._gazetteer.cities, served, all_served=True)

    def _airlines(self, origin: Airport, destination: Airport) -> tuple[str, ...]:
        if self._routes is not None:
            return self._routes.get(origin.code, {}).get(destination.code, ())
        smaller, larger = self._people(origin, destination)
        km = kilometres(origin.point, destination.point)
        if origin.country == destination.country:
            is_viable = larger >= _HUB and smaller >= max(2 * _VILLAGE, 80 * (km - 1000))
        else:  # The further a flight goes, the larger the cities that it takes to fill it.
            is_viable = larger >= _HUB and smaller >= max(300_000, min(250 * km, 1_500_000 + 50 * km))
        return ("",) if is_viable and _SHORTEST <= km <= _LONGEST else ()

    def _people(self, *airports: Airport) -> list[float]:
        return sorted(self._catchments.people.get(airport.code, _VILLAGE) for airport in airports)

    def _daily(self, origin: Airport, destination: Airport, km: float) -> float:
        """How many flights a day a route has, by a gravity model. Trains and cars take the shortest trips."""
        smaller, larger = (people / 1e6 for people in self._people(origin, destination))
        reach = km / 500 * 1.9 if km < 500 else (1000 / km) ** 0.9
        at_home = 3 if origin.country == destination.country else 1.5
        return min(_BUSIEST, at_home * larger**0.4 * smaller**0.3 * reach)

    def _trips(self, origin: Airport, destination: Airport, days: Sequence[datetime.date]) -> Iterator[Trip]:
        if not (airlines := self._airlines(origin, destination)):
            return
        km = kilometres(origin.point, destination.point)
        daily = self._daily(origin, destination, km)
        if self._routes is not None:  # Each airline of the user's flies every day.
            daily = max(daily, len(airlines))
        route = f"{self._seed} {origin.code} {destination.code}"
        rng = random.Random(route)
        weekdays = rng.sample(range(7), max(2, min(7, round(7 * daily))))
        times = departures(max(1, round(daily)), 6, 22, rng)
        numbers = rng.sample(range(100, 10_000), len(times))
        usual_fare = (45 + 0.55 * km**0.76) * rng.uniform(0.9, 1.1)
        zone, far_zone = zoneinfo.ZoneInfo(origin.timezone), zoneinfo.ZoneInfo(destination.timezone)
        for slot, (time, number) in enumerate(zip(times, numbers, strict=True)):
            name = f"{airlines[slot % len(airlines)]} SIM-F{number}".strip()
            minutes = _block_minutes(origin.point, destination.point, km) + rng.uniform(-5, 5)
            for day in days:
                if day.weekday() in weekdays:
                    leaves = datetime.datetime.combine(day, time, zone)
                    factor = demand(day, destination.point.lat, random.Random(f"{route} {slot} {day}"))
                    arrives, fare = later(leaves, minutes, far_zone), round(usual_fare * factor)
                    yield Trip(name, origin.code, leaves, destination.code, arrives, fare)


def _block_minutes(origin: Point, destination: Point, km: float) -> float:
    """From gate to gate: 35 minutes to taxi, climb and land, and a cruise with or against the westerlies."""
    lat = math.radians((origin.lat + destination.lat) / 2)
    east = (destination.lon - origin.lon + 180) % 360 - 180
    eastward = math.sin(math.atan2(east * math.cos(lat), destination.lat - origin.lat))
    return 35 + 60 * km / (820 + 60 * eastward * abs(math.sin(2 * lat)))
