"""The direct trains of a GTFS timetable."""

import datetime
import random
import zoneinfo
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools_env.errors import RefusalError
from tools_env.world.gazetteer import Gazetteer
from tools_env.world.indexes import cached
from tools_env.world.travel.gtfs.files import files_of
from tools_env.world.travel.gtfs.schedule import DAY, Schedule
from tools_env.world.travel.gtfs.stations import End, Stations, leads
from tools_env.world.travel.gtfs.stops import Station
from tools_env.world.travel.gtfs.through import Onward, through_trains
from tools_env.world.travel.trips import CURRENCY, Trip, demand, kilometres, train_fare

_MOST_RUNS = 12  # That one ride is made of.


class _Run(NamedTuple):
    """One train on one service day, which is `shift` seconds later than its calls say."""

    train: int
    day: datetime.date
    shift: int = 0
    is_exact: bool = True


class _Ride(NamedTuple):
    """Rides sort with the best first: between the likeliest stations, and then past the fewest others."""

    rank: int
    length: int
    on: int  # A call of the first run.
    off: int  # A call of the last.
    runs: tuple[_Run, ...]


class Timetable:
    def __init__(self, gtfs: Path, gazetteer: Gazetteer, seed: int) -> None:
        self._seed = seed
        self._schedule, self._onward = cached("gtfs", lambda: _read(gtfs), gtfs, *files_of(gtfs))
        schedule = self._schedule
        self._zone = zoneinfo.ZoneInfo(schedule.timezone)
        self._stops: dict[Station, list[int]] = defaultdict(list)
        for stop in np.unique(schedule.calls["stop"]).tolist():
            self._stops[schedule.stops[stop].station].append(stop)
        self.stations = Stations(self._stops, gazetteer)
        self.last_day = schedule.last_day

    def find(self, location: str) -> End:
        """The stations of a station's name, a city or "lat,lon". Raises `RefusalError` if there are none."""
        return self.stations.find(location)

    def between(self, origin: End, destination: End, days: Sequence[datetime.date]) -> list[Trip]:
        """The trains that leave on `days`, in order. The feed must cover the first day."""
        first, last = self._schedule.first_day, self.last_day
        if not first <= days[0] <= last:
            raise RefusalError(f"date: the timetable covers {first} to {last}")
        origins, destinations = origin.apart_from(destination), destination.apart_from(origin)
        if not (origins and destinations):
            shared = next(station for station in origin.claims if station in destination.claims)
            raise RefusalError(f"origin and destination are both {shared.name}")
        days = [day for day in days if day <= last]
        trips, ridden = set(), set[tuple[int, _Run]]()
        for ride in sorted(self._rides(origins, destinations, days)):
            hops = self._hops(ride.on, ride.off, ride.runs)
            board, alight = map(self._schedule.station_of, (ride.on, ride.off))
            if ridden.isdisjoint(hops) and leads(origin, board, alight, destination):
                ridden.update(hops)
                trips.add(self._trip(ride))
        listed = [trip for trip in trips if trip.departure.date() in days]
        return sorted(listed, key=lambda trip: (trip.departure.replace(tzinfo=None), trip))

    def _rides(
        self, origins: Sequence[Station], destinations: Sequence[Station], days: Sequence[datetime.date]
    ) -> Iterator[_Ride]:
        """Every way to get from an origin to a destination without a change, on `days` or next to them."""
        boardings, alightings = self._calls_at(origins, "boards"), self._calls_at(destinations, "alights")
        for train in boardings.keys() & (alightings.keys() | self._onward.keys()):
            for rank, on in boardings[train]:
                start = self._schedule.station_of(on)
                for runs in (runs for run in self._runs(on, days) for runs in self._through((run,), start)):
                    for far_rank, off in alightings.get(runs[-1].train, ()):
                        if on < off or len(runs) > 1:
                            yield _Ride(rank + far_rank, len(self._hops(on, off, runs)), on, off, runs)

    def _through(self, runs: tuple[_Run, ...], start: Station) -> Iterator[tuple[_Run, ...]]:
        """`runs`, and each way in which the vehicle goes on from them until it is back at `start`."""
        yield runs
        last = runs[-1]
        if len(runs) == _MOST_RUNS or (len(runs) > 1 and start in self._schedule.stations_of(last.train)):
            return
        for train, later in self._onward.get(last.train, ()):
            if self._is_running(train, day := last.day + datetime.timedelta(later)):
                yield from self._through((*runs, _Run(train, day)), start)

    def _hops(self, on: int, off: int, runs: Sequence[_Run]) -> list[tuple[int, _Run]]:
        """The calls that a ride leaves from, each with its run."""
        spans = [self._schedule.calls_of(run.train) for run in runs]
        spans[0] = range(on, spans[0].stop)
        spans[-1] = range(spans[-1].start, off)
        return [(call, run) for span, run in zip(spans, runs, strict=True) for call in span]

    def _calls_at(self, stations: Sequence[Station], allowing: str) -> dict[int, list[tuple[int, int]]]:
        """For each train, its calls at `stations`, each after the station's place in that list."""
        calls = self._schedule.calls
        ranks = np.full(len(self._schedule.stops), -1)
        for rank, station in enumerate(stations):
            ranks[self._stops[station]] = rank
        at = ranks[calls["stop"]]
        found = np.flatnonzero((at >= 0) & (calls[allowing] == 1))
        by_train = defaultdict(list)
        for train, rank, call in zip(
            calls["train"][found].tolist(), at[found].tolist(), found.tolist(), strict=True
        ):
            by_train[train].append((rank, call))
        return by_train

    def _runs(self, on: int, days: Sequence[datetime.date]) -> Iterator[_Run]:
        """The runs that may make the call `on` on `days`."""
        schedule, calls = self._schedule, self._schedule.calls
        train, leaves = int(calls["train"][on]), int(calls["leaves"][on])
        first = int(calls["leaves"][self._schedule.calls_of(train)[0]])
        for start, is_exact in schedule.repeats.get(train, [(first, True)]):
            # A day either way, since the station's zone may not be the agency's.
            for ahead in range(-1, (days[-1] - days[0]).days + 2):
                day = days[0] + datetime.timedelta(ahead - (leaves + start - first) // DAY)
                if self._is_running(train, day):
                    yield _Run(train, day, start - first, is_exact)

    def _trip(self, ride: _Ride) -> Trip:
        schedule, calls = self._schedule, self._schedule.calls
        trains = [schedule.trains[run.train] for run in ride.runs]
        number = "/".join(dict.fromkeys(train.number for train in trains))
        origin, destination = schedule.stops[calls["stop"][ride.on]], schedule.stops[calls["stop"][ride.off]]
        start = self._zero(ride.runs[0]) + int(calls["leaves"][ride.on])
        end = self._zero(ride.runs[-1]) + int(calls["arrives"][ride.off])
        leaves, arrives = _clock(start, origin.station), _clock(end, destination.station)
        route = trains[0].route if len({train.route for train in trains}) == 1 else ""
        fare, notes = schedule.fares.cheapest(route, origin.zone, destination.zone), ["published fare"]
        if not fare:
            a, b = origin.station.point, destination.station.point
            factor = demand(leaves.date(), b.lat, random.Random(f"{self._seed} {number} {leaves.date()}"))
            fare = train_fare(kilometres(a, b), (end - start) / 3600, factor), CURRENCY
            notes = ["simulated fare"]
        if not ride.runs[0].is_exact or schedule.is_estimated[[ride.on, ride.off]].any():
            notes.append("approximate times")
        return Trip(
            number,
            origin.station.name,
            leaves,
            destination.station.name,
            arrives,
            fare[0],
            fare[1],
            tuple(notes),
        )

    def _zero(self, run: _Run) -> float:
        """The timestamp that a run's times count from: noon less 12 hours, even when the clocks change."""
        return (
            datetime.datetime.combine(run.day, datetime.time(12), self._zone).timestamp()
            - DAY / 2
            + run.shift
        )

    def _is_running(self, train: int, day: datetime.date) -> bool:
        service = self._schedule.services.get(self._schedule.trains[train].service)
        return bool(service and service.runs(day))


def _read(gtfs: Path) -> tuple[Schedule, Onward]:
    schedule = Schedule(gtfs)
    return schedule, through_trains(schedule)


def _clock(timestamp: float, station: Station) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(timestamp // 60 * 60, zoneinfo.ZoneInfo(station.timezone))
