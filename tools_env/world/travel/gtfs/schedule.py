"""The trains of a GTFS feed: where each one calls, when, and on which days."""

import array
import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools_env.text import clean
from tools_env.world.geo import cartesian, metres_between
from tools_env.world.travel.gtfs.calendar import read_services
from tools_env.world.travel.gtfs.fares import Fares
from tools_env.world.travel.gtfs.files import Feed, Row, open_feed, whole_number
from tools_env.world.travel.gtfs.stops import Station, read_stops, read_timezone

_RAIL = {2, *range(100, 118)}  # The basic route type, and the extended ones.
_TIME = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d))?")
DAY = 86_400  # seconds
_BLANK = -1
_CALL = np.dtype(
    [(name, np.int32) for name in ("train", "order", "stop", "arrives", "leaves", "boards", "alights")]
)


class Train(NamedTuple):
    number: str
    route: str
    service: str
    block: str  # The trips of one block are made by one vehicle.


class Schedule:
    """Times are seconds into the service day, in the agency's zone, and may pass 24 hours."""

    def __init__(self, path: Path) -> None:
        with open_feed(path) as feed:
            self.timezone = read_timezone(feed)
            stops = read_stops(feed, self.timezone)
            trains, others = _read_trains(feed)
            self.stops, self.trains = list(stops.values()), list(trains.values())
            self.calls = _read_calls(feed, _numbered(trains), others, _numbered(stops))
            """Every train's calls, in order."""
            self._firsts = np.searchsorted(self.calls["train"], np.arange(len(trains) + 1)).tolist()
            self.is_estimated = self.calls["leaves"] == _BLANK
            """Whether the feed left each call's time blank."""
            self._fill_in_times(feed, list(trains))
            self.repeats = _read_repeats(feed, _numbered(trains))
            """When each train of frequencies.txt leaves its first stop, and whether that is exact."""
            self.stays = _read_stays(feed, _numbered(trains))
            """Whether a passenger may stay aboard from one train to another, where transfers.txt says."""
            self.fares = Fares(feed)
            self.services = read_services(feed, {train.service for train in self.trains})
            calendar = "calendar.txt" if "calendar.txt" in feed else "calendar_dates.txt"
            undated = [name for name, train in trains.items() if train.service not in self.services]
            _check_most_are_there(feed, calendar, undated, len(trains))
            if not (days := [day for service in self.services.values() for day in service.bounds()]):
                raise feed.error(calendar, "no train runs on any day. Add its dates.")
            self.first_day, self.last_day = min(days), max(days)

    def calls_of(self, train: int) -> range:
        return range(*self._firsts[train : train + 2])

    def station_of(self, call: int) -> Station:
        return self.stops[self.calls["stop"][call]].station

    def stations_of(self, train: int) -> list[Station]:
        return list(map(self.station_of, self.calls_of(train)))

    def _fill_in_times(self, feed: Feed, names: list[str]) -> None:
        """Spreads the time between two timed calls over the distance between them."""
        calls, blank = self.calls, self.is_estimated
        counts = np.bincount(calls["train"], minlength=len(names))
        _check_most_are_there(
            feed, "stop_times.txt", [names[i] for i in np.flatnonzero(counts < 2)], len(names)
        )
        is_first = np.diff(calls["train"], prepend=-1) != 0
        if (open_ended := calls["train"][blank & (is_first | np.roll(is_first, -1))]).size:
            cause = f"trip {names[open_ended[0]]!r} has no time at its first or last stop. Add it."
            raise feed.error("stop_times.txt", cause)
        if blank.any():
            places = cartesian([stop.station.point for stop in self.stops])[calls["stop"]]
            metres = np.cumsum(1 + metres_between(places, np.roll(places, 1, axis=0)))
            timed = np.flatnonzero(~blank)
            following = np.searchsorted(timed, np.flatnonzero(blank))
            before, after = timed[following - 1], timed[following]
            share = (metres[blank] - metres[before]) / (metres[after] - metres[before])
            times = calls["leaves"][before] + share * (calls["arrives"][after] - calls["leaves"][before])
            calls["arrives"][blank] = calls["leaves"][blank] = times
        if (backwards := calls["train"][~is_first & (calls["arrives"] < np.roll(calls["leaves"], 1))]).size:
            cause = (
                f"the times of trip {names[backwards[0]]!r} go back. Write 01:10 the next day as 25:10:00."
            )
            raise feed.error("stop_times.txt", cause)


def _read_trains(feed: Feed) -> tuple[dict[str, Train], set[str]]:
    """The trips by rail, and the ids of the others."""
    routes: dict[str, Row | None] = {}
    trains: dict[str, Train] = {}
    others: set[str] = set()

    def add_route(row: Row) -> None:
        routes[row["route_id"]] = row if whole_number(row, "route_type") in _RAIL else None

    def add_trip(row: Row) -> None:
        if row["route_id"] not in routes:
            raise ValueError(_dangling(row, "route_id", "routes.txt"))
        if route := routes[row["route_id"]]:
            trains[row["trip_id"]] = Train(
                _number(row, route), row["route_id"], row["service_id"], row.get("block_id", "")
            )
        else:
            others.add(row["trip_id"])

    feed.visit("routes.txt", ["route_id", "route_type"], add_route)
    if not any(routes.values()):
        raise feed.error("routes.txt", "no `route_type` is rail (2, or 100 to 117). Give a feed with trains.")
    feed.visit("trips.txt", ["route_id", "service_id", "trip_id"], add_trip)
    if not trains:
        raise feed.error("trips.txt", "no trip is on a rail route. Give a feed with trains.")
    return trains, others


def _number(trip: Row, route: Row) -> str:
    """A headsign is a train's number in some feeds, and in most its destination."""
    headsign = trip.get("trip_headsign", "")
    numbered = headsign if re.fullmatch(r"[A-Za-z]{0,5} ?\d+[A-Za-z]?", headsign) else ""
    line = route.get("route_short_name") or route.get("route_long_name")
    return clean(trip.get("trip_short_name") or numbered or line or headsign or trip["trip_id"])


def _read_calls(feed: Feed, trains: dict[str, int], others: set[str], stops: dict[str, int]) -> np.ndarray:
    cells = array.array("i")

    def add(row: Row) -> None:
        if row["trip_id"] in others:
            return
        if row["trip_id"] not in trains:
            raise ValueError(_dangling(row, "trip_id", "trips.txt"))
        if row["stop_id"] not in stops:
            raise ValueError(_dangling(row, "stop_id", "stops.txt"))
        arrives, leaves = row["arrival_time"], row["departure_time"]
        cells.extend([trains[row["trip_id"]], whole_number(row, "stop_sequence"), stops[row["stop_id"]]])
        cells.extend([_seconds(arrives or leaves), _seconds(leaves or arrives)])
        cells.extend([whole_number(row, "pickup_type", 0) != 1, whole_number(row, "drop_off_type", 0) != 1])

    feed.visit(
        "stop_times.txt", ["trip_id", "arrival_time", "departure_time", "stop_id", "stop_sequence"], add
    )
    calls = np.frombuffer(cells, _CALL)
    return calls[np.lexsort([calls["order"], calls["train"]])]


def _read_repeats(feed: Feed, trains: dict[str, int]) -> dict[int, list[tuple[int, bool]]]:
    repeats: dict[int, list[tuple[int, bool]]] = defaultdict(list)

    def add(row: Row) -> None:
        if row["trip_id"] in trains:
            first, end = _seconds(row["start_time"]), _seconds(row["end_time"])
            if _BLANK in (first, end) or (headway := whole_number(row, "headway_secs")) < 1:
                raise ValueError("a time is blank or `headway_secs` is 0. Give both times and a headway.")
            is_exact = whole_number(row, "exact_times", 0) == 1
            repeats[trains[row["trip_id"]]] += [(start, is_exact) for start in range(first, end, headway)]

    if "frequencies.txt" in feed:
        feed.visit("frequencies.txt", ["trip_id", "start_time", "end_time", "headway_secs"], add)
    return dict(repeats)


def _read_stays(feed: Feed, trains: dict[str, int]) -> dict[tuple[int, int], bool]:
    stays = {}

    def add(row: Row) -> None:
        first, second = row.get("from_trip_id", ""), row.get("to_trip_id", "")
        if first in trains and second in trains and (kind := whole_number(row, "transfer_type", 0)) in (4, 5):
            stays[trains[first], trains[second]] = kind == 4

    if "transfers.txt" in feed:
        feed.visit("transfers.txt", ["transfer_type"], add)
    return stays


def _check_most_are_there(feed: Feed, member: str, missing: list[str], total: int) -> None:
    """Real feeds have a few stray trips, but a file that is cut at a line's end leaves many."""
    if len(missing) > total / 20:
        raise feed.error(
            member,
            f"it lacks {len(missing)} of the {total} trains in trips.txt, such as {missing[0]!r}. If it is "
            "cut short, copy it again.",
        )


@functools.lru_cache(2**17)
def _seconds(time: str) -> int:
    if not time:
        return _BLANK
    if not (parts := _TIME.fullmatch(time)):
        raise ValueError(f"{time[:40]!r} is no time. Write it as HH:MM:SS.")
    return 3600 * int(parts[1]) + 60 * int(parts[2]) + int(parts[3] or 0)


def _dangling(row: Row, column: str, member: str) -> str:
    return f"`{column}` {row[column][:80]!r} is not in {member}. If either is cut short, copy it again."


def _numbered(ids: dict) -> dict[str, int]:
    return {name: index for index, name in enumerate(ids)}
