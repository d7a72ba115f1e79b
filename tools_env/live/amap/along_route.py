"""`map_search_along_route`, composed of an Amap route and searches in circles that cover its surroundings."""

import datetime
import math

import numpy as np

from tools_env.errors import RefusalError
from tools_env.live.amap import pois, routes
from tools_env.live.amap.api import MAX_RADIUS, Api
from tools_env.live.errors import ServiceError
from tools_env.tools.search_along_route import Find, SearchAlongRoute, find_line, spread
from tools_env.world.geo import Point
from tools_env.world.places import Place
from tools_env.world.streets.paths import beside, odometer

_CIRCLES = 12  # The most that are searched, unless the route is too long for so few.
_MAX_REQUESTS = 24


async def search(api: Api, request: SearchAlongRoute, now: datetime.datetime) -> str:
    ends = await api.points(request.origin, request.destination)
    route = await routes.path(api, request.transport_mode, ends, show_fields="cost,polyline")
    if not (corners := [point for step in route.steps for point in step.polyline]):
        raise ServiceError("Amap sent a route without its shape")
    path, buffer = np.array(corners), request.radius
    centers, radius = _circles(path, buffer)
    pages = min(api.pages, _MAX_REQUESTS // len(centers))
    found: dict[Place, None] = {}
    for center in centers:
        async for page in pois.pages(api, request.query, now, pages, **pois.around(center, radius)):
            found |= dict.fromkeys(page)
    listed = list(found)
    near = beside(path, np.reshape([place.point for place in listed], (-1, 2)), buffer)
    finds = [Find(along, off, listed[index]) for index, along, off in zip(*near, strict=True)]
    lines = [find_line(find, now) for find in spread(finds, odometer(path)[-1], request.limit)]
    return "\n".join(lines) or "no places found"


def _circles(path: np.ndarray, buffer: int) -> tuple[list[Point], int]:
    """Centers, and a radius that takes in all within `buffer` of the path, however that winds."""
    corners = odometer(path)
    length, widest = corners[-1], 2 * (MAX_RADIUS - buffer)
    count = max(1, min(_CIRCLES, math.ceil(length / (2 * buffer))), math.ceil(length / widest))
    if count > _MAX_REQUESTS:
        raise RefusalError(f"the route is over {_MAX_REQUESTS * widest // 1000} km: search it in parts")
    marks = (np.arange(count) + 0.5) * length / count
    lats, lons = (np.interp(marks, corners, axis) for axis in path.T)
    return list(map(Point, lats, lons)), math.ceil(length / count / 2) + buffer
