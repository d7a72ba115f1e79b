"""The families of task: how each is worded, and what solves it."""

import dataclasses
import datetime
import random
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tools_env import text
from tools_env.tools import ComputeRoutes, ForecastDays, SearchPlaces
from tools_env.tools.forecast_days import HORIZON_DAYS
from tools_env.world import World
from tools_env.world.places import Hit, Place

# Each category that tasks ask for, with its plural.
CATEGORIES = {
    "bank": "banks",
    "bar": "bars",
    "book shop": "book shops",
    "cafe": "cafes",
    "clothes shop": "clothes shops",
    "embassy": "embassies",
    "gallery": "galleries",
    "hairdresser": "hairdressers",
    "hotel": "hotels",
    "museum": "museums",
    "nightclub": "nightclubs",
    "park": "parks",
    "pub": "pubs",
    "restaurant": "restaurants",
    "shoe shop": "shoe shops",
    "theatre": "theatres",
}
_TRAVEL = {"walking": "on foot", "bicycling": "by bike", "driving": "by car"}
_MIN_METRES = 20  # Nearer than this, two places share an address.
_MIN_LEAD = 5  # Metres by which the nearest place must beat the next.


@dataclasses.dataclass(frozen=True)
class Scene:
    """What a task is drawn from."""

    world: World
    places: tuple[Place, ...]  # Those that the split may name.
    names: frozenset[str]  # Their names.
    random: random.Random
    time: datetime.datetime


class Draft(NamedTuple):
    slots: dict[str, str]  # What fills a wording.
    calls: list[dict[str, Any]]  # In each list of accepted values, the first is the plainest.
    facts: list[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    draw: Callable[[Scene], Draft | None]  # None if this draw makes no fair task.
    wordings: tuple[str, ...]
    intent: str
    difficulty: int
    scenario: Literal["planning", "retrieval", "consultation"]


def _nearest_place(scene: Scene) -> Draft | None:
    center = scene.random.choice(scene.places)
    if not (hit := _draw_nearest(scene, center)):
        return None
    return Draft(
        {"category": hit.place.category, "place": center.name},
        [_search_call(hit.place.category, center)],
        [hit.place.name, text.distance(hit.metres)],
    )


def _route(scene: Scene) -> Draft | None:
    origin, destination = scene.random.sample(scene.places, 2)
    mode = scene.random.choice(list(_TRAVEL))
    route = scene.world.streets.roads(mode).route(origin.point, destination.point)
    if route.metres < _MIN_METRES:
        return None
    return Draft(
        {"origin": origin.name, "destination": destination.name, "how": _TRAVEL[mode]},
        [_route_call(origin, destination, mode)],
        [text.distance(route.metres), text.duration(route.seconds)],
    )


def _weather(scene: Scene) -> Draft:
    place = scene.random.choice(scene.places)
    day = scene.time.date() + datetime.timedelta(scene.random.randrange(HORIZON_DAYS))
    _, low, high = scene.world.weather.day(place.point, day)
    return Draft(
        {"place": place.name, "date": str(day)},
        [{"tool": ForecastDays.tool, "arguments": {"location": _spellings(place), "date": [str(day)]}}],
        [text.temperature(low), text.temperature(high)],
    )


def _nearest_then_route(scene: Scene) -> Draft | None:
    origin = scene.random.choice(scene.places)
    if not (hit := _draw_nearest(scene, origin)):
        return None
    mode = scene.random.choice(list(_TRAVEL))
    route = scene.world.streets.roads(mode).route(origin.point, hit.place.point)
    return Draft(
        {"category": hit.place.category, "place": origin.name, "how": _TRAVEL[mode]},
        [_search_call(hit.place.category, origin), _route_call(origin, hit.place, mode)],
        [hit.place.name, text.duration(route.seconds)],
    )


def _draw_nearest(scene: Scene, center: Place) -> Hit | None:
    """The nearest place of a random category, if it wins clearly and the split may name it."""
    first, second, *_ = scene.world.places.search(scene.random.choice(list(CATEGORIES)), center.point)
    clear = first.metres >= _MIN_METRES and second.metres - first.metres >= _MIN_LEAD
    return first if clear and first.place.name in scene.names else None


def _search_call(category: str, center: Place) -> dict[str, Any]:
    query = [category, CATEGORIES[category]]
    arguments = {"query": query, "center": _spellings(center), "sort_by": ["distance"]}
    return {"tool": SearchPlaces.tool, "arguments": arguments}


def _route_call(origin: Place, destination: Place, mode: str) -> dict[str, Any]:
    modes = [[mode], None] if mode == "driving" else [[mode]]
    arguments = {"origin": _spellings(origin), "destination": _spellings(destination), "modes": modes}
    return {"tool": ComputeRoutes.tool, "arguments": arguments}


def _spellings(place: Place) -> list[str]:
    return [place.name, str(place.point)]


FAMILIES = {
    "nearest_place": Family(
        draw=_nearest_place,
        wordings=(
            "What is the nearest {category} to {place}, and how far is it?",
            "Which {category} is closest to {place}? Give the distance.",
            "Find the closest {category} to {place} and its distance.",
            "Name the {category} nearest to {place}. How far away is it?",
        ),
        intent="spatial_optimized_poi_search",
        difficulty=1,
        scenario="retrieval",
    ),
    "route": Family(
        draw=_route,
        wordings=(
            "How far is it from {origin} to {destination} {how}, and how long does it take?",
            "Give the distance and time from {origin} to {destination} {how}.",
            "I am going from {origin} to {destination} {how}. How far and how long?",
            "Route from {origin} to {destination} {how}: distance and minutes?",
        ),
        intent="route_planning",
        difficulty=1,
        scenario="planning",
    ),
    "weather": Family(
        draw=_weather,
        wordings=(
            "What are the low and high at {place} on {date}?",
            "Give the temperature range at {place} on {date}.",
            "How cold and how warm will it be at {place} on {date}?",
            "I will be at {place} on {date}. What low and high should I expect?",
        ),
        intent="realtime_weather",
        difficulty=1,
        scenario="consultation",
    ),
    "nearest_then_route": Family(
        draw=_nearest_then_route,
        wordings=(
            "Name the nearest {category} from {place} and the time to get there {how}.",
            "Which {category} is closest if I start at {place}, and how long does it take {how}?",
            "Take me to the nearest {category} from {place} {how}. Which is it, and how many minutes?",
            "Find the closest {category}, starting from {place}. How long is the trip {how}?",
        ),
        intent="route_planning",
        difficulty=2,
        scenario="planning",
    ),
}
