"""A long drive in an electric car, with charging stops."""

import functools
import itertools

from tools_env.tasks.desk import CallLog, Lookup, metres, require, require_clear
from tools_env.tasks.family import Answer, Draft, Family, Scene
from tools_env.tasks.split import Split, split_of
from tools_env.tools import ComputeRoutes, SearchAlongRoute
from tools_env.world import World
from tools_env.world.geo import cartesian, metres_between

_SHORTEST = 500  # km
_MARGIN = 2  # Kilometres by which the car must reach a charger, or fall short of it.
_LIMIT = 50  # More chargers than any route passes.


@functools.cache
def _long_trips(world: World, split: Split) -> list[tuple[str, str]]:
    """Pairs of cities that are far apart, and whose names mean nothing else."""
    cities = [
        (city.name, cartesian(city.point))
        for city in world.intercity.cities
        if world.intercity.named(city.name)
        and city.name.isalpha()
        and (world.gazetteer.is_major_city(city.name) or not world.places.named(city.name))
    ]
    return [
        (origin, destination)
        for (origin, a), (destination, b) in itertools.permutations(cities, 2)
        if split_of(origin, destination) == split and metres_between(a, b) > 900 * _SHORTEST
    ]


def _draw(scene: Scene) -> Draft:
    origin, destination = scene.choose(_long_trips(scene.world, scene.split))
    full = scene.random.randrange(180, 330, 10)
    left = scene.random.randrange(80, min(full - 40, _SHORTEST - full), 10)  # So one stop never suffices.
    return Draft(
        {"origin": origin, "destination": destination, "left": left, "full": full},
        {"range": {"full": full + 60}, "present charge": {"left": full}, "few stops": {"everywhere": True}},
    )


async def _solve(desk: CallLog, left: int, full: int, everywhere: bool = False, **ends: str) -> Answer:
    ((_, distance, *_),), found = await desk.read_all(
        [Lookup(ComputeRoutes, **ends), Lookup(SearchAlongRoute, query="charger", **ends).using(limit=_LIMIT)]
    )
    length = metres(distance) / 1000
    require(length >= _SHORTEST, "the trip is too short")
    chargers = {name: metres(along) / 1000 for name, _, along, *_ in found if name != "unnamed"}
    stops: list[str] = []
    at, reach = 0.0, float(left)
    while True:
        require_clear(all(abs(km - reach) >= _MARGIN for km in [*chargers.values(), length]))
        if reach > length:
            return Answer({"stops": list(chargers) if everywhere else stops}, {"distance": distance})
        ahead = {km: name for name, km in chargers.items() if at < km < reach}
        require(ahead, "no charger is in reach")
        at = max(ahead)
        require_clear(list(chargers.values()).count(at) == 1)
        stops.append(ahead[at])
        reach = at + full


ELECTRIC_TRIP = Family(
    wordings={
        "en": (
            "I am driving an electric car from {origin} to {destination}. It has {left} km of range left, "
            "and {full} km after each charge. I always go on to the furthest charger on the route that I can "
            "reach, and stop only if I must. Name just my charging stops in order, and the trip's total "
            "distance.",
            "Plan the charging from {origin} to {destination}: {left} km in the battery now, {full} km when "
            "full. Charge as seldom as possible, each time fully and at the last charger on the route within "
            "range. Give only the stops, in order, and the length of the whole drive.",
            "My EV goes {full} km on a full charge but has only {left} km left. From {origin} to "
            "{destination}, where do I charge if I put off each full charge until the last charger that I "
            "can reach, and make no needless stop? List those chargers alone, in order, and the total "
            "distance.",
        ),
        "zh": (
            "我开电动车从{origin}去{destination}，现在续航还剩{left}公里，每次充满能跑{full}公里。"
            "每次都开到沿途够得着的最远充电站，能不充就不充。请只按顺序列出要停的充电站，以及全程距离。",
            "帮我规划{origin}到{destination}的充电：当前电量可跑{left}公里，满电{full}公里。"
            "充电次数越少越好，每次都在续航内沿途最后一个充电站充满。只要依次给出这些站和总里程。",
            "我的电车满电续航{full}公里，眼下只剩{left}公里。从{origin}开到{destination}，"
            "如果总是撑到能到达的最后一个充电站才充满，不多停，该在哪些站充电？只按顺序报站名和全程多远。",
        ),
    },
    draw=_draw,
    solve=_solve,
    answer={
        "en": "Charge at {stops}. The drive is {distance}.",
        "zh": "请依次在{stops}充电，全程{distance}。",
    },
    tools=(ComputeRoutes, SearchAlongRoute),
    intent="long_trip_itinerary",
    difficulty=5,
    scenario="planning",
    ordered=True,
    exclusive=True,
)
