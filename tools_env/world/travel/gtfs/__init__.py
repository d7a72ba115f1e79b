"""The direct trains of a GTFS timetable."""

import datetime
import random
import zoneinfo
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tools_env.errors import RefusalError
from tools_env.world.gazetteer import Gazetteer
from tools_env.world.indexes import cached
from tools_env.world.travel.gtfs.files import files_of
from tools_env.world.travel.gtfs.schedule import Schedule
from tools_env.world.travel.gtfs.stations import Stations
from tools_env.world.travel.gtfs.stops import Station
from tools_env.world.travel.trips import CURRENCY, Trip, demand, kilometres, train_fare

_DAY = 86_400  # seconds


class Timetable:
    def __init__(self, gtfs: Path, gazetteer: Gazetteer, seed: int) -> None:
        self._seed = seed
        self._schedule = schedule = cached("gtfs", lambda: Schedule(gtfs), gtfs, *files_of(gtfs))
        self._zone = zoneinfo.ZoneInfo(schedule.timezone)
        self._stops: dict[Station, list[int]] = defaultdict(list)
        for stop in np.unique(schedule.calls["stop"]).tolist():
            self._stops[schedule.stops[stop].station].append(stop)
        self._stations = Stations(self._stops, gazetteer)
        self.last_day = schedule.last_day

    def find(self, location: str) -> list[Station]:
        """The stations of a station's name, a city or "lat,lon". Raises `RefusalError` if there are none."""
        return self._stations.find(location)

    def between(
        self, origins: Sequence[Station], destinations: Sequence[Station], days: Sequence[datetime.date]
    ) -> list[Trip]:
        """The trains that leave on `days`, in order. The feed must cover the first day."""
        first, last = self._schedule.first_day, self.last_day
        if not first <= days[0] <= last:
            raise RefusalError(f"date: the timetable covers {first} to {last}")
        if set(origins) == set(destinations):
            raise RefusalError(f"origin and destination are both {origins[0].name}")
        days = [day for day in days if day <= last]
        trips = {trip for ride in self._rides(origins, destinations) for trip in self._trips(*ride, days)}
        return sorted(trips, key=lambda trip: (trip.departure.replace(tzinfo=None), trip))

    def _rides(
        self, origins: Sequence[Station], destinations: Sequence[Station]
    ) -> Iterator[tuple[int, int]]:
        """The calls at which to board and leave each train: the most central, then the closest together."""
        boardings, alightings = self._calls_at(origins, "boards"), self._calls_at(destinations, "alights")
        for train in boardings.keys() & alightings.keys():
            rides = [
                (rank + far_rank, off - on, on, off)
                for rank, on in boardings[train]
                for far_rank, off in alightings[train]
                if on < off and origins[rank] != destinations[far_rank]
            ]
            if rides:
                yield min(rides)[2:]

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

    def _trips(self, on: int, off: int, days: Sequence[datetime.date]) -> Iterator[Trip]:
        schedule, calls = self._schedule, self._schedule.calls
        train = schedule.trains[calls["train"][on]]
        origin, destination = schedule.stops[calls["stop"][on]], schedule.stops[calls["stop"][off]]
        for start, end, is_exact in self._runs(on, off, days):
            leaves, arrives = _clock(start, origin.station), _clock(end, destination.station)
            if leaves.date() not in days:
                continue
            fare, notes = (
                schedule.fares.cheapest(train.route, origin.zone, destination.zone),
                ["published fare"],
            )
            if not fare:
                a, b = origin.station.point, destination.station.point
                factor = demand(
                    leaves.date(), b.lat, random.Random(f"{self._seed} {train.number} {leaves.date()}")
                )
                fare = train_fare(kilometres(a, b), (end - start) / 3600, factor), CURRENCY
                notes = ["simulated fare"]
            if not is_exact or schedule.is_estimated[on] or schedule.is_estimated[off]:
                notes.append("approximate times")
            yield Trip(
                train.number,
                origin.station.name,
                leaves,
                destination.station.name,
                arrives,
                fare[0],
                fare[1],
                tuple(notes),
            )

    def _runs(self, on: int, off: int, days: Sequence[datetime.date]) -> Iterator[tuple[float, float, bool]]:
        """When a ride that may leave on `days` starts and ends, as timestamps, and whether that is exact."""
        schedule, calls = self._schedule, self._schedule.calls
        train, leaves, arrives = int(calls["train"][on]), int(calls["leaves"][on]), int(calls["arrives"][off])
        if not (service := schedule.services.get(schedule.trains[train].service)):
            return
        shifts = [(0, True)]
        if train in schedule.repeats:
            first = on
            while first and calls["train"][first - 1] == train:
                first -= 1
            shifts = [
                (start - int(calls["leaves"][first]), exact) for start, exact in schedule.repeats[train]
            ]
        for shift, is_exact in shifts:
            # A day either way, since the station's zone may not be the agency's.
            for ahead in range(-1, (days[-1] - days[0]).days + 2):
                day = days[0] + datetime.timedelta(ahead - (leaves + shift) // _DAY)
                if service.runs(day):
                    # GTFS counts from noon less 12 hours, which is not midnight when the clocks change.
                    zero = (
                        datetime.datetime.combine(day, datetime.time(12), self._zone).timestamp() - _DAY / 2
                    )
                    yield zero + shift + leaves, zero + shift + arrives, is_exact


def _clock(timestamp: float, station: Station) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(timestamp // 60 * 60, zoneinfo.ZoneInfo(station.timezone))
