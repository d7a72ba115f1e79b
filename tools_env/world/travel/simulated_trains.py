"""A simulated timetable between the real cities of a country."""

import datetime
import random
import zoneinfo
from collections.abc import Sequence

from tools_env.errors import RefusalError
from tools_env.world.gazetteer import City, Gazetteer
from tools_env.world.geo import Point
from tools_env.world.travel.trips import Trip, demand, departures, kilometres, later, train_fare

_WINDING = 1.2  # The track's length over the straight line.
_LONGEST = 3500  # kilometres
_LARGE = 300_000  # The fewest people at a stop of high-speed trains.
# The countries that have trains between cities, by those trains' average km/h, stops included.
_NETWORKS = {
    115: "AT BE CH CN DE DK ES FI FR GB IE IT JP KR NL PL PT SA SE TW",
    85: "AU BY CA CZ EE HU IL LT LU LV MA MY NO RU SK TR US UZ",
    65: "AZ BD BG DZ EG GE GR HR IN IR KZ PK RO RS SI TH TN UA VN",
}
_ORDINARY = {country: speed for speed, countries in _NETWORKS.items() for country in countries.split()}
_HIGH_SPEED = {"CN": 270, "DE": 150, "ES": 210, "FR": 210, "IT": 180, "JP": 210, "KR": 180, "TW": 200}
# GeoNames' regions, mostly islands, that no track joins to the rest of their country.
_CUT_OFF = {
    "AU": ["06"],  # Tasmania
    "CA": ["05", "09", "12", "13", "14"],  # Newfoundland, Prince Edward Island and the territories
    "ES": ["07", "53", "CE", "ML"],  # The Balearics, the Canaries, Ceuta and Melilla
    "FR": ["94"],  # Corsica
    "GB": ["NIR"],
    "GR": ["ESYE22", "ESYE41", "ESYE42", "ESYE43"],  # The Ionian and Aegean islands, and Crete
    "IN": ["01"],  # The Andamans
    "IT": ["14"],  # Sardinia
    "JP": ["47"],  # Okinawa
    "KR": ["01"],  # Jeju
    "MY": ["11", "15", "16"],  # Borneo
    "PT": ["10", "23"],  # Madeira and the Azores
    "RU": ["44", "64", "92"],  # Magadan, Sakhalin and Kamchatka
    "SE": ["05"],  # Gotland
    "US": ["AK", "HI"],
}


class SimulatedTrains:
    last_day = datetime.date.max

    def __init__(self, gazetteer: Gazetteer, seed: int) -> None:
        self._gazetteer, self._seed = gazetteer, seed

    def find(self, location: str) -> City:
        """The city of a name or of "lat,lon". Raises `RefusalError` if there is none, or it has no trains."""
        place = Point.parse(location) or self._gazetteer.find(location)
        if not isinstance(place, City):
            place = self._gazetteer.city_at(place if isinstance(place, Point) else place.point)
        if place.country not in _ORDINARY or place.region in _CUT_OFF.get(place.country, ()):
            raise RefusalError(f"no simulated trains serve {place.label}")
        return place

    def between(self, origin: City, destination: City, days: Sequence[datetime.date]) -> list[Trip]:
        """The trains that leave on `days`, in order."""
        km = kilometres(origin.point, destination.point)
        if origin.country != destination.country:
            raise RefusalError(
                f"simulated trains stay in one country, and these are in {origin.country} and "
                f"{destination.country}"
            )
        if km < 10:
            raise RefusalError("origin and destination are under 10 km apart: ask for a route")
        if km > _LONGEST:
            return []
        line = f"{self._seed} {origin.point} {destination.point}"
        rng = random.Random(line)
        ordinary = _ORDINARY[origin.country]
        is_main_line = min(origin.population, destination.population) >= _LARGE
        express = _HIGH_SPEED.get(origin.country, ordinary) if is_main_line else ordinary
        hours = _WINDING * km / express
        pull = (origin.population * destination.population / 1e10) ** 0.2
        count = max(1, min(14, round(9 * pull / (1 + hours) ** 0.5 * (1 if hours < 12 else 0.4))))
        times = departures(count, 6, max(18, 22 - hours), rng)
        numbers = rng.sample(range(10, 1000), count)
        zone, far_zone = zoneinfo.ZoneInfo(origin.timezone), zoneinfo.ZoneInfo(destination.timezone)
        trips = []
        for slot, (time, number) in enumerate(zip(times, numbers, strict=True)):
            stopping = 1.3 if slot % 3 == 2 else 1  # Every third train is slower and cheaper.
            minutes = 8 + 60 * hours * stopping * rng.uniform(0.95, 1.08)
            for day in days:
                leaves = datetime.datetime.combine(day, time, zone)
                factor = demand(day, destination.point.lat, random.Random(f"{line} {slot} {day}"))
                arrives, fare = later(leaves, minutes, far_zone), train_fare(km, minutes / 60, factor)
                trips.append(Trip(f"SIM-T{number}", origin.name, leaves, destination.name, arrives, fare))
        return sorted(trips, key=lambda trip: trip.departure)
