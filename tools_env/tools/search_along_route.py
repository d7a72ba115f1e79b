"""The tool `map_search_along_route`."""

import datetime
from typing import Literal

from pydantic import Field

from tools_env.tools.request import Location, Request, Words
from tools_env.world import World


class SearchAlongRoute(Request):
    """Finds places beside a route."""

    tool = "map_search_along_route"

    query: Words = Field(description="A category (cafe, charger), a cuisine, or words of a name.")
    origin: Location = Field(description="Place name or lat,lon.")
    destination: Location = Field(description="Place name or lat,lon.")
    transport_mode: Literal["driving", "walking"] = "driving"
    buffer_radius: int | None = Field(None, ge=1, description="Metres. Default: 2000 driving, 500 walking.")
    limit: int = Field(10, ge=1, description="The most places to list.")

    def answer(self, world: World, now: datetime.datetime) -> str:
        raise NotImplementedError
