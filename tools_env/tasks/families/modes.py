"""Getting across town: by public transport against the clock, or by the faster of two modes."""

from typing import Any

from tools_env.tasks.desk import CallLog, Lookup, clear_best, clock, minutes, times
from tools_env.tasks.families.basics import MODES
from tools_env.tasks.family import Answer, Draft, Family, Scene, metres_apart
from tools_env.tools import ComputeRoutes

_MIN_LEAD = 2  # minutes
_WORTH_A_RIDE = 1000  # metres


def _draw_transit_trip(scene: Scene) -> Draft | None:
    origin, destination = scene.sample(scene.places, 2)
    if metres_apart(origin, destination) < _WORTH_A_RIDE:
        return None
    deadline = clock(scene.time.hour * 60 + scene.random.randrange(45, 120, 5))
    trip = {"origin": origin.name, "destination": destination.name, "modes": ["transit"]}
    return Draft(
        trip | {"date": str(scene.time.date()), "deadline": deadline}, {"mode": {"modes": ["walking"]}}
    )


async def _solve_transit_trip(desk: CallLog, date: str, deadline: str, **trip: Any) -> Answer:
    lookup = Lookup(ComputeRoutes, **trip).using(arrival_time=f"{date}T{deadline}")
    _, _, duration, leave, *_ = (await desk.read(lookup))[0]
    return Answer({"leave": clock(times(leave)[0])}, {"duration": duration})


TRANSIT_TRIP = Family(
    wordings={
        "en": (
            "I must be at {destination} by {deadline} today. Going {modes} from {origin}, "
            "when do I have to leave, and how long is the trip?",
            "What is the latest time to set off from {origin} {modes} to reach {destination} by {deadline}? "
            "Give the travel time too.",
            "My appointment at {destination} is at {deadline} today, and I will come from {origin} {modes}. "
            "Tell me when to leave and how long it takes.",
        ),
        "zh": (
            "我今天{deadline}前要到{destination}，从{origin}{modes}去，最晚几点出发？路上要多久？",
            "从{origin}{modes}去{destination}，想在今天{deadline}到，请告诉我出发时间和用时。",
            "今天{deadline}在{destination}有约，我从{origin}{modes}过去，该几点动身，全程多长时间？",
        ),
    },
    draw=_draw_transit_trip,
    solve=_solve_transit_trip,
    answer={
        "en": "Leave at {leave}. The trip takes {duration}.",
        "zh": "请在{leave}出发，路上需要{duration}。",
    },
    tools=(ComputeRoutes,),
    intent="public_transit_schedules_and_routes",
    difficulty=2,
    scenario="planning",
)


def _draw_faster_mode(scene: Scene) -> Draft:
    origin, destination = (place.name for place in scene.sample(scene.places, 2))
    one, other = scene.random.sample(MODES, 2)
    only = scene.random.choice([one, other])
    return Draft(
        {"origin": origin, "destination": destination, "one": one, "other": other},
        {"comparison": {"one": only, "other": only}},
    )


async def _solve_faster_mode(desk: CallLog, origin: str, destination: str, one: str, other: str) -> Answer:
    lookup = Lookup(ComputeRoutes, origin=origin, destination=destination)
    routes = await desk.read(lookup.using(modes=list(dict.fromkeys([one, other]))))
    mode, _, duration, *_ = clear_best(routes, lambda route: minutes(route[2]), _MIN_LEAD)
    return Answer({"duration": duration}, terms={"mode": mode})


FASTER_MODE = Family(
    wordings={
        "en": (
            "From {origin} to {destination}, is it faster {one} or {other}? Give only the winner and its "
            "time.",
            "Should I go {one} or {other} from {origin} to {destination}? "
            "Tell me just the quicker way and how long it takes.",
            "I can get from {origin} to {destination} {one} or {other}. "
            "Name the faster way and its minutes, and leave out the slower.",
        ),
        "zh": (
            "从{origin}到{destination}，{one}和{other}哪个快？只说更快的方式和它的用时。",
            "我要从{origin}去{destination}，{one}还是{other}更省时间？只告诉我快的那种要多久。",
            "比较一下{origin}到{destination}的{one}与{other}，只给出较快的方式及所需时间。",
        ),
    },
    draw=_draw_faster_mode,
    solve=_solve_faster_mode,
    answer={"en": "It is faster {mode}, which takes {duration}.", "zh": "{mode}更快，需要{duration}。"},
    tools=(ComputeRoutes,),
    intent="transportation_mode_comparison",
    difficulty=2,
    scenario="planning",
    exclusive=True,
)
