"""Amap's errors, and the look-ups that its tools share."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

import cachetools

from tools_env.errors import DataError, RefusalError
from tools_env.live.amap import replies
from tools_env.live.amap.gcj02 import near_china, to_amap
from tools_env.live.backend import composed
from tools_env.live.errors import ServiceError, TransientError
from tools_env.live.http import Http, key_in
from tools_env.live.settings import Settings
from tools_env.text import fold
from tools_env.world.geo import Point, cartesian, metres_between

MAX_RADIUS = 50_000  # metres
_PAGE = 25
_MAX_KEYWORDS = 80  # characters
_SAME_SITE = 500  # metres
_AREAS = frozenset({"国家", "省", "市", "区县"})  # The levels of a geocode that have an adcode of their own.


class _UnreadableError(ServiceError):
    """A general failure, which is also how the geocoder says that it knows no such address."""


_ERRORS: list[tuple[str, type[RefusalError], str]] = [
    ("10004 10014 10015 10016 10019 10020 10021", TransientError, "Amap is busy"),
    ("10003 10044", ServiceError, "Amap's quota is used up"),
    ("10001 10002 10005 10009 10012", ServiceError, "Amap refuses the key in AMAP_KEY"),
    ("20000 20001 20012", RefusalError, "Amap refuses these arguments"),
    ("20011 20800", RefusalError, "off the map: Amap covers China"),
    ("20801", RefusalError, "a stop has no road nearby"),
    ("20802", RefusalError, "no road joins these places"),
    ("20803", RefusalError, "too far for this mode"),
    ("30001", _UnreadableError, "Amap failed"),
]


class Site(NamedTuple):
    point: Point
    area: str = ""
    """The adcode of a province, city or district. Anything smaller has none."""


class Api:
    def __init__(self, settings: Settings) -> None:
        own = settings.amap
        assert own
        if not (key := key_in("AMAP_KEY")):
            raise DataError("Amap needs a key. Set AMAP_KEY to one for its web service, or use `replay`.")
        self.http = Http("Amap", own.url, own.per_second, settings, _check, {"key": key})
        self.pages = own.pages
        self._sites: cachetools.LRUCache[str, Site] = cachetools.LRUCache(4096)
        self._districts: cachetools.LRUCache[Point, replies.District] = cachetools.LRUCache(4096)

    async def locate(self, location: str) -> Site:
        if point := Point.parse(location):
            if not near_china(point):
                raise RefusalError(f"{point} is off the map: Amap covers China, and the order is lat,lon")
            return Site(point)
        if location not in self._sites:
            self._sites[location] = await self._geocode(location) or await self._named(location)
        return self._sites[location]

    async def points(self, *locations: str) -> list[Point]:
        return [(await self.locate(location)).point for location in locations]

    async def district(self, point: Point) -> replies.District:
        if point not in self._districts:
            reply = await self.http.get("/v3/geocode/regeo", replies.Regeocode, location=to_amap(point))
            if not reply.regeocode.district.adcode:
                raise RefusalError(f"{point} is off the map: Amap covers China")
            self._districts[point] = reply.regeocode.district
        return self._districts[point]

    async def area(self, location: str) -> str:
        """The adcode of the area that `location` names, or else of the district that it lies in."""
        site = await self.locate(location)
        return site.area or (await self.district(site.point)).adcode

    async def search(self, query: str, pages: int, **where: Any) -> AsyncIterator[list[replies.Poi]]:
        """Pages of places: around a `location` if there is one, and otherwise in a `region` or anywhere."""
        if len(query) > _MAX_KEYWORDS:
            raise RefusalError(f"Amap searches for at most {_MAX_KEYWORDS} characters")
        path = "/v5/place/around" if "location" in where else "/v5/place/text"
        where |= {"keywords": composed(query), "show_fields": "business", "page_size": _PAGE}
        where["city_limit"] = "true" if where.get("region") else None
        for page in range(1, pages + 1):
            pois = (await self.http.get(path, replies.Pois, page_num=page, **where)).pois
            yield list(pois[:_PAGE])
            if len(pois) < _PAGE:
                return

    async def _geocode(self, name: str) -> Site | None:
        found: Sequence[replies.Geocode] = ()
        with contextlib.suppress(_UnreadableError):
            found = (
                await self.http.get("/v3/geocode/geo", replies.Geocodes, address=composed(name))
            ).geocodes
        # Given a shop that it does not know, the geocoder falls back on the street or city before its name.
        found = [one for one in found if name.isascii() or _spelled_in(name, one.formatted_address)]
        if areas := [one for one in found if one.level in _AREAS]:
            return Site(
                _only(name, [(one.formatted_address, one.location) for one in areas]), areas[0].adcode
            )
        return Site(_only(name, [(one.formatted_address, one.location) for one in found])) if found else None

    async def _named(self, name: str) -> Site:
        pois = [poi async for page in self.search(name, 1) for poi in page]
        exact = [poi for poi in pois if name in map(fold, [poi.name, *poi.business.alias.split("|")])]
        found = [(poi.name, poi.location) for poi in exact or pois if poi.location]
        if not found:
            raise RefusalError(f"unknown place '{name}'")
        if not (exact or all(_spelled_in(name, other) for other, _ in found)):
            raise RefusalError(f"unknown place '{name}'; Amap has {_examples(found)}")
        return Site(_only(name, found))


def _spelled_in(name: str, full_name: str) -> bool:
    """Whether the letters of `name` come in that order in `full_name`, as 北京朝阳 in 北京市朝阳区."""
    letters = iter(fold(full_name))
    return all(letter in letters for letter in name if letter.isalnum())


def _only(name: str, found: Sequence[tuple[str, Point]]) -> Point:
    points = cartesian([point for _, point in found])
    if metres_between(points, points[0]).max() > _SAME_SITE:
        raise RefusalError(f"{len(found)} places are named '{name}': give lat,lon, or {_examples(found)}")
    return found[0][1]


def _examples(found: Sequence[tuple[str, Point]]) -> str:
    return "; ".join(f"{name} ({point})" for name, point in itertools.islice(found, 3))


def _check(status: int, json: Any) -> None:
    if status != 200 or json is None:
        return
    if not isinstance(json, dict) or str(json.get("status")) not in ("0", "1"):
        raise ServiceError("Amap sent unexpected JSON, at status")
    if str(json["status"]) == "0":
        code = str(json.get("infocode"))
        for codes, kind, reason in _ERRORS:
            if code in codes.split():
                raise kind(f"{reason} ({code})")
        raise ServiceError(f"Amap failed ({code} {json.get('info')})")
