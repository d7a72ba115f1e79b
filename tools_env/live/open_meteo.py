"""The weather tools, answered by Open-Meteo."""

import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tools_env.errors import RefusalError
from tools_env.live import weather
from tools_env.live.backend import Backend, Reply
from tools_env.live.errors import ServiceError
from tools_env.live.http import Http, key_in
from tools_env.live.settings import Settings
from tools_env.tools.current_conditions import CurrentConditions
from tools_env.tools.forecast_days import ForecastDays
from tools_env.tools.request import Request
from tools_env.world import World

_WMO_CODES = {
    "clear": (0, 1),
    "partly cloudy": (2,),
    "cloudy": (3,),
    "fog": (45, 48),
    "light rain": (51, 53, 55, 61, 80),
    "rain": (63, 81),
    "heavy rain": (65, 82),
    "freezing rain": (56, 57, 66, 67),
    "light snow": (71, 77, 85),
    "snow": (73,),
    "heavy snow": (75, 86),
    "thunderstorm": (95, 96, 99),
}
_SKIES: dict[int | None, str] = {code: sky for sky, codes in _WMO_CODES.items() for code in codes}

type Celsius = Annotated[float, Field(ge=-100, le=100)]


class _Current(Reply):
    time: datetime.datetime
    weather_code: int | None
    temperature_2m: Celsius
    wind_speed_10m: Annotated[float, Field(ge=0, le=200)] | None


class _Daily(Reply):
    time: list[datetime.date]
    weather_code: list[int | None]
    temperature_2m_min: list[Celsius | None]
    temperature_2m_max: list[Celsius | None]

    @model_validator(mode="after")
    def _parallel(self) -> Self:
        if len({len(column) for _, column in self}) > 1:
            raise ValueError("the arrays differ in length")
        return self


class _Conditions(Reply):
    current: _Current


class _Forecast(Reply):
    daily: _Daily


class OpenMeteo(Backend):
    tools = (CurrentConditions, ForecastDays)
    credit = "Weather data by Open-Meteo.com, under CC BY 4.0."

    def __init__(self, settings: Settings, world: World) -> None:
        own = settings.open_meteo
        assert own
        key = key_in("OPEN_METEO_KEY")
        url = own.url or f"https://{'customer-' if key else ''}api.open-meteo.com"
        self.http = Http("Open-Meteo", url, own.per_second, settings, _check, {"apikey": key} if key else {})
        self._world = world

    async def answer(self, request: Request, now: datetime.datetime) -> str:
        if isinstance(request, ForecastDays):
            return weather.forecast_lines(request, await self._days(request.location))
        assert isinstance(request, CurrentConditions)
        fields = "weather_code,temperature_2m,wind_speed_10m"
        seen = (await self._get(_Conditions, request.location, current=fields, wind_speed_unit="ms")).current
        wind = None if seen.wind_speed_10m is None else str(round(seen.wind_speed_10m))
        return weather.current_line(seen.time, _sky(seen.weather_code), seen.temperature_2m, wind)

    async def _days(self, location: str) -> dict[datetime.date, weather.Day]:
        """From yesterday on, since the user's today may be over at the place."""
        fields = "weather_code,temperature_2m_min,temperature_2m_max"
        daily = (await self._get(_Forecast, location, daily=fields, past_days=1, forecast_days=16)).daily
        return {
            date: weather.Day(_sky(code), low, high)
            for date, code, low, high in zip(*dict(daily).values(), strict=True)
            if low is not None and high is not None
        }

    async def _get[T: Reply](self, reply: type[T], location: str, **parameters: Any) -> T:
        lat, lon = self._world.locate(location)
        parameters |= {"latitude": f"{lat:.4f}", "longitude": f"{lon:.4f}", "timezone": "auto"}
        return await self.http.get("/v1/forecast", reply, **parameters)


def _sky(code: int | None) -> str:
    return _SKIES.get(code, "sky unknown")


def _check(status: int, json: Any) -> None:
    if not (isinstance(json, dict) and json.get("error")):
        return
    reason = str(json.get("reason"))
    if "key" in reason.lower() or (status == 429 and any(span in reason for span in ("Hourly", "Daily"))):
        raise ServiceError(f"Open-Meteo: {reason}")
    if status == 400:
        raise RefusalError(f"Open-Meteo: {reason}")
