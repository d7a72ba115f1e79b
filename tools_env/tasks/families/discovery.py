"""Finding places: those open nearby, one to meet at, and one on the way."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from tools_env.tasks import words
from tools_env.tasks.desk import CallLog, Lookup, clear_best, metres, require, require_clear
from tools_env.tasks.family import Answer, Draft, Family, Given, Scene, metres_apart
from tools_env.tools import SearchAlongRoute, SearchCentralPlaces, SearchPlaces
from tools_env.world import World
from tools_env.world.places import Place, hours
from tools_env.world.streets.paths import beside

_WITH_HOURS = ("bar", "cafe", "clothes shop", "hairdresser", "pub", "restaurant", *words.CUISINES)
_COMMON = ("bar", "cafe", "hotel", "pub", "restaurant")
_LISTED = 10  # How many places a search gives by default. No task needs more.
_EDGE = 10  # Metres, the precision of a result. Nothing may lie this near a boundary.
_STEP = 100  # Metres, the precision of a distance along a route.
_BUFFERS = range(30, 150, 10)


@functools.cache
def _doubtful(world: World, query: str) -> set[Place]:
    """The places that only some spellings of a query find: "sushi" finds more than "sushi restaurant"."""
    found = [set(world.places.matching(each)) for each in words.spellings(query, "zh")]
    return set.union(*found) - set.intersection(*found)


def _draw_open_nearby(scene: Scene) -> Draft | None:
    center, query = scene.place(), scene.random.choice(_WITH_HOURS)
    hits = scene.world.places.search(query, center.point)[:_LISTED]
    open_now = [hit for hit in hits if hours.is_open(hit.place, scene.time)]
    if len(open_now) < 2:
        return None
    unfit = [hit.metres for hit in open_now if not scene.owns(hit.place)]
    unfit += [metres_apart(center, place) for place in _doubtful(scene.world, query)]
    radii = [
        radius
        for radius in range(100, int(min([open_now[-1].metres, *unfit])) - _EDGE, 25)
        if radius > open_now[0].metres and all(abs(hit.metres - radius) > _EDGE for hit in hits)
    ]
    if not radii:
        return None
    is_user = scene.random.random() < 0.5
    return Draft(
        {"query": query, "center": None if is_user else center.name, "radius": scene.random.choice(radii)},
        {
            "opening hours": {"only_open": False},
            "radius": {"radius": 5000},
            "kind": {"query": "restaurant" if query != "restaurant" else "cafe"},
            "position": {"center": scene.place().name},
        },
        center.point if is_user else None,
    )


async def _solve_open_nearby(
    desk: CallLog, query: str, center: str | None, radius: int, only_open: bool = True
) -> Answer:
    found = await desk.read(
        Lookup(SearchPlaces, query=query, center=center).using(radius=radius, sort_by="distance")
    )
    names = [name for name, _, _, _, state, *_ in found if state.startswith("open now") or not only_open]
    require(names, "nothing is open")
    return Answer({"names": names})


OPEN_NEARBY = Family(
    wordings={
        "en": (
            "Name every {query} within {radius} m of {center} that is known to be open now, and no others.",
            "I want any {query} within {radius} m of {center} whose hours show it open right now. "
            "List all that qualify, and only those.",
            "What is open now within {radius} m of {center}? Give only the name of each {query}, "
            "leaving out those with unknown hours.",
            "List each {query} no more than {radius} m from {center} that is definitely open at the moment. "
            "Just their names, please.",
        ),
        "zh": (
            "离{center}{radius}米以内，有哪些{query}现在确定在营业？只列出符合条件的名字。",
            "帮我找距离{center}不超过{radius}米、此刻正在营业的{query}。营业时间不明的不算，只要店名。",
            "请列出{center}周围{radius}米内所有确认正在营业的{query}，别的不用提。",
            "现在还开着的{query}有哪些？要在{center}附近{radius}米以内，营业时间未知的不要，只报名字。",
        ),
    },
    draw=_draw_open_nearby,
    solve=_solve_open_nearby,
    answer={"en": "Open now: {names}.", "zh": "现在营业的有{names}。"},
    tools=(SearchPlaces,),
    intent="constrained_poi_search",
    difficulty=3,
    scenario="retrieval",
    exclusive=True,
)

_FAIRNESS: dict[str, Callable[[Iterable[float]], float]] = {"min_max_distance": max, "total_distance": sum}


def _draw_meeting_place(scene: Scene) -> Draft:
    origins = [place.name for place in scene.sample(scene.places, 3)]
    query, (goal, other_goal) = scene.random.choice(_COMMON), scene.random.sample(list(_FAIRNESS), 2)
    return Draft(
        {"query": query, "origins": origins, "sort_by": goal},
        {"goal": {"sort_by": other_goal}, "everyone": {"origins": scene.random.sample(origins, 2)}},
    )


async def _solve_meeting_place(desk: CallLog, query: str, origins: list[str], sort_by: str) -> Answer:
    lookup = Lookup(SearchCentralPlaces, query=query, origins=origins, sort_by=sort_by)
    found = await desk.read(lookup.using(limit=3))
    best = clear_best(found, lambda row: _FAIRNESS[sort_by](map(metres, row[2].split(", "))), _EDGE)
    require_clear(best == found[0])  # The tool sorts by distances that are not yet rounded.
    name, _, distances, *_ = best
    return Answer({"name": name}, {"distances": distances.split(", ")})


MEETING_PLACE = Family(
    wordings={
        "en": (
            "Three of us are at {origins}. Which {query} minimises {sort_by}? "
            "Give its name and each person's distance.",
            "Pick one {query} for us to meet at, so that {sort_by} is as small as possible. "
            "We start from {origins}. How far is it from each?",
            "We are coming from {origins} and want to keep {sort_by} to a minimum. "
            "Name the best {query} and the three distances.",
        ),
        "zh": (
            "我们三个人分别在{origins}，想找一家{query}见面，让{sort_by}最小。请给出名字和每个人的距离。",
            "三人从{origins}出发聚会，哪家{query}能使{sort_by}最短？各自离它多远？",
            "帮我们选一家{query}碰头，要求{sort_by}尽量小。出发点是{origins}。告诉我店名和三个距离。",
        ),
    },
    draw=_draw_meeting_place,
    solve=_solve_meeting_place,
    answer={
        "en": "Meet at {name}. Your distances are {distances}.",
        "zh": "建议在{name}见面，你们的距离分别是{distances}。",
    },
    tools=(SearchCentralPlaces,),
    intent="spatial_optimized_poi_search",
    difficulty=3,
    scenario="retrieval",
)


@functools.cache
def _stops(world: World) -> tuple[list[tuple[str, Place]], np.ndarray]:
    """Each place that a walk might stop at, with the query that finds it, and their points."""
    stops = [(query, place) for query in _COMMON for place in world.places.matching(query)]
    return stops, np.array([place.point for _, place in stops])


def _draw_stop_on_route(scene: Scene) -> Draft | None:
    """The first place within the buffer is well ahead of the second, and one beyond the buffer is earlier."""
    origin, destination = scene.sample(scene.places, 2)
    stops, points = _stops(scene.world)
    require(stops, "there is nowhere to stop")
    path = scene.world.streets.roads("walking").trace(origin.point, destination.point)
    near = (values.tolist() for values in beside(path, points, _BUFFERS.stop))
    passed = [
        (along, off, *stops[i]) for i, along, off in sorted(zip(*near, strict=True), key=lambda n: n[1])
    ]
    choices = list(itertools.product(_COMMON, _BUFFERS))
    for query, buffer in scene.random.sample(choices, len(choices)):
        found = [(along, off, place) for along, off, kind, place in passed if kind == query]
        inside = [(along, off, place) for along, off, place in found if off <= buffer + _EDGE]
        if 2 <= len(inside) < _LISTED and inside[0] != found[0]:
            (along, off, place), (next_along, _, _) = inside[:2]
            if scene.owns(place) and off <= buffer and _STEP <= along <= next_along - _STEP:
                ends = {"origin": origin.name, "destination": destination.name}
                reverse = {"origin": destination.name, "destination": origin.name}
                breaks: dict[str, Given] = {
                    "buffer": {"buffer": math.ceil(found[0][1])},
                    "direction": reverse,
                }
                return Draft({"query": query, **ends, "buffer": buffer}, breaks)
    return None


async def _solve_stop_on_route(desk: CallLog, query: str, buffer: int, **ends: str) -> Answer:
    lookup = Lookup(SearchAlongRoute, query=query, **ends, transport_mode="walking")
    name, _, along, *_ = (await desk.read(lookup.using(buffer_radius=buffer)))[0]
    return Answer({"name": name}, {"along": along.removesuffix(" along")})


STOP_ON_ROUTE = Family(
    wordings={
        "en": (
            "I am walking from {origin} to {destination}. Which is the first {query} within {buffer} m of "
            "the route, and how far along is it?",
            "On foot from {origin} to {destination}, I want to stop at the first {query} that is at most "
            "{buffer} m off my way. Name it, and say how far into the walk it comes.",
            "Find the earliest {query} along the walk from {origin} to {destination}, no more than "
            "{buffer} m from the path. Give its name and its distance along the route.",
        ),
        "zh": (
            "我从{origin}步行去{destination}，路线两侧{buffer}米以内的第一家{query}是哪家？"
            "在沿途多远的地方？",
            "从{origin}走到{destination}，想在最先经过的{query}停一下，偏离路线不超过{buffer}米。它叫什么，"
            "走多远能到那一段？",
            "查一下{origin}到{destination}的步行沿途，离路线{buffer}米内最早出现的{query}，"
            "给出名字和沿路线的距离。",
        ),
    },
    draw=_draw_stop_on_route,
    solve=_solve_stop_on_route,
    answer={"en": "The first is {name}, {along} along the way.", "zh": "第一家是{name}，在沿途{along}处。"},
    tools=(SearchAlongRoute,),
    intent="spatial_optimized_poi_search",
    difficulty=2,
    scenario="retrieval",
)
