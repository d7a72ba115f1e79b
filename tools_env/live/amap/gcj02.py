"""Amap's coordinates: "lon,lat" in GCJ-02, which is WGS-84 plus an offset of a few hundred metres."""

import math

from tools_env.world.geo import Point

_AXIS, _ECCENTRICITY_SQUARED = 6_378_245.0, 0.006693421622965943  # Krasovsky's ellipsoid.


def to_amap(point: Point) -> str:
    north, east = _offset(point)
    return f"{point.lon + east:.6f},{point.lat + north:.6f}"


def from_amap(location: str) -> Point:
    """The inverse of `to_amap`, to about 10 cm. Raises `ValueError`."""
    lon, lat = map(float, location.split(","))
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError("not on Earth")
    point = Point(lat, lon)
    for _ in range(3):  # The offset changes so slowly that each round gains two digits.
        north, east = _offset(point)
        point = Point(lat - north, lon - east)
    return point


def near_china(point: Point) -> bool:
    """Whether a point is in the box to which the offset applies."""
    return 0.8293 <= point.lat <= 55.8271 and 72.004 <= point.lon <= 137.8347


def _offset(point: Point) -> tuple[float, float]:
    """Degrees north and east, by the formula in common use."""
    if not near_china(point):
        return 0, 0
    x, y = point.lon - 105, point.lat - 35
    ripple = _waves(x, (20, 1 / 6), (20, 1 / 2))
    north = -100 + 2 * x + 3 * y + 0.2 * y * y + 0.1 * x * y + 0.2 * math.sqrt(abs(x))
    north += ripple + _waves(y, (20, 1), (40, 3), (160, 12), (320, 30))
    east = 300 + x + 2 * y + 0.1 * x * x + 0.1 * x * y + 0.1 * math.sqrt(abs(x))
    east += ripple + _waves(x, (20, 1), (40, 3), (150, 12), (300, 30))
    lat = math.radians(point.lat)
    flattening = 1 - _ECCENTRICITY_SQUARED * math.sin(lat) ** 2
    meridian = _AXIS * (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
    parallel = _AXIS * math.cos(lat) / math.sqrt(flattening)
    return math.degrees(north / meridian), math.degrees(east / parallel)


def _waves(degrees: float, *terms: tuple[float, float]) -> float:
    """Metres. Each term is an amplitude and half a period."""
    return 2 / 3 * sum(amplitude * math.sin(math.pi * degrees / half) for amplitude, half in terms)
