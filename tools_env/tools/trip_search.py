"""What `travel_search_flights` and `travel_search_trains` share."""

import contextlib
import datetime
import itertools
from collections.abc import Callable, Sequence

from pydantic import Field

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.request import Day, Location, Request
from tools_env.world import World
from tools_env.world.geo import Point
from tools_env.world.places import SETTLEMENTS
from tools_env.world.travel.trips import Trip, kilometres

MAX_LINES = 24
_SAME_TOWN = 50  # kilometres


class TripSearch(Request):
    origin: Location
    destination: Location
    date: Day = Field(description="YYYY-MM-DD.")
    days: int = Field(0, ge=0, le=15, description="How many further days to list.")

    @property
    def dates(self) -> list[datetime.date]:
        return [self.date + datetime.timedelta(ahead) for ahead in range(self.days + 1)]

    def ends[T](
        self, world: World, find: Callable[[str], T], is_known: Callable[[str], bool] = lambda _: False
    ) -> tuple[T, T]:
        """The origin and the destination. A name that `find` does not know may be a place's on the map.

        A village on the map wins over a distant namesake, unless the name `is_known` as a stop.
        """

        def end(location: str) -> T:
            if Point.parse(location) or (
                _is_a_namesake_on_the_map(world, location) and not is_known(location)
            ):
                return find(str(world.locate(location)))
            try:
                return find(location)
            except RefusalError:
                if world.gazetteer.cities_named(location) or not world.places.named(location):
                    raise
            return find(str(world.locate(location)))

        return end(self.origin), end(self.destination)


def _is_a_namesake_on_the_map(world: World, location: str) -> bool:
    """Whether it is the map's village, as Vila is in Andorra, and not the distant town or airport."""
    gazetteer = world.gazetteer
    local = [place for place in world.places.named(location) if place.category in SETTLEMENTS]
    if not local or gazetteer.is_major_city(location):
        return False
    others = [city.point for city, _ in gazetteer.cities_named(location)]
    with contextlib.suppress(RefusalError):
        others.append(gazetteer.locate(location))
    return bool(others) and all(kilometres(local[0].point, other) > _SAME_TOWN for other in others)


def listing(trips: Sequence[Trip]) -> str:
    """At most `MAX_LINES` of `trips`, shared among their days, and how many that leaves out."""
    days = itertools.groupby(enumerate(trips), lambda entry: entry[1].departure.date())
    ranked = [(rank, index) for _, day in days for rank, index in enumerate(_by_interest(dict(day)))]
    lines = [_line(trips[index]) for index in sorted(index for _, index in sorted(ranked)[:MAX_LINES])]
    if more := len(trips) - len(lines):
        lines.append(f"{more} more are not shown; each day's cheapest is")
    return "\n".join(lines)


def _by_interest(trips: dict[int, Trip]) -> list[int]:
    """The cheapest, the fastest, the first and the last, and then the rest spread over the day."""
    order = list(trips)
    best = [min(order, key=lambda i: trips[i].fare), min(order, key=lambda i: trips[i].seconds)]
    spread = sorted(range(len(order)), key=lambda place: -(place & -place))  # Every 16th, every 8th...
    return list(dict.fromkeys([*best, order[0], order[-1], *(order[place] for place in spread)]))


def _line(trip: Trip) -> str:
    nights = (trip.arrival.date() - trip.departure.date()).days
    overnight = f" ({nights:+} day{'s' * (abs(nights) > 1)})" if nights else ""
    return text.line(
        trip.departure.date(),
        trip.number,
        f"{trip.origin} {trip.departure:%H:%M}",
        f"{trip.destination} {trip.arrival:%H:%M}{overnight}",
        text.duration(trip.seconds),
        f"{trip.fare:.2f}".removesuffix(".00") + f" {trip.currency}",
        *trip.notes,
    )
