"""Asks Amap for what a query means, and turns its points of interest into the map's places."""

import datetime
import re
from collections.abc import AsyncIterator
from typing import Any

from tools_env.errors import RefusalError
from tools_env.live.amap.api import Api
from tools_env.live.amap.gcj02 import to_amap
from tools_env.live.amap.replies import Poi
from tools_env.live.backend import clipped
from tools_env.world.geo import Point
from tools_env.world.places import Place, hours, vocabulary
from tools_env.world.places.categories import category_of, listed, wants_open

_SPAN = r"(\d\d?:\d\d) ?[-~] ?(?:次日)?(\d\d?:\d\d)"
_OPEN = re.compile(f"(?<![a-z])({'|'.join(sorted(listed(vocabulary.OPEN), key=len, reverse=True))})(?![a-z])")


async def pages(
    api: Api, query: str, now: datetime.datetime, most: int, **where: Any
) -> AsyncIterator[list[Place]]:
    """Places in Amap's order. A page is asked for only when it is wanted."""
    only_open = wants_open(query)
    async for page in api.search(_keywords(_OPEN.sub("", query) if only_open else query), most, **where):
        places = [_place(poi, poi.location) for poi in page if poi.location]
        yield [place for place in places if not only_open or hours.is_open(place, now)]


def around(center: Point, radius: int, order: str = "distance") -> dict[str, Any]:
    return {"location": to_amap(center), "radius": radius, "sortrule": order}


def _keywords(query: str) -> str:
    """Amap knows its categories by their Chinese names."""
    if not (query := " ".join(query.split())):
        raise RefusalError("query: say what kind of place")
    names = vocabulary.CATEGORIES.get(category_of(query) or "", "") if query.isascii() else ""
    return next((name for name in listed(names) if not name.isascii()), query)


def _place(poi: Poi, point: Point) -> Place:
    return Place(
        name=poi.name,
        category=clipped(poi.type.split("|")[0].split(";")[-1]) or "place",  # Of "broad;middle;narrow|...".
        point=point,
        hours=_opening_hours(poi.business.opentime_today),
        rating=poi.business.rating,
        average_cost=poi.business.cost,
        currency="CNY",
    )


def _opening_hours(today: str) -> str:
    """In OpenStreetMap's syntax. Hours with any further words, which may be conditions, stay unknown."""
    if re.fullmatch("(24小时|全天)(营业|开放)?", today):
        return "24/7"
    if not re.fullmatch(f"(?:{_SPAN}[ ,;，；]*){{1,8}}", today):
        return ""
    return ",".join(f"{start:0>5}-{end:0>5}" for start, end in re.findall(_SPAN, today))
