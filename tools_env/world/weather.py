"""Simulated weather."""

import datetime
import math
import random
from pathlib import Path
from typing import NamedTuple

from tools_env.world.gazetteer import Gazetteer
from tools_env.world.geo import Point

_CELLS_PER_DEGREE = 4  # Points in one cell share their weather.
_SKIES = {"clear": 25, "partly cloudy": 25, "cloudy": 22, "light rain": 18, "rain": 10}  # Per cent of days.
_WARMEST_DAY = 203  # Of the year, in the northern hemisphere.


class Day(NamedTuple):
    sky: str
    low: int  # °C
    high: int


class Weather:
    def __init__(self, climate: Path | None, gazetteer: Gazetteer, seed: int) -> None:
        self._seed = seed

    def day(self, point: Point, day: datetime.date) -> Day:
        return _simulate(point, day, self._seed)


def _simulate(point: Point, day: datetime.date, seed: int) -> Day:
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
    return Day(sky, round(mean - swing / 2), round(mean + swing / 2))


def _usual_temperature(lat: float, day: datetime.date) -> float:
    yearly_mean = 27 - 0.006 * lat**2
    season = math.cos(2 * math.pi * (day.timetuple().tm_yday - _WARMEST_DAY) / 365.25)
    return yearly_mean + 0.19 * lat * season  # The sign of the latitude turns the seasons round.
