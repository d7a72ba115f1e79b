"""The tool `travel_search_trains`."""

import datetime

from pydantic import Field

from tools_env.tools.request import Day, Location, Request
from tools_env.world import World


class SearchTrains(Request):
    """Lists trains."""

    tool = "travel_search_trains"

    origin: Location
    destination: Location
    date: Day
    days: int = Field(0, ge=0, le=15, description="How many further days to list.")

    def answer(self, world: World, now: datetime.datetime) -> str:
        raise NotImplementedError
