"""Plans for a day in town: one that depends on the weather, and a round of visits within opening hours."""

import functools
import itertools
import re

from tools_env.tasks.desk import CallLog, Lookup, clear_best, clock, minutes, require_clear, times
from tools_env.tasks.families.basics import nearest, solve_nearest_then_route, solve_weather
from tools_env.tasks.family import Answer, Draft, Family, Scene, metres_apart
from tools_env.tasks.split import Split, places_of
from tools_env.tools import ComputeRoutes, ForecastDays, SearchPlaces
from tools_env.world import World
from tools_env.world.places import Place, hours

_DAYS = ("today", "tomorrow", "overmorrow")
_INDOORS = ("book shop", "cafe", "gallery", "museum")
_WET = re.compile("rain|snow|sleet|drizzle|shower|storm")


def _draw_weather_plan(scene: Scene) -> Draft | None:
    center, indoors = scene.place(), scene.random.choice(_INDOORS)
    if not (nearest(scene, "park", center) and nearest(scene, indoors, center)):
        return None
    ahead = scene.random.randrange(len(_DAYS))
    given = {"center": center.name, "day": _DAYS[ahead], "date": str(scene.day(ahead, ahead))}
    return Draft(given | {"wet": indoors, "dry": "park"}, {"weather": {"wet": "park", "dry": indoors}})


async def _solve_weather_plan(desk: CallLog, center: str, date: str, wet: str, dry: str, **_: str) -> Answer:
    weather = await solve_weather(desk, center, date)
    query = wet if _WET.search(weather.asides["sky"]) else dry
    trip = await solve_nearest_then_route(desk, query, center, ["walking"])
    return Answer(trip.picks, trip.details | {"high": weather.picks["high"]}, asides=weather.asides)


WEATHER_PLAN = Family(
    wordings={
        "en": (
            "I will be at {center} {day}. If the day's forecast has any rain or snow I want the nearest "
            "{wet}, otherwise the nearest {dry}. Name only the one to go to, with the walking time and the "
            "day's high.",
            "Plan an outing from {center} for {day}: the closest {dry} if the forecast is dry, the closest "
            "{wet} if not. Give just that place, the minutes on foot and the high temperature.",
            "Check the forecast for {center} {day}. Rain or snow means the nearest {wet}; anything else "
            "means the nearest {dry}. Which single place is it, how long is the walk, and what is the high?",
        ),
        "zh": (
            "我{day}在{center}。如果当天预报有雨雪就去最近的{wet}，否则去最近的{dry}。"
            "只说该去的那个地方、步行时间和当天最高气温。",
            "{day}从{center}出门：预报没有雨雪就去最近的{dry}，有就去最近的{wet}。"
            "只告诉我最终去哪儿、走路多久、最高多少度。",
            "看看{center}{day}的天气预报，下雨或下雪选最近的{wet}，不然选最近的{dry}。"
            "请只给出选中的地点、步行用时和最高温。",
        ),
    },
    draw=_draw_weather_plan,
    solve=_solve_weather_plan,
    answer={
        "en": "The forecast is {sky} with a high of {high}, so go to {name}, {duration} away on foot.",
        "zh": "预报是{sky}，最高气温{high}，所以去{name}，步行需要{duration}。",
    },
    tools=(SearchPlaces, ComputeRoutes, ForecastDays),
    intent="short_trip_itinerary",
    difficulty=4,
    scenario="planning",
    exclusive=True,
)

_WORTH_A_VISIT = re.compile("shop|cafe|restaurant|museum|gallery|library|worship")
_STAYS = (30, 45, 60, 90)  # minutes
_MARGIN = 3  # Minutes by which a visit must fit the opening hours, or miss them.
_WALKS = 60  # Minutes that three walks on this map hardly exceed.


@functools.cache
def _sights(world: World, split: Split) -> list[Place]:
    places = places_of(world, split)
    return [place for place in places if place.hours and _WORTH_A_VISIT.search(place.category)]


def _fits(open_hours: str, first: int, last: int) -> bool:
    return any(opens <= first and last <= closes for opens, closes in itertools.batched(times(open_hours), 2))


def _draw_itinerary(scene: Scene) -> Draft | None:
    """The shortest round would reach its first stop before it opens, or leave its last after it closes."""
    origin, stops = scene.place(), scene.sample(_sights(scene.world, scene.split), 3)
    shortest = min(
        itertools.permutations(stops),
        key=lambda order: sum(itertools.starmap(metres_apart, itertools.pairwise([origin, *order]))),
    )
    is_early = scene.random.random() < 0.5
    tight, *others = shortest if is_early else shortest[::-1]
    if origin in stops or not (edges := times(hours.field(tight, scene.time))):
        return None
    stay = scene.random.choice(_STAYS)
    start = (edges[0] if is_early else edges[-1] - stay) - scene.random.randrange(30, stay + 30, 15)
    end = start + 3 * stay + _WALKS
    if start < scene.time.hour * 60 or not all(_fits(hours.field(p, scene.time), start, end) for p in others):
        return None
    given = {"origin": origin.name, "stops": [stop.name for stop in stops], "mode": "walking", "stay": stay}
    return Draft(
        given | {"date": str(scene.time.date()), "start": clock(start)},
        {"opening hours": {"within_hours": False}, "finishing first": {"hurry": -1}},
    )


async def _solve_itinerary(
    desk: CallLog,
    origin: str,
    stops: list[str],
    date: str,
    start: str,
    stay: int,
    mode: str,
    within_hours: bool = True,
    hurry: int = 1,
) -> Answer:
    def route(a: str, b: str) -> Lookup:
        return Lookup(ComputeRoutes, origin=a, destination=b, modes=[mode])

    found = await desk.read_all(
        [Lookup(SearchPlaces, query=stop).using(center=origin, limit=1) for stop in stops]
    )
    require_clear([table[0][0] for table in found] == stops)
    open_hours = {name: field for ((name, _, _, _, field, *_),) in found}
    pairs = list(itertools.combinations([origin, *stops], 2))  # A walk takes as long either way.
    routes = await desk.read_all([route(*pair).optional() for pair in pairs])
    walk = {frozenset(pair): minutes(table[0][2]) for pair, table in zip(pairs, routes, strict=True)}

    def arrivals(order: tuple[str, ...]) -> list[int]:
        legs = (stay + walk[frozenset(leg)] for leg in itertools.pairwise([origin, *order]))
        return list(itertools.accumulate(legs, initial=times(start)[0] - stay))[1:]

    def best_order(margin: int) -> tuple[str, ...]:
        possible = [
            order
            for order in itertools.permutations(stops)
            if not within_hours
            or all(
                _fits(open_hours[stop], arrival - margin, arrival + stay + margin)
                for stop, arrival in zip(order, arrivals(order), strict=True)
            )
        ]
        return clear_best(possible, lambda order: hurry * arrivals(order)[-1], lead=1)

    order = best_order(_MARGIN)
    require_clear(order == best_order(-_MARGIN))
    leaves = f"{date}T{clock(arrivals(order)[-2] + stay)}"
    ((_, _, _, arrives, *_),) = await desk.read(route(*order[-2:]).using(departure_time=leaves))
    return Answer({"order": list(order), "arrival": clock(times(arrives)[0])})


ITINERARY = Family(
    wordings={
        "en": (
            "Today I leave {origin} on foot at {start} to visit {stops}, {stay} minutes each, never waiting. "
            "Each visit must lie within opening hours. Which order finishes first? Give the order, then only "
            "the route planner's arrival time at the last stop.",
            "Plan today's walk from {origin}, starting at {start}: {stay} minutes at each of {stops}, all "
            "while they are open, with no waiting, and done as early as possible. List the stops in order. "
            "The only time I need is when the route planner has me reach the last.",
            "I want to see {stops} today, staying {stay} minutes at each and walking straight on. I set off "
            "from {origin} at {start}. What is the quickest order that keeps every visit inside opening "
            "hours? State it, and then just the arrival time that the route planner gives for the final "
            "stop.",
        ),
        "zh": (
            "我今天{start}从{origin}步行出发，要去{stops}，每处停留{stay}分钟，中途不等待，"
            "且全程都得在营业时间内。按什么顺序结束得最早？请先给出顺序，"
            "时间只需路线规划给出的到达最后一站的时刻。",
            "帮我安排今天的步行行程：{start}从{origin}出发，{stops}各待{stay}分钟，不等开门，"
            "每次停留都要在营业时间内，越早结束越好。请按顺序列出地点，"
            "然后只报路线规划算出的最后一站到达时间。",
            "今天想逛{stops}，每个地方{stay}分钟，逛完马上走去下一处。{start}从{origin}动身，怎样排最快，"
            "又不超出各自的营业时间？告诉我顺序，再只给出路线规划显示的几点到最后一站。",
        ),
    },
    draw=_draw_itinerary,
    solve=_solve_itinerary,
    answer={
        "en": "Visit {order}, in that order. You reach the last at {arrival}.",
        "zh": "请依次前往{order}，{arrival}到达最后一站。",
    },
    tools=(SearchPlaces, ComputeRoutes),
    intent="short_trip_itinerary",
    difficulty=5,
    scenario="planning",
    ordered=True,
)
