"""The tool `map_search_places`."""

import datetime
import itertools
import math
import re
from typing import Literal, Self

from pydantic import Field

from tools_env.errors import RefusalError
from tools_env.tools.request import Location, Request, Situation, Words
from tools_env.world import World
from tools_env.world.places import Hit
from tools_env.world.places.area import REACH, Area
from tools_env.world.places.criteria import MAX_LIMIT, Criteria, PriceCategory, result_line

_WHAT_AND_WHERE = (
    re.compile("(?P<what>.+?) (?:in|near|around|at|close to) (?P<where>.+)"),
    re.compile("(?P<where>.+?)(?:附近的?|周边的?|的) ?(?P<what>.+)"),
)


class SearchPlaces(Request):
    """Finds places. Each line is: name | category | straight-line distance | lat,lon | hours today. Rating
    and price parameters are refused where the map has no such data."""

    tool = "map_search_places"

    query: Words = Field(description='A category, cuisine or name. Add "open now" for open places only.')
    center: Location | None = Field(None, description="Place name or lat,lon. Default: the user's position.")
    radius: int | None = Field(5000, ge=100, le=20000, description="Metres from the center.")
    region: Location | None = Field(None, description="A city or district to search in.")
    sort_by: Literal["weight", "distance", "rating:d", "price:a", "price:d"] = Field(
        "weight", description="weight: exact names, then well-known places, then near ones."
    )
    min_rating: float | None = Field(None, ge=0, le=10)
    price_min: float | None = Field(None, ge=0)
    price_max: float | None = Field(None, ge=0)
    price_category: PriceCategory | None = None
    limit: int = Field(10, ge=1, le=MAX_LIMIT)

    def situated(self, situation: Situation) -> Self:
        """A region alone is searched whole, so its radius is None unless the call gave one."""
        if self.center or not self.region:
            return self.model_copy(update={"center": self.center or situation.position})
        return self if "radius" in self.model_fields_set else self.model_copy(update={"radius": None})

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now

    def answer(self, world: World, now: datetime.datetime) -> str:
        criteria = Criteria(
            self.min_rating, self.price_min, self.price_max, self.price_category, self.sort_by
        )
        criteria.check(world.places)
        hits = self._in_area(world, now)
        if not hits:
            self._refuse_a_location_in_the_query(world)
        criteria.check_currencies([hit.place for hit in hits])
        hits = [hit for hit in hits if criteria.accepts(hit.place)]
        # The sorts are stable, so ties stay nearest first.
        if self.sort_by == "weight":
            exact = set(world.places.named(self.query))
            hits.sort(key=lambda hit: (hit.place not in exact, not hit.place.notable))
        elif self.sort_by != "distance":
            hits.sort(key=lambda hit: self.rank(hit, criteria))
        lines = [result_line(place, [metres], now) for place, metres in hits[: self.limit]]
        return "\n".join(lines) or world.places.none_found(self.query)

    def _in_area(self, world: World, now: datetime.datetime) -> list[Hit]:
        area = Area.named(self.region, world) if self.region else None
        if self.center:
            center, reach = world.locate_on_map(self.center), REACH
        elif area:
            center, reach = area.middle, self.radius or REACH
        else:
            raise RefusalError("the user's position is unknown: give center")
        hits = world.places.search(self.query, center, now)
        hits = [hit for hit in hits if hit.metres <= (self.radius or math.inf)]
        if area:
            return list(itertools.compress(hits, area.contains([hit.place for hit in hits], reach)))
        return hits

    def _refuse_a_location_in_the_query(self, world: World) -> None:
        """To say of "cafes in Monaco" that there are none would mislead."""
        places = world.places
        for parts in filter(None, (pattern.fullmatch(self.query) for pattern in _WHAT_AND_WHERE)):
            is_location = places.named(parts["where"]) or places.borders.named(parts["where"])
            if is_location and places.matching(parts["what"]) and not places.matching(self.query):
                raise RefusalError(f"give '{parts['where']}' as center or region, not in the query")

    def rank(self, hit: Hit, criteria: Criteria) -> float:
        """The key of an order by rating or price. Places without one come last."""
        value = hit.place.rating if self.sort_by == "rating:d" else criteria.price(hit.place)
        if value is None:
            return math.inf
        return value if self.sort_by == "price:a" else -value
