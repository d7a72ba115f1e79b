"""The tool `map_search_central_places`."""

import datetime
from typing import Literal

import numpy as np
from pydantic import Field

from tools_env.tools.request import Location, Request, Words
from tools_env.world import World
from tools_env.world.places.criteria import MAX_LIMIT, Criteria, PriceCategory, result_line
from tools_env.world.places.index import distances

# Each order is a norm of a place's distances: their sum, the root of the sum of squares, and the longest.
NORMS = {"total_distance": 1, "balanced": 2, "min_max_distance": np.inf}


class SearchCentralPlaces(Request):
    """Finds places where several people can meet. Lines are as in map_search_places, with one distance per
    origin."""

    tool = "map_search_central_places"

    query: Words = Field(description="A category, cuisine or name.")
    origins: tuple[Location, ...] = Field(min_length=2, max_length=25, description="Names or lat,lon.")
    radius: int = Field(10000, ge=100, le=20000, description="The most metres from any origin.")
    sort_by: Literal["balanced", "min_max_distance", "total_distance"] = "balanced"
    min_rating: float | None = Field(None, ge=0, le=10)
    price_min: float | None = Field(None, ge=0)
    price_max: float | None = Field(None, ge=0)
    price_category: PriceCategory | None = None
    limit: int = Field(10, ge=1, le=MAX_LIMIT)

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now

    def answer(self, world: World, now: datetime.datetime) -> str:
        criteria = Criteria(
            self.min_rating, self.price_min, self.price_max, self.price_category, self.sort_by
        )
        criteria.check(world.places)
        origins = [world.locate_on_map(origin) for origin in self.origins]
        places = world.places.matching(self.query, now)
        metres = np.stack([distances(places, origin) for origin in origins], axis=1)  # [place, origin]
        longest = metres.max(axis=1)
        # Every place on the line between two origins has the same total, so ties go to the fairer one.
        order = np.lexsort([longest, np.linalg.norm(metres, NORMS[self.sort_by], axis=1).round(2)])
        near = order[longest[order] <= self.radius]
        criteria.check_currencies([places[index] for index in near])
        chosen = [index for index in near if criteria.accepts(places[index])][: self.limit]
        lines = [result_line(places[index], metres[index].tolist(), now) for index in chosen]
        return "\n".join(lines) or world.places.none_found(self.query)
