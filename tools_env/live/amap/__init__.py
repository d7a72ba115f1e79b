"""The map and weather tools, answered by Amap's web service. It covers China."""

import datetime
import zoneinfo
from collections.abc import Awaitable, Callable
from typing import Any

from tools_env.live.amap import along_route, places, routes, weather
from tools_env.live.amap.api import Api
from tools_env.live.backend import Backend
from tools_env.live.settings import Settings
from tools_env.tools.compute_routes import ComputeRoutes
from tools_env.tools.current_conditions import CurrentConditions
from tools_env.tools.forecast_days import ForecastDays
from tools_env.tools.request import Request
from tools_env.tools.search_along_route import SearchAlongRoute
from tools_env.tools.search_central_places import SearchCentralPlaces
from tools_env.tools.search_places import SearchPlaces
from tools_env.tools.search_ranking_list import SearchRankingList
from tools_env.world import World

_ANSWERS: dict[type[Request], Callable[[Api, Any, datetime.datetime], Awaitable[str]]] = {
    SearchPlaces: places.search,
    SearchCentralPlaces: places.central,
    SearchRankingList: places.ranking,
    ComputeRoutes: routes.compute,
    SearchAlongRoute: along_route.search,
    CurrentConditions: weather.current,
    ForecastDays: weather.forecast,
}


class Amap(Backend):
    tools = tuple(_ANSWERS)
    timezone = zoneinfo.ZoneInfo("Asia/Shanghai")

    def __init__(self, settings: Settings, world: World) -> None:
        self._api = Api(settings)
        self.http = self._api.http

    async def answer(self, request: Request, now: datetime.datetime) -> str:
        return await _ANSWERS[type(request)](self._api, request, now)
