"""The tool `map_search_central_places`."""

import datetime
from typing import Literal

from pydantic import Field

from tools_env.tools.request import Location, Request, Words
from tools_env.world import World


class SearchCentralPlaces(Request):
    """Finds places where several people can meet."""

    tool = "map_search_central_places"

    query: Words = Field(description="A category (cafe, hotel), a cuisine, or words of a name.")
    origins: tuple[Location, ...] = Field(min_length=2, max_length=25, description="Names or lat,lon.")
    radius: int = Field(10000, ge=100)
    sort_by: Literal["balanced", "min_max_distance", "total_distance"] = "balanced"
    min_rating: float | None = None
    price_min: float | None = None
    price_max: float | None = None
    price_category: Literal["average_cost", "price"] | None = None
    limit: int = Field(10, ge=1, description="The most places to list.")

    def answer(self, world: World, now: datetime.datetime) -> str:
        raise NotImplementedError
