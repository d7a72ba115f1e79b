"""The tool `map_search_along_route`."""

import datetime
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.request import Location, Request, Situation, Words
from tools_env.world import World
from tools_env.world.intercity import CHARGER, FUEL, Stop
from tools_env.world.intercity.trips import Planner
from tools_env.world.places import Place, hours
from tools_env.world.places.categories import category_of, kinds_in
from tools_env.world.places.criteria import MAX_LIMIT
from tools_env.world.streets.paths import beside

_BUFFERS = {"driving": 2000, "walking": 500}
_OFF_THE_MAP = "the route leaves the street map, and only chargers and fuel are known off it"
_STRETCHES = 200  # In each of so many equal parts of a route, the place nearest to it is preferred.


class Find(NamedTuple):
    """A place, and how many metres along and off the route it lies."""

    along: float
    off: float
    place: Place | Stop


class SearchAlongRoute(Request):
    """Finds places beside a route, in order; over limit, a sample spread along it. Between cities there may
    be only chargers and fuel. Each line is: name | category | along | off | lat,lon | hours."""

    tool = "map_search_along_route"

    query: Words = Field(description="A category (cafe, charger), a cuisine, or words of a name.")
    origin: Location = Field(description="Place, city or lat,lon.")
    destination: Location
    transport_mode: Literal["driving", "walking"] = "driving"
    buffer_radius: int | None = Field(
        None, ge=1, le=20000, description="Metres. Default: 2000 driving, 500 walking."
    )
    limit: int = Field(10, ge=1, le=MAX_LIMIT)

    def situated(self, situation: Situation) -> Self:
        return self.model_copy(update={"buffer_radius": self.radius})

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now

    def answer(self, world: World, now: datetime.datetime) -> str:
        planner = Planner(world, self.transport_mode)
        legs = planner.plan([self.origin, self.destination])
        category = category_of(self.query)
        places = world.places.matching(self.query, now)
        points = np.reshape([place.point for place in places], (-1, 2))
        finds: list[Find] = []
        metres = 0.0
        for leg in legs:
            finds += [Find(metres + along, 0, stop) for along, stop in leg.stops if stop.category == category]
            if leg.streets:
                near = (a.tolist() for a in beside(planner.roads.trace(*leg.streets), points, self.radius))
                finds += [Find(metres + along, off, places[i]) for i, along, off in zip(*near, strict=True)]
            metres += leg.metres
        lines = [find_line(find, now) for find in spread(finds, metres, self.limit)]
        if category not in (CHARGER, FUEL) and not all(leg.streets for leg in legs):
            known = [kind for kind in kinds_in(self.query) if category_of(kind) in (CHARGER, FUEL)]
            unknown = _OFF_THE_MAP + (f": try '{known[0]}' alone" if known else "")
            if not finds:
                raise RefusalError(unknown)
            lines.append(unknown)
        return "\n".join(lines) or world.places.none_found(self.query)

    @property
    def radius(self) -> int:
        """`buffer_radius`, or the mode's default."""
        return self.buffer_radius or _BUFFERS[self.transport_mode]


def spread(finds: Sequence[Find], metres: float, limit: int) -> list[Find]:
    """At most `limit` finds in route order, chosen to leave no long part of the route without one."""
    nearest_first = sorted(finds, key=lambda find: find.off)
    best: dict[int, Find] = {}
    others = [
        find
        for find in nearest_first
        if best.setdefault(int(_STRETCHES * find.along / (metres + 1)), find) is not find
    ]
    kept = sorted([*best.values(), *others][: max(limit, len(best))], key=lambda find: find[:2])
    marks = np.array([0, *(find.along for find in kept), metres])
    while len(kept) > limit:
        least_missed = int((marks[2:] - marks[:-2]).argmin())
        marks = np.delete(marks, least_missed + 1)
        del kept[least_missed]
    return kept


def find_line(find: Find, now: datetime.datetime) -> str:
    along, off, place = find
    return text.line(
        place.name or "unnamed",
        place.category,
        f"{along / 1000:.1f} km along",
        f"{text.distance(off)} off",
        place.point,
        "simulated" if isinstance(place, Stop) else hours.field(place, now),
    )
