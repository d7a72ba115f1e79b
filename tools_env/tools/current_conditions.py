"""The tool `weather_current_conditions`."""

import datetime

from pydantic import Field

from tools_env.tools.request import Location, Request
from tools_env.world import World


class CurrentConditions(Request):
    """Gives the weather now."""

    tool = "weather_current_conditions"

    location: Location = Field(description="Place name or lat,lon.")

    def answer(self, world: World, now: datetime.datetime) -> str:
        raise NotImplementedError
