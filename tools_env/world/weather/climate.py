"""The user's table of monthly normals at weather stations."""

import calendar
import datetime
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tools_env.errors import DataError
from tools_env.world.geo import cartesian, metres_between
from tools_env.world.records import read_rows
from tools_env.world.weather.normals import LAPSE_RATE, Normal, Site

_REACH = 150_000  # The metres within which a station speaks for a point.
_AT_STATION = 3000  # Metres within which a station's own elevation is the best guess at a point's.
_METRES_PER_HEIGHT = 100  # A station 100 m higher is as bad a match as one 10 km further off.
_ID = ("station", "station_id", "wmo", "id", "name")
_COLUMNS = {
    "lat": (("lat", "latitude"), -90, 90),
    "lon": (("lon", "longitude", "lng"), -180, 360),
    "elevation": (("elevation_m", "elevation"), -500, 9000),
    "mean": (("tmean_c", "tmean", "tavg"), -90, 60),
    "high": (("tmax_c", "tmax"), -90, 60),
    "low": (("tmin_c", "tmin"), -90, 60),
    "wet_days": (("wet_days",), 0, 31),
}
_KNOWN = {"month", *_ID, *(name for names, _, _ in _COLUMNS.values() for name in names)}
_KNOWN |= {name.replace("_", " ") for name in _KNOWN}
_MISSING = re.compile(r"|-+|na|n/a|#n/a|nan|null|none|\\n|-99(99?)?(\.[09]+)?", re.IGNORECASE)
_MONTHS = "january february march april may june july august september october november december"

type _Position = tuple[float, float, float]  # Latitude, longitude and elevation.


class Climate:
    def __init__(self, path: Path) -> None:
        listed: dict[str, _Position] = {}
        months: dict[_Position | str, np.ndarray] = {}
        positions: dict[_Position | str, _Position] = {}

        def add(fields: dict[str, Any] | str) -> None:
            if isinstance(fields, str) or "month" not in fields:
                raise ValueError(
                    "the row has no `month`. Give a table with a row for each station and month."
                )
            name, position = _cell(fields, _ID), _position(fields)
            if not position:
                if not listed:
                    listed.update(_read_stations(stations_beside(path)))
                if name not in listed:
                    raise ValueError(f"station {name[:40]!r} has no position in stations.csv. Add it there.")
                position = listed[name]
            station, month = name or position, _month(fields["month"])
            positions[station] = position
            table = months.setdefault(station, np.full((12, len(Normal._fields)), np.nan))
            normal = _normal(fields, month)
            if not np.isnan(table[month, 0]) and not np.array_equal(table[month], normal, equal_nan=True):
                raise ValueError(f"a second row for {station} in month {month + 1}. Give one, or its mean.")
            table[month] = normal

        read_rows(path, ["month"], _KNOWN, add)
        self._normals = np.array(list(months.values()))  # [station, month, field]
        if np.isnan(self._normals[..., 0]).all():
            raise DataError(f"{path}: no row has a temperature. Give `tmean_c`, or `tmin_c` and `tmax_c`.")
        places = np.array(list(positions.values()))
        self._places, self._elevations = cartesian(places[:, :2]), places[:, 2]

    def normal(self, site: Site, day: datetime.date, default: Normal) -> Normal:
        """That of the best station near `site` with the day's month. What none has is left as `default`."""
        metres = metres_between(self._places, cartesian(site.point))
        near = np.flatnonzero((metres <= _REACH) & ~np.isnan(self._normals[:, day.month - 1, 0]))
        if not near.size:
            return default
        rise = np.nan_to_num(
            (math.nan if site.elevation is None else site.elevation) - self._elevations[near]
        )
        rise[metres[near] <= _AT_STATION] = 0
        best = np.argmin(metres[near] + _METRES_PER_HEIGHT * abs(rise))
        # A month's normal is that of its middle, and blends into the next so that no first day jumps.
        past_middle = (day.day - 0.5) / calendar.monthrange(day.year, day.month)[1] - 0.5
        own, next_to = self._normals[near[best], [day.month - 1, (day.month - 2 * (past_middle < 0)) % 12]]
        blend = own + abs(past_middle) * np.nan_to_num(next_to - own)
        blend[0] -= LAPSE_RATE * rise[best]
        return Normal(*np.where(np.isnan(blend), default, blend).tolist())


def stations_beside(path: Path) -> Path | None:
    return next((file for file in sorted(path.parent.glob("stations.csv*")) if file.is_file()), None)


def _read_stations(path: Path | None) -> dict[str, _Position]:
    if not path:
        raise ValueError("the row has no `lat` and `lon`. Add them, or put a stations.csv beside the file.")
    stations: dict[str, _Position] = {}

    def add(fields: dict[str, Any] | str) -> None:
        if isinstance(fields, str) or not _cell(fields, _ID):
            raise ValueError("the row has no `station`. Give a table with `station`, `lat` and `lon`.")
        if position := _position(fields):
            stations[_cell(fields, _ID)] = position

    read_rows(path, _COLUMNS["lat"][0], _KNOWN, add)
    return stations


def _position(fields: dict[str, Any]) -> _Position | None:
    lat, lon, elevation = (_number(fields, name) for name in ("lat", "lon", "elevation"))
    return None if math.isnan(lat + lon) else (lat, lon, elevation)


def _normal(fields: dict[str, Any], month: int) -> Normal:
    mean, high, low, wet_days = (_number(fields, name) for name in ("mean", "high", "low", "wet_days"))
    if high < low:
        raise ValueError("`tmin_c` is above `tmax_c`. Correct one.")
    wet_share = np.minimum(1, wet_days / calendar.monthrange(2001, month + 1)[1])
    return Normal(mean if math.isnan(high + low) else (high + low) / 2, high - low, float(wet_share))


def _month(cell: Any) -> int:
    """From 0."""
    text = str(cell).strip().lower().removesuffix("月")
    for month, name in enumerate(_MONTHS.split()):
        if text in (name, name[:3]) or re.fullmatch(rf"0?{month + 1}([.,]0+)?", text):
            return month
    raise ValueError(f"`month` is {text[:40]!r}. Make it 1 to 12.")


def _number(fields: dict[str, Any], column: str) -> float:
    names, least, most = _COLUMNS[column]
    text = _cell(fields, names).replace("−", "-").replace(",", ".")
    if _MISSING.fullmatch(text) and not (column == "lon" and text.split(".")[0] == "-99"):
        return math.nan
    thousands = r"[1-8][,.]\d{3}" if "," in _cell(fields, _COLUMNS["lat"][0]) else r"[1-8],\d{3}"
    if column == "elevation" and re.fullmatch(thousands, _cell(fields, names)):
        raise ValueError(f"`{names[0]}` is {_cell(fields, names)!r}. Write it with no thousands separator.")
    try:
        if least <= float(text) <= most:
            return float(text)
    except ValueError:
        pass
    raise ValueError(
        f"`{names[0]}` is {text[:40]!r}. Give a number from {least} to {most}, or leave it empty."
    )


def _cell(fields: dict[str, Any], names: Sequence[str]) -> str:
    for name in names:
        if (cell := fields.get(name, fields.get(name.replace("_", " ")))) is not None:
            return str(cell).strip()
    return ""
