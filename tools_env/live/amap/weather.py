"""The weather tools, answered by Amap for a whole district."""

import datetime
import re

from tools_env.errors import RefusalError
from tools_env.live import weather
from tools_env.live.amap import replies
from tools_env.live.amap.api import Api
from tools_env.tools.current_conditions import CurrentConditions
from tools_env.tools.forecast_days import ForecastDays

_WORDS = {
    "clear": "晴",
    "partly cloudy": "少云 晴间多云 多云",
    "cloudy": "阴",
    "fog": "雾 轻雾 浓雾 大雾 强浓雾 特强浓雾",
    "haze": "霾 中度霾 重度霾 严重霾",
    "light rain": "小雨 毛毛雨/细雨",
    "rain": "雨 中雨 阵雨 小雨-中雨",
    "heavy rain": "大雨 暴雨 大暴雨 特大暴雨 强阵雨 中雨-大雨 大雨-暴雨",
    "freezing rain": "冻雨",
    "sleet": "雨夹雪 阵雨夹雪 雨雪天气",
    "light snow": "小雪",
    "snow": "雪 中雪 阵雪 小雪-中雪",
    "heavy snow": "大雪 暴雪 中雪-大雪 大雪-暴雪",
    "thunderstorm": "雷阵雨 强雷阵雨 雷阵雨并伴有冰雹",
}
_SKIES = {word: sky for sky, words in _WORDS.items() for word in words.split()}
_BEAUFORT = (0, 2, 3, 5, 8, 11, 14, 17, 21, 24, 28, 33)  # The top of each force, in m/s.


async def current(api: Api, request: CurrentConditions, now: datetime.datetime) -> str:
    if not (lives := (await _get(api, request.location, "base")).lives):
        raise RefusalError(f"no weather for {request.location}")
    seen = lives[0]
    sky = _SKIES.get(seen.weather, seen.weather)
    return weather.current_line(seen.reporttime, sky, seen.temperature, _speeds(seen.windpower))


async def forecast(api: Api, request: ForecastDays, now: datetime.datetime) -> str:
    days = {
        cast.date: weather.Day(_SKIES.get(cast.dayweather, cast.dayweather), *sorted([night, day]))
        for report in (await _get(api, request.location, "all")).forecasts[:1]
        for cast in report.casts
        if (night := cast.nighttemp) is not None and (day := cast.daytemp) is not None
    }
    return weather.forecast_lines(request, days)


async def _get(api: Api, location: str, extensions: str) -> replies.Weather:
    area = await api.area(location)
    return await api.http.get("/v3/weather/weatherInfo", replies.Weather, city=area, extensions=extensions)


def _speeds(force: str) -> str | None:
    """The range in m/s of a Beaufort force such as "≤3", "4" or "4-5"."""
    if not (parts := re.fullmatch(r"(≤?)(1[0-2]|[0-9])(?:-(1[0-2]|[0-9]))?", force)):
        return None
    least, most = 0 if parts[1] else int(parts[2]), int(parts[3] or parts[2])
    low = _BEAUFORT[least - 1] if least else 0
    return f"{low}-{_BEAUFORT[most]}" if most < len(_BEAUFORT) else f"over {low}"
