"""The searches for places. Amap has no filters or order by rating or price, so those are applied here."""

import datetime
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.live.amap import pois
from tools_env.live.amap.api import Api
from tools_env.tools.search_central_places import NORMS, SearchCentralPlaces
from tools_env.tools.search_places import SearchPlaces
from tools_env.tools.search_ranking_list import SearchRankingList
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.places import Hit, Place
from tools_env.world.places.area import REACH
from tools_env.world.places.criteria import Criteria, result_line
from tools_env.world.places.index import distances
from tools_env.world.places.ranking import rankings

_NONE = "no places found"


async def search(api: Api, request: SearchPlaces, now: datetime.datetime) -> str:
    criteria = _criteria(request)
    region = await api.locate(request.region) if request.region else None
    if not (middle := await api.locate(request.center) if request.center else region):
        raise RefusalError("the user's position is unknown: give center")
    center, area = middle.point, (region and region.area) or None
    radius = request.radius or (None if area else REACH)
    circles = [(center, radius)] if radius else []
    if region and request.center and not area:
        circles.append((region.point, REACH))

    def accepts(place: Place) -> bool:
        return criteria.accepts(place) and all(distances([place], at)[0] <= reach for at, reach in circles)

    if radius and request.sort_by == "distance":
        places = await _outwards(api, request.query, now, center, radius, accepts, request.limit, area)
    else:
        found: dict[Place, None] = {}
        where = pois.around(center, radius, "weight") if radius else {}
        async for page in pois.pages(api, request.query, now, api.pages, region=area, **where):
            found |= dict.fromkeys(filter(accepts, page))
            if request.sort_by == "weight" and len(found) >= request.limit:
                break
        places = list(found)
    hits = list(map(Hit, places, distances(places, center).tolist()))
    if request.sort_by != "weight":
        hits.sort(key=lambda hit: hit.metres)
    if request.sort_by not in ("weight", "distance"):
        hits.sort(key=lambda hit: request.rank(hit, criteria))
    return "\n".join(result_line(place, [metres], now) for place, metres in hits[: request.limit]) or _NONE


async def central(api: Api, request: SearchCentralPlaces, now: datetime.datetime) -> str:
    criteria, origins = _criteria(request), await api.points(*request.origins)
    ends = cartesian(origins)

    def away(point: Sequence[float]) -> np.ndarray:
        return metres_between(ends, cartesian(point))

    def cost(point: Sequence[float]) -> float:
        return float(np.linalg.norm(away(point), NORMS[request.sort_by]))

    def accepts(place: Place) -> bool:
        return criteria.accepts(place) and away(place.point).max() <= request.radius

    if max(away(origin).max() for origin in origins) > 2 * request.radius:
        return _NONE
    # The best point lies among the origins, so what is near all of them is as near to it.
    best = Point(*optimize.minimize(cost, np.mean(origins, axis=0), method="Powell").x)
    # Only the balanced order is that of the distance from the best point.
    enough = request.limit if request.sort_by == "balanced" else math.inf
    places = await _outwards(api, request.query, now, best, request.radius, accepts, enough)
    places.sort(key=lambda place: (round(cost(place.point), 2), away(place.point).max()))
    lines = [result_line(place, away(place.point).tolist(), now) for place in places[: request.limit]]
    return "\n".join(lines) or _NONE


async def ranking(api: Api, request: SearchRankingList, now: datetime.datetime) -> str:
    point, area = await api.locate(request.region)
    where = {"region": area} if area else pois.around(point, REACH, "weight")
    places = [
        place async for page in pois.pages(api, request.query, now, api.pages, **where) for place in page
    ]
    scope = f"in {request.region}" if area else f"within {text.distance(REACH)} of {request.region}"
    lines = []
    for topic, basis, leaders in rankings(places, request.max_items)[: request.max_lists]:
        title = f"{request.query}{f' ({topic})' if topic else ''} {scope}, {basis.title} on Amap"
        lines.append(text.line(title))
        lines += [
            text.line(f"{rank}. {place.name}", place.category, place.point, *basis.evidence(place))
            for rank, place in enumerate(leaders, 1)
        ]
    return "\n".join(lines) or ("no ranking: no such place has a rating; search instead" if places else _NONE)


async def _outwards(
    api: Api,
    query: str,
    now: datetime.datetime,
    center: Point,
    radius: int,
    accepts: Callable[[Place], bool],
    enough: float,
    area: str | None = None,
) -> list[Place]:
    """Widens the circle by steps, since Amap may not sort by distance, and gives part of a crowded one."""
    found: dict[Place, None] = {}
    for reach in (radius // share for share in (16, 4, 1) if radius // share >= 100):
        async for page in pois.pages(api, query, now, api.pages, region=area, **pois.around(center, reach)):
            found |= dict.fromkeys(filter(accepts, page))
        if len(found) >= enough:
            break
    return list(found)


def _criteria(request: SearchPlaces | SearchCentralPlaces) -> Criteria:
    if request.price_category == "price":
        raise RefusalError("Amap has no price: set price_category to average_cost")
    if request.price_max is not None and request.price_max < (request.price_min or 0):
        raise RefusalError("price_min is above price_max")
    prices = request.price_min, request.price_max, request.price_category
    return Criteria(request.min_rating, *prices, request.sort_by)
