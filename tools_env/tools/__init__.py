"""The tools, one to a file. To add one, subclass `Request` and list it here."""

from tools_env.tools.compute_routes import ComputeRoutes
from tools_env.tools.forecast_days import ForecastDays
from tools_env.tools.request import Request
from tools_env.tools.search_places import SearchPlaces

TOOLS: tuple[type[Request], ...] = (SearchPlaces, ComputeRoutes, ForecastDays)
