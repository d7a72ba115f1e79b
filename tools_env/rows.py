"""The fields that a travel query adds to a row: when it is asked, and where."""

import contextlib
import datetime
import re
from typing import Any

from stagent_jax.data.queries import Fields, wrong_value

_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ]+(\d\d?)(:.*))?")
_DEGREES = r"\s*\+?(-?\d+(?:\.\d+)?)\s*"
_POSITION = re.compile(rf"\(?{_DEGREES}[,，]{_DEGREES}\)?", re.ASCII)


def _time(value: Any) -> str:
    """Only a date that puts the year first has one reading."""
    with contextlib.suppress(ValueError):
        if date := _DATE.fullmatch(str(value).strip().upper()):
            year, month, day, hour, rest = date.groups("")
            iso = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest.replace(' UTC', 'Z').replace(' ', '')}"
            return datetime.datetime.fromisoformat(iso).isoformat()
        if re.match(r"\d{8}T", str(value)):
            return datetime.datetime.fromisoformat(value).isoformat()
    raise wrong_value("time", value, "ISO 8601, such as 2026-06-01T09:30")


def _position(value: Any) -> str:
    match value:
        case [lat, lon] | {"lat": lat, "lon": lon} | {"lat": lat, "lng": lon}:
            written = f"{lat},{lon}"
        case {"latitude": lat, "longitude": lon}:
            written = f"{lat},{lon}"
        case _:
            written = str(value).strip()
    point = _POSITION.fullmatch(written)
    # With no decimal point at all, "60,17" is more likely one number with a decimal comma.
    if not point or (isinstance(value, str) and "." not in value):
        raise wrong_value("position", value, '"lat,lon" in decimal degrees, such as "60.1690,24.9316"')
    if abs(float(point[1])) > 90 or abs(float(point[2])) > 180:
        raise wrong_value("position", value, '"lat,lon" with the latitude first, within ±90 and ±180')
    return f"{point[1]},{point[2]}" if "." in written else f"{point[1]}.0,{point[2]}.0"


FIELDS: Fields = {"time": _time, "position": _position}
