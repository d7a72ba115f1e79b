"""The weather tools' lines, whichever service fills them."""

import datetime
from collections.abc import Mapping
from typing import NamedTuple

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.forecast_days import ForecastDays


class Day(NamedTuple):
    sky: str
    low: float  # °C
    high: float


def current_line(time: datetime.datetime, sky: str, celsius: float, wind: str | None) -> str:
    """`time` is the service's own, since no service here gives the conditions at another."""
    speed = f"wind {wind} m/s" if wind else "wind unknown"
    return text.line(f"{time:%Y-%m-%d %H:%M}", sky, text.temperature(round(celsius)), speed)


def forecast_lines(request: ForecastDays, known: Mapping[datetime.date, Day]) -> str:
    if not known:
        raise RefusalError(f"no forecast for {request.location}")
    if request.date not in known:
        raise RefusalError(f"date: the forecast covers {min(known)} to {max(known)}")
    dates = [request.date + datetime.timedelta(ahead) for ahead in range(request.days + 1)]
    return "\n".join(text.line(date, *_fields(known.get(date))) for date in dates)


def _fields(day: Day | None) -> list[str]:
    if day is None:
        return ["no forecast"]
    return [day.sky, f"{text.temperature(round(day.low))} to {text.temperature(round(day.high))}"]
