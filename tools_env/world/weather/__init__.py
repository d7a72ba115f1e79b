"""Simulated weather: what is usual for the place and the season, plus seeded noise."""

import datetime
import functools
import math
import random
from pathlib import Path
from typing import NamedTuple

from tools_env.world.gazetteer import Gazetteer
from tools_env.world.geo import Point
from tools_env.world.indexes import cached
from tools_env.world.weather.climate import Climate, stations_beside
from tools_env.world.weather.normals import USUAL_RANGE, USUAL_WET_SHARE, Normal, estimate, survey

_CELLS_PER_DEGREE = 4  # Points in one cell share their noise.
_DRY_SKIES = {"clear": 25, "partly cloudy": 25, "cloudy": 22}  # Per cent of days, in the usual climate.
_WET_SKIES = {"light rain": 18, "rain": 10}
_COLDEST_HOUR, _WARMEST_HOUR = 5, 15


class Day(NamedTuple):
    sky: str
    low: int  # °C
    high: int


class Conditions(NamedTuple):
    sky: str
    temperature: int  # °C
    wind: int  # m/s


class Weather:
    def __init__(self, climate: Path | None, gazetteer: Gazetteer, seed: int) -> None:
        self._seed = seed
        self._survey = functools.lru_cache(4096)(functools.partial(survey, airports=gazetteer.airports))
        self._climate = climate and cached(
            "climate", lambda: Climate(climate), climate, stations_beside(climate)
        )

    def normal(self, point: Point, day: datetime.date) -> Normal:
        site = self._survey(point)
        estimated = estimate(site, day)
        return self._climate.normal(site, day, estimated) if self._climate else estimated

    def day(self, point: Point, day: datetime.date) -> Day:
        normal = self.normal(point, day)
        # Neighbouring days share terms of this sum, so warm and cold spells last.
        spell = sum(self._random(point, day.toordinal() - ago).uniform(-1, 1) for ago in range(1, 5))
        mean = normal.mean + spell * (1 + abs(point.lat) / 35)
        dry, wet = (1 - normal.wet_share) / (1 - USUAL_WET_SHARE), normal.wet_share / USUAL_WET_SHARE
        odds = [dry * days for days in _DRY_SKIES.values()] + [wet * days for days in _WET_SKIES.values()]
        today = self._random(point, day.toordinal())
        (sky,) = today.choices([*_DRY_SKIES, *_WET_SKIES], odds)
        swing = (today.uniform(3, 7) + (4 if sky == "clear" else 0)) * (normal.range / USUAL_RANGE)
        if mean < 0:
            sky = sky.replace("rain", "snow")
        return Day(sky, round(mean - swing / 2), round(mean + swing / 2))

    def at(self, point: Point, time: datetime.datetime) -> Conditions:
        """The weather in the hour of `time`, which is local to `point`. It fits that day's forecast."""
        sky, low, high = self.day(point, time.date())
        warming = _WARMEST_HOUR - _COLDEST_HOUR
        hours = (time.hour - _COLDEST_HOUR) % 24
        phase = hours / warming if hours <= warming else (24 - hours) / (24 - warming)
        warmth = (1 - math.cos(math.pi * phase)) / 2
        breeze = self._random(point, f"wind {time.date()}").uniform(1.5, 5) * (
            1 if sky in _DRY_SKIES else 1.5
        )
        return Conditions(sky, round(low + warmth * (high - low)), round(breeze * (0.75 + 0.5 * warmth)))

    def _random(self, point: Point, occasion: object) -> random.Random:
        cell = tuple(math.floor(degrees * _CELLS_PER_DEGREE) for degrees in point)
        return random.Random(f"{self._seed} {cell} {occasion}")
