"""What no open data gives: daily weather and traffic. Results that use either say so."""

import datetime
import math
import random
from typing import NamedTuple

from tools_env.world.geo import Point

_CELLS_PER_DEGREE = 4  # Points in one cell share their weather.
_SKIES = {"clear": 25, "partly cloudy": 25, "cloudy": 22, "light rain": 18, "rain": 10}  # Per cent of days.
_WARMEST_DAY = 203  # Of the year, in the northern hemisphere.


class Weather(NamedTuple):
    sky: str
    low: int  # °C
    high: int


def weather(point: Point, day: datetime.date, seed: int) -> Weather:
    """One day's weather near sea level: the usual for its latitude and season, plus seeded noise."""
    cell = tuple(math.floor(degrees * _CELLS_PER_DEGREE) for degrees in point)

    def generator(days_ago: int) -> random.Random:
        return random.Random(f"{seed} {cell} {day.toordinal() - days_ago}")

    # Neighbouring days share terms of this sum, so warm and cold spells last.
    spell = sum(generator(days_ago).uniform(-1, 1) for days_ago in range(1, 5))
    mean = _usual_temperature(point.lat, day) + spell * (1 + abs(point.lat) / 35)
    today = generator(0)
    (sky,) = today.choices(list(_SKIES), list(_SKIES.values()))
    swing = today.uniform(3, 7) + (4 if sky == "clear" else 0)
    if mean < 0:
        sky = sky.replace("rain", "snow")
    return Weather(sky, round(mean - swing / 2), round(mean + swing / 2))


def congestion(time: datetime.datetime) -> float:
    """The factor on a motor vehicle's travel time: 1 at night, and up to 1.6 in a weekday's rush hours."""
    hour = time.hour + time.minute / 60
    peaks = {8: 0.5, 12.5: 0.2, 17: 0.6} if time.weekday() < 5 else {13: 0.2}
    return 1 + max(height * math.exp(-(((hour - peak) / 2) ** 2)) for peak, height in peaks.items())


def _usual_temperature(lat: float, day: datetime.date) -> float:
    yearly_mean = 27 - 0.006 * lat**2
    season = math.cos(2 * math.pi * (day.timetuple().tm_yday - _WARMEST_DAY) / 365.25)
    return yearly_mean + 0.19 * lat * season  # The sign of the latitude turns the seasons round.
