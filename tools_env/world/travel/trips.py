"""What flights and trains share: a trip, and how simulated ones are timed and priced."""

import datetime
import math
import random
from typing import NamedTuple

from tools_env.world.geo import EARTH_RADIUS, Point, cartesian, metres_between

CURRENCY = "EUR"  # Of every simulated fare, so that any two can be compared.

_WEEKDAY_DEMAND = (1.05, 0.9, 0.9, 1.0, 1.2, 0.95, 1.15)  # From Monday.
_MIDSUMMER_HOLIDAYS = 205  # The day of the year, in the northern hemisphere.


class Trip(NamedTuple):
    """A direct flight or train on one day."""

    number: str
    origin: str  # An airport's code or a station's name.
    departure: datetime.datetime  # In the zone of the origin, as the arrival is in the destination's.
    destination: str
    arrival: datetime.datetime
    fare: float
    currency: str = CURRENCY
    notes: tuple[str, ...] = ("simulated",)

    @property
    def seconds(self) -> float:
        return self.arrival.timestamp() - self.departure.timestamp()


def kilometres(a: Point, b: Point) -> float:
    """Along the great circle."""
    chord = float(metres_between(cartesian(a), cartesian(b)))
    return 2 * EARTH_RADIUS * math.asin(min(1, chord / (2 * EARTH_RADIUS))) / 1000


def departures(count: int, first_hour: float, last_hour: float, rng: random.Random) -> list[datetime.time]:
    """One time, to five minutes, in each of `count` equal parts of the day."""
    part = (last_hour - first_hour) * 12 / count
    ticks = [int(first_hour * 12 + part * (slot + rng.uniform(0, 0.7))) for slot in range(count)]
    return [datetime.time(*divmod(tick * 5, 60)) for tick in ticks]


def later(time: datetime.datetime, minutes: float, zone: datetime.tzinfo) -> datetime.datetime:
    """The time in `zone` after `minutes`, rounded to five, whatever the clocks do meanwhile."""
    elapsed = datetime.timedelta(minutes=5 * max(1, round(minutes / 5)))
    return (time.astimezone(datetime.UTC) + elapsed).astimezone(zone)


def demand(day: datetime.date, lat: float, rng: random.Random) -> float:
    """What multiplies a usual fare: the weekday, the summer, the year's end and chance."""
    season = math.cos(2 * math.pi * (day.timetuple().tm_yday - _MIDSUMMER_HOLIDAYS) / 365.25)
    summer = 1 + 0.15 * season * max(-1, min(1, lat / 30))
    year_end = 1.25 if (day.month, day.day) >= (12, 20) or (day.month, day.day) <= (1, 3) else 1
    return _WEEKDAY_DEMAND[day.weekday()] * summer * year_end * rng.uniform(0.75, 1.25)


def train_fare(km: float, hours: float, demand: float) -> int:
    """For `km` in a straight line. Speed costs more, and demand moves it less than it does a flight's."""
    speed = max(0.6, min(1.35, math.sqrt(km / max(hours, 0.01) / 110)))
    return round((3 + 0.42 * km**0.75 * speed) * demand**0.7)
