"""A GTFS feed's stops, grouped into stations."""

import zoneinfo
from typing import NamedTuple

from tools_env.text import clean
from tools_env.world.geo import Point
from tools_env.world.travel.gtfs.files import Feed, Row


class Station(NamedTuple):
    name: str
    point: Point
    timezone: str


class Stop(NamedTuple):
    station: Station
    zone: str  # For fares.


def read_timezone(feed: Feed) -> str:
    """That of all the feed's times."""
    zones: list[str] = []
    feed.visit("agency.txt", ["agency_timezone"], lambda row: zones.append(_timezone(row["agency_timezone"])))
    if not zones:
        raise feed.error("agency.txt", "it has no agency. Add one, with its `agency_timezone`.")
    return zones[0]


def read_stops(feed: Feed, timezone: str) -> dict[str, Stop]:
    """Each stop by its id. A platform's station is its `parent_station`."""
    rows: dict[str, Row] = {}
    stations: dict[str, Station] = {}

    def add(row: Row) -> None:
        rows[row["stop_id"]] = row
        has_position = row["stop_lat"] or row["stop_lon"]
        if has_position or not row.get("parent_station"):
            point = Point.rounded(_degrees(row, "stop_lat", 90), _degrees(row, "stop_lon", 180))
            zone = _timezone(row.get("stop_timezone") or timezone)
            stations[row["stop_id"]] = Station(clean(row["stop_name"]) or row["stop_id"], point, zone)

    feed.visit("stops.txt", ["stop_id", "stop_name", "stop_lat", "stop_lon"], add)
    stops = {}
    for name, row in rows.items():
        parent = row.get("parent_station", "")
        grandparent = rows.get(parent, {}).get("parent_station", "")  # A boarding area's.
        if station := stations.get(grandparent) or stations.get(parent) or stations.get(name):
            stops[name] = Stop(station, row.get("zone_id") or rows.get(parent, {}).get("zone_id", ""))
    return stops


def _degrees(row: Row, column: str, limit: int) -> float:
    try:
        if abs(degrees := float(row[column])) <= limit:
            return degrees
    except ValueError:
        pass
    raise ValueError(f"`{column}` is {row[column][:40]!r}. Give degrees, within ±{limit}.")


def _timezone(name: str) -> str:
    try:
        return zoneinfo.ZoneInfo(name).key
    except (ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        raise ValueError(f"{name[:40]!r} is no time zone. Give one such as Europe/Paris.") from None
