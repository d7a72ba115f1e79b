"""The tool `weather_forecast_days`."""

import datetime

from pydantic import Field

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.request import Day, Location, Request
from tools_env.world import World

HORIZON_DAYS = 15


class ForecastDays(Request):
    """Gives a daily forecast. Each line is: date | sky | low to high."""

    tool = "weather_forecast_days"

    location: Location = Field(description="Place name or lat,lon.")
    date: Day = Field(description=f"The first day, YYYY-MM-DD, from today to {HORIZON_DAYS} days ahead.")
    days: int = Field(1, ge=1, le=15, description="How many further days to list.")

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now.replace(hour=0, minute=0)

    def answer(self, world: World, now: datetime.datetime) -> str:
        today = now.date()
        last = today + datetime.timedelta(HORIZON_DAYS)
        if not today <= self.date <= last:
            raise RefusalError(f"date: must be from {today} to {last}")
        point = world.locate(self.location)
        lines = []
        for ahead in range(self.days + 1):
            day = self.date + datetime.timedelta(ahead)
            sky, low, high = world.weather.day(point, day)
            span = f"{text.temperature(low)} to {text.temperature(high)}"
            lines.append(text.line(day, sky, span, "simulated"))
        return "\n".join(lines)
