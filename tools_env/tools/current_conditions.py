"""The tool `weather_current_conditions`."""

import datetime

from pydantic import Field

from tools_env import text
from tools_env.tools.request import Location, Request
from tools_env.world import World

_REPORT_MINUTES = 15


class CurrentConditions(Request):
    """Gives the weather now, and the local time there."""

    tool = "weather_current_conditions"

    location: Location = Field(description="Place name or lat,lon.")

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now.replace(minute=now.minute - now.minute % _REPORT_MINUTES)

    def answer(self, world: World, now: datetime.datetime) -> str:
        point = world.locate(self.location)
        there = now.replace(tzinfo=world.timezone(world.center)).astimezone(world.timezone(point))
        sky, celsius, wind = world.weather.at(point, there)
        return text.line(
            f"{there:%Y-%m-%d %H:%M}", sky, text.temperature(celsius), f"wind {wind} m/s", "simulated"
        )
