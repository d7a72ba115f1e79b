"""Points on the Earth and the distances between them."""

import re
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

EARTH_RADIUS = 6_371_009.0  # metres
DECIMALS = 4  # 11 m of latitude

_NUMBER = r"\s*([-+]?\d+(?:\.\d*)?)\s*"
_COORDINATE = re.compile(f"{_NUMBER}[,，]{_NUMBER}")


class Point(NamedTuple):
    lat: float
    lon: float

    @classmethod
    def rounded(cls, lat: float, lon: float) -> Self:
        """A point at the printed precision, so that a place and its printed coordinate answer alike."""
        return cls(round(float(lat), DECIMALS), round(float(lon), DECIMALS))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Reads "lat,lon". Any other text gives None."""
        match = _COORDINATE.fullmatch(text)
        return cls.rounded(float(match[1]), float(match[2])) if match else None

    def __str__(self) -> str:
        return f"{self.lat:.{DECIMALS}f},{self.lon:.{DECIMALS}f}"


def cartesian(points: ArrayLike) -> np.ndarray:
    """Turns [..., (lat, lon)] into [..., (x, y, z)], in metres from the Earth's centre.

    A straight line between two such points is shorter than the great circle by 1 m in 100 km.
    """
    radians = np.radians(points)
    lat, lon = radians[..., 0], radians[..., 1]
    ring = np.cos(lat)
    return EARTH_RADIUS * np.stack([ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)], axis=-1)


def metres_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Distances between cartesian points, which broadcast."""
    return np.linalg.norm(a - b, axis=-1)
