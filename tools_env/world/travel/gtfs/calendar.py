"""The days on which a GTFS feed's services run."""

import dataclasses
import datetime
import re
from collections import defaultdict
from collections.abc import Collection

from tools_env.world.travel.gtfs.files import Feed, Row, whole_number

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclasses.dataclass
class Service:
    weeks: list[tuple[datetime.date, datetime.date, set[int]]] = dataclasses.field(default_factory=list)
    """The first day, the last day and the weekdays of each regular period."""
    exceptions: dict[datetime.date, bool] = dataclasses.field(default_factory=dict)

    def runs(self, day: datetime.date) -> bool:
        if day in self.exceptions:
            return self.exceptions[day]
        return any(first <= day <= last and day.weekday() in weekdays for first, last, weekdays in self.weeks)

    def bounds(self) -> list[datetime.date]:
        """Days whose earliest and latest enclose the service."""
        regular = [day for first, last, weekdays in self.weeks if weekdays for day in (first, last)]
        return regular + [day for day, runs in self.exceptions.items() if runs]


def read_services(feed: Feed, wanted: Collection[str]) -> dict[str, Service]:
    """Those of `wanted` that calendar.txt or calendar_dates.txt defines. Days off alone define none."""
    if "calendar.txt" not in feed and "calendar_dates.txt" not in feed:
        raise feed.error("calendar.txt", "the feed has neither it nor calendar_dates.txt. Add one.")
    services: dict[str, Service] = defaultdict(Service)

    def add_weeks(row: Row) -> None:
        weekdays = {index for index, name in enumerate(_WEEKDAYS) if _is(row, name, 1, 0)}
        services[row["service_id"]].weeks.append((_date(row, "start_date"), _date(row, "end_date"), weekdays))

    def add_exception(row: Row) -> None:
        services[row["service_id"]].exceptions[_date(row, "date")] = _is(row, "exception_type", 1, 2)

    if "calendar.txt" in feed:
        feed.visit("calendar.txt", ["service_id", *_WEEKDAYS, "start_date", "end_date"], add_weeks)
    if "calendar_dates.txt" in feed:
        feed.visit("calendar_dates.txt", ["service_id", "date", "exception_type"], add_exception)
    return {
        name: service
        for name, service in services.items()
        if name in wanted and (service.weeks or any(service.exceptions.values()))
    }


def _is(row: Row, column: str, yes: int, no: int) -> bool:
    if (number := whole_number(row, column)) not in (yes, no):
        raise ValueError(f"`{column}` is {number}. Make it {yes} or {no}.")
    return number == yes


def _date(row: Row, column: str) -> datetime.date:
    try:
        if re.fullmatch(r"\d{8}|\d{4}-\d\d-\d\d", row[column]):
            return datetime.date.fromisoformat(row[column])
    except ValueError:
        pass
    raise ValueError(f"`{column}` is {row[column][:40]!r}. Write a date as YYYYMMDD.")
