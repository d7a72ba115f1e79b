"""Direct trains, from the user's timetable or a simulated one."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools_env.world.gazetteer import Gazetteer
from tools_env.world.travel.gtfs import Timetable
from tools_env.world.travel.simulated_trains import SimulatedTrains
from tools_env.world.travel.trips import Trip


class Trains:
    def __init__(self, gtfs: Path | None, gazetteer: Gazetteer, seed: int) -> None:
        self._source = Timetable(gtfs, gazetteer, seed) if gtfs else SimulatedTrains(gazetteer, seed)
        self.last_day = self._source.last_day

    def find(self, location: str) -> Any:
        """One end of a journey, for `between`. Raises `RefusalError` if no trains serve `location`."""
        return self._source.find(location)

    def is_station(self, name: str) -> bool:
        """Whether the user's timetable has a station of just this name."""
        return isinstance(self._source, Timetable) and bool(self._source.stations.named(name))

    def sisters(self, end: Any) -> list[str]:
        """The other stations of the town whose own station `end` is."""
        stations = self._source.stations.sisters(end) if isinstance(self._source, Timetable) else []
        return [station.name for station in stations]

    def between(self, origin: Any, destination: Any, days: Sequence[datetime.date]) -> list[Trip]:
        """The trains that leave on `days`, in order. Raises `RefusalError` if that cannot be known."""
        return self._source.between(origin, destination, days)
