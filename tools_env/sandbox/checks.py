"""Which calls TravelBench counts as errors. Their fraction multiplies the score, so no other call is one.

Its rules are not those of our own tools. It wants coordinates and official region names, takes null only for
some parameters and no text for a number, and lets unknown orders, preferences and times of day pass.
"""

import datetime
import functools
import math
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

from tools_env.errors import RefusalError
from tools_env.tools import wire
from tools_env.tools.request import Request
from tools_env.world.gazetteer.china import read_divisions

CHINA = zoneinfo.ZoneInfo("Asia/Shanghai")
_HORIZON = 15  # days
_MODES = ("driving", "walking", "bicycling", "transit", "motorcycle", "truck")


class _Rule(NamedTuple):
    holds: Callable[[Any], object]  # A value of a type that makes it raise is wrong too.
    wanted: str


def _within(low: int, high: float = math.inf) -> _Rule:
    wanted = f"a number from {low}" + (f" to {high}" if high < math.inf else "")
    return _Rule(lambda value: low <= value <= high, wanted)


def _or_null(rule: _Rule) -> _Rule:
    return rule._replace(holds=lambda value: value is None or rule.holds(value))


def _or_empty(rule: _Rule) -> _Rule:
    return rule._replace(holds=lambda value: not value or rule.holds(value))


def _each(rule: _Rule, least: int = 0) -> _Rule:
    wanted = f"a list{f' of {least} or more' * bool(least)}, each {rule.wanted}"
    return _Rule(lambda values: len(values) >= least and all(map(rule.holds, values)), wanted)


def _is_region(name: str) -> bool:
    """Whether it is a division's whole name, from its province down, or the end of just one such."""
    name, names = name.strip(), _regions()
    return name in names or sum(whole.endswith(name) for whole in names) == 1


@functools.cache
def _regions() -> frozenset[str]:
    return frozenset("".join(division.path) for division in read_divisions().values())


def _day(text: str) -> datetime.date:
    return datetime.datetime.strptime(text, "%Y-%m-%d").date()


_PAIR = _Rule(lambda text: len(text.split(",")) == 2, "lat,lon")
_POINT = _Rule(lambda text: len([float(part) for part in text.split(",")]) == 2, "lat,lon")
_REGION = _Rule(_is_region, "the official name of one region of China, such as 杭州市 or 北京市朝阳区")
_DATE = _Rule(_day, f"YYYY-MM-DD, at most {_HORIZON} days ahead")
_SEARCH = {
    "radius": _within(100, 20_000),
    "min_rating": _or_null(_within(0, 10)),
    "price_min": _or_null(_within(0)),
    "price_max": _or_null(_within(0)),
    "limit": _within(1),
}
_TRIP = {"date": _DATE, "days": _within(0, 15)}
_RULES: dict[str, dict[str, _Rule]] = {
    "map_search_places": _SEARCH | {"center": _or_empty(_POINT), "region": _or_empty(_REGION)},
    "map_search_central_places": _SEARCH | {"origins": _each(_POINT, 2)},
    "map_compute_routes": {
        "origin": _PAIR,
        "destination": _PAIR,
        "intermediates": _or_empty(_each(_PAIR)),
        "modes": _each(_Rule(_MODES.__contains__, f"one of {', '.join(_MODES)}")),
        "traffic_aware": _or_empty(_Rule(lambda value: value == 1, "true or false")),
        "preference": _or_empty(_Rule(lambda value: not isinstance(value, list | dict), "one preference")),
    },
    "map_search_along_route": {"origin": _PAIR, "destination": _PAIR, "limit": _within(1)},
    "map_search_ranking_list": {"max_lists": _within(1, 10), "max_items": _within(1, 20)},
    "travel_search_flights": _TRIP | dict.fromkeys(("origin", "destination"), _Rule(bool, "a city of China")),
    "travel_search_trains": _TRIP | {"origin": _REGION, "destination": _REGION},
    "weather_forecast_days": {"date": _or_null(_DATE), "days": _or_null(_within(1, 15))},
}
# What the agent is told in place of our own tools' words, where no rule says it.
_DESCRIPTIONS = {
    "query": "Keywords.",
    "location": "A city or a district of China.",
    "price_category": "Required with price_min, price_max or an order by price.",
}
_LIMITS = {"limit": "maximum", "buffer_radius": "maximum", "intermediates": "maxItems", "origins": "maxItems"}


def check(request: type[Request], arguments: dict[str, Any], today: datetime.date) -> None:
    """Raises `RefusalError` if TravelBench counts the call as an error."""
    for name, field in request.model_fields.items():
        if field.is_required() and name not in arguments:
            raise RefusalError(f"{name}: required")
    for name, value in arguments.items():
        if name not in request.model_fields:
            raise RefusalError(f"{name}: no such parameter")
        rule = _RULES.get(request.tool, {}).get(name)
        if rule and not (name == "region" and arguments.get("center")) and not _holds(rule, value):
            raise RefusalError(f"{name}: must be {rule.wanted}")
    get = arguments.get
    prices = [price for price in (get("price_min"), get("price_max")) if price is not None]
    by_price = request.tool == "map_search_places" and get("sort_by") in ("price:a", "price:d")
    if (prices or by_price) and not get("price_category"):
        raise RefusalError("price_category: required with price_min, price_max or an order by price")
    if prices != sorted(prices):
        raise RefusalError("price_min: must not be above price_max")
    if get("departure_time") and get("arrival_time"):
        raise RefusalError("give departure_time or arrival_time, not both")
    if get("date") and _day(arguments["date"]) > (last := today + datetime.timedelta(_HORIZON)):
        raise RefusalError(f"date: must be {last} at the latest")


def describe(request: type[Request]) -> dict[str, Any]:
    """The tool as `wire.describe` gives it, but with the benchmark's rules in place of ours."""
    described = wire.describe(request)
    # What follows the first sentence describes our own results, which the recorded ones are not like.
    described["description"] = described["description"].partition(". ")[0].removesuffix(".") + "."
    for name, schema in described["parameters"]["properties"].items():
        schema.pop(_LIMITS.get(name), None)
        rule = _RULES.get(request.tool, {}).get(name)
        if name in _DESCRIPTIONS:
            schema["description"] = _DESCRIPTIONS[name]
        elif rule and schema.get("items", schema).keys().isdisjoint({"enum", "minimum", "default"}):
            schema["description"] = f"Must be {rule.wanted}."
    return described


def _holds(rule: _Rule, value: Any) -> bool:
    try:
        return bool(rule.holds(value))
    except (TypeError, ValueError, AttributeError):
        return False
