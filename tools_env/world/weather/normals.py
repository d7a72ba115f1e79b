"""The usual weather of a place and a season, where no station has measured it."""

import datetime
import math
from typing import NamedTuple

import numpy as np

from tools_env.world.gazetteer.airports import Airports
from tools_env.world.geo import Point

LAPSE_RATE = 0.0055  # °C lost in each metre of height.
USUAL_RANGE = 6.0  # °C between a day's low and its high.
USUAL_WET_SHARE = 0.28

_WARMEST_DAY = 203  # Of the year, in the northern hemisphere.
_LOWLAND = 150  # Metres up to which the curve holds as it is.
_UPWIND_KM = np.arange(250, 3001, 250)
_MARITIME = 0.6  # The share of land upwind up to which the sea sets the climate.


class Normal(NamedTuple):
    mean: float  # °C
    range: float = USUAL_RANGE
    wet_share: float = USUAL_WET_SHARE  # Of days.


class Site(NamedTuple):
    """What shapes a point's climate."""

    point: Point
    elevation: float | None  # metres
    inland: float  # From 0, where the wind comes off the sea, to 1 in the middle of a continent.


def survey(point: Point, airports: Airports) -> Site:
    """Airfields stand in for a map of the Earth: they show where land is, and how high."""
    west = point.lon - _UPWIND_KM / (111 * max(0.1, math.cos(math.radians(point.lat))))
    upwind = np.stack([np.full_like(west, point.lat), west], axis=-1)
    land = float(np.mean(airports.metres_to_nearest(upwind) < 250_000))
    # The westerlies blow from about 30° on, and only in the north are the continents wide there.
    westerlies = min(1, max(0, (point.lat - 25) / 15))
    return Site(point, airports.elevation(point), westerlies * max(0, land - _MARITIME) / (1 - _MARITIME))


def estimate(site: Site, day: datetime.date) -> Normal:
    """A curve of latitude and season, cooled by height and, in winter above all, by land upwind."""
    lat = site.point.lat
    season = math.cos(2 * math.pi * (day.timetuple().tm_yday - _WARMEST_DAY) / 365.25)
    by_the_sea = 27 - 0.006 * lat**2 + 0.19 * lat * season  # The latitude's sign turns the seasons round.
    continent = 0.16 * lat * site.inland * (season - 0.5)
    height = LAPSE_RATE * max(0, (site.elevation or 0) - _LOWLAND)
    return Normal(by_the_sea + continent - height, USUAL_RANGE + 4 * site.inland)
