"""One search, one route, one forecast, and a search that leads to a route.

The demo's checkpoint was trained on their English tasks, so those must not change.
"""

from tools_env.tasks.desk import CallLog, Lookup
from tools_env.tasks.family import Answer, Draft, Family, Scene
from tools_env.tasks.words import CATEGORIES
from tools_env.tools import ComputeRoutes, ForecastDays, SearchPlaces
from tools_env.tools.forecast_days import HORIZON_DAYS
from tools_env.world.places import Place

MODES = ("walking", "bicycling", "driving")
_MIN_METRES = 20  # Nearer than this, two places share an address.
_MIN_LEAD = 5  # Metres by which the nearest place must beat the next.


def nearest(scene: Scene, category: str, center: Place) -> Place | None:
    """The nearest place of a category, if it wins clearly and the split may name it."""
    if len(found := scene.world.places.search(category, center.point)) < 2:
        return None
    first, second, *_ = found
    clear = first.metres >= _MIN_METRES and second.metres - first.metres >= _MIN_LEAD
    return first.place if clear and scene.owns(first.place) else None


def _draw_nearest_place(scene: Scene) -> Draft | None:
    center, query = scene.place(), scene.random.choice(list(CATEGORIES))
    return Draft({"query": query, "center": center.name}) if nearest(scene, query, center) else None


async def _solve_nearest_place(desk: CallLog, query: str, center: str, **_: object) -> Answer:
    lookup = Lookup(SearchPlaces, query=query, center=center, sort_by="distance").using(limit=1)
    name, _category, distance, *_rest = (await desk.read(lookup))[0]
    return Answer({"name": name}, {"distance": distance})


NEAREST_PLACE = Family(
    wordings={
        "en": (
            "What is the nearest {query} to {center}, and how far is it?",
            "Which {query} is closest to {center}? Give the distance.",
            "Find the closest {query} to {center} and its distance.",
            "Name the {query} nearest to {center}. How far away is it?",
        ),
        "zh": (
            "离{center}最近的{query}是哪家？有多远？",
            "帮我找一下{center}附近最近的{query}，告诉我名字和距离。",
            "{center}周边哪个{query}最近？距离是多少？",
            "我在{center}，最近的{query}叫什么，离这儿多远？",
        ),
    },
    draw=_draw_nearest_place,
    solve=_solve_nearest_place,
    answer={"en": "The nearest is {name}, {distance} away.", "zh": "最近的是{name}，距离{distance}。"},
    tools=(SearchPlaces,),
    intent="spatial_optimized_poi_search",
    difficulty=1,
    scenario="retrieval",
)


def _draw_route(scene: Scene) -> Draft | None:
    origin, destination = scene.sample(scene.places, 2)
    mode = scene.random.choice(MODES)
    if scene.world.streets.roads(mode).route(origin.point, destination.point).metres < _MIN_METRES:
        return None
    return Draft({"origin": origin.name, "destination": destination.name, "modes": [mode]})


async def solve_route(desk: CallLog, origin: str, destination: str, modes: list[str]) -> Answer:
    lookup = Lookup(ComputeRoutes, origin=origin, destination=destination, modes=modes)
    _, distance, duration, *_ = (await desk.read(lookup))[0]
    return Answer({"distance": distance, "duration": duration})


ROUTE = Family(
    wordings={
        "en": (
            "How far is it from {origin} to {destination} {modes}, and how long does it take?",
            "Give the distance and time from {origin} to {destination} {modes}.",
            "I am going from {origin} to {destination} {modes}. How far and how long?",
            "Route from {origin} to {destination} {modes}: distance and minutes?",
        ),
        "zh": (
            "从{origin}{modes}到{destination}有多远，要多久？",
            "我想从{origin}{modes}去{destination}，请告诉我距离和用时。",
            "{origin}到{destination}，{modes}的路程和时间各是多少？",
            "查一下{modes}路线：起点{origin}，终点{destination}。多远？几分钟？",
        ),
    },
    draw=_draw_route,
    solve=solve_route,
    answer={"en": "It is {distance} and takes {duration}.", "zh": "全程{distance}，需要{duration}。"},
    tools=(ComputeRoutes,),
    intent="route_planning",
    difficulty=1,
    scenario="planning",
)


def _draw_weather(scene: Scene) -> Draft:
    return Draft({"location": scene.place().name, "date": str(scene.day(0, HORIZON_DAYS - 1))})


async def solve_weather(desk: CallLog, location: str, date: str) -> Answer:
    _, sky, span, *_ = (await desk.read(Lookup(ForecastDays, location=location, date=date)))[0]
    low, high = span.split(" to ")
    return Answer({"low": low, "high": high}, asides={"sky": sky})


WEATHER = Family(
    wordings={
        "en": (
            "What are the low and high at {location} on {date}?",
            "Give the temperature range at {location} on {date}.",
            "How cold and how warm will it be at {location} on {date}?",
            "I will be at {location} on {date}. What low and high should I expect?",
        ),
        "zh": (
            "{date}，{location}的最低和最高气温是多少？",
            "查一下{location}在{date}的气温范围。",
            "我{date}要去{location}，那天最冷和最热各多少度？",
            "{location}那边{date}的最低温、最高温分别是多少？",
        ),
    },
    draw=_draw_weather,
    solve=solve_weather,
    answer={"en": "The low is {low} and the high is {high}.", "zh": "最低气温{low}，最高气温{high}。"},
    tools=(ForecastDays,),
    intent="realtime_weather",
    difficulty=1,
    scenario="consultation",
)


def _draw_nearest_then_route(scene: Scene) -> Draft | None:
    draft = _draw_nearest_place(scene)
    return draft and Draft(draft.given | {"modes": [scene.random.choice(MODES)]})


async def solve_nearest_then_route(
    desk: CallLog, query: str, center: str, modes: list[str], **_: object
) -> Answer:
    place = await _solve_nearest_place(desk, query, center)
    route = await solve_route(desk, center, place.picks["name"], modes)
    return Answer(place.picks, {"duration": route.picks["duration"]})


NEAREST_THEN_ROUTE = Family(
    wordings={
        "en": (
            "Name the nearest {query} from {center} and the time to get there {modes}.",
            "Which {query} is closest if I start at {center}, and how long does it take {modes}?",
            "Take me to the nearest {query} from {center} {modes}. Which is it, and how many minutes?",
            "Find the closest {query}, starting from {center}. How long is the trip {modes}?",
        ),
        "zh": (
            "离{center}最近的{query}是哪家？{modes}过去要多久？",
            "我从{center}出发，想{modes}去最近的{query}。它叫什么，要几分钟？",
            "找出{center}附近最近的{query}，并告诉我{modes}需要多长时间。",
            "从{center}{modes}去最近的{query}，请给出名字和用时。",
        ),
    },
    draw=_draw_nearest_then_route,
    solve=solve_nearest_then_route,
    answer={
        "en": "The nearest is {name}, and the trip takes {duration}.",
        "zh": "最近的是{name}，路上需要{duration}。",
    },
    tools=(SearchPlaces, ComputeRoutes),
    intent="route_planning",
    difficulty=2,
    scenario="planning",
)
