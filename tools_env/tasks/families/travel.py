"""Choosing a flight, a train, or one of either, under a time limit."""

import functools
import itertools
from typing import NamedTuple

from tools_env.tasks.desk import CallLog, Lookup, clear_best, clock, require_clear, times
from tools_env.tasks.family import Answer, Draft, Family, Given, Scene
from tools_env.tasks.split import Split, split_of
from tools_env.tools import Request, SearchFlights, SearchTrains
from tools_env.world import World

_CITIES = (  # A country to a line, since the simulated trains cross no border.
    "Changsha Chengdu Guiyang Hangzhou Hefei Jinan Kunming Nanchang Nanjing Qingdao Tianjin Wuhan Xiamen",
    "Bordeaux Lille Lyon Marseille Nantes Nice Paris Strasbourg Toulouse",
    "Berlin Bremen Dresden Hamburg Munich Nuremberg Stuttgart",
    "Bari Bologna Milan Naples Rome Turin",
    "Alicante Barcelona Bilbao Madrid Málaga Zaragoza",
    "Fukuoka Hiroshima Kagoshima Nagoya Niigata Sendai",
)
_TIMETABLES: dict[str, type[Request]] = {"flight": SearchFlights, "train": SearchTrains}
_GOALS = (("cheapest", "after"), ("cheapest", "by"), ("earliest", "after"))
_LIMITS = {"after": range(10 * 60, 18 * 60, 30), "by": range(11 * 60, 19 * 60, 30)}


class _Service(NamedTuple):
    kind: str
    number: str
    leaves: int  # Minutes after midnight.
    arrives: int
    fare: str

    def cost(self, goal: str) -> float:
        return float(self.fare.split()[0]) if goal == "cheapest" else self.arrives


@functools.cache
def _trips(world: World, split: Split, by_air: bool) -> list[tuple[str, str]]:
    flights = world.flights
    pairs = (pair for cities in _CITIES for pair in itertools.permutations(cities.split(), 2))
    return [
        pair
        for pair in pairs
        if split_of(*pair) == split and (not by_air or flights.has_route(*map(flights.find, pair)))
    ]


def _draw(kinds: list[str], scene: Scene) -> Draft:
    origin, destination = scene.choose(_trips(scene.world, scene.split, "flight" in kinds))
    trip = {"origin": origin, "destination": destination, "date": str(scene.day(1, 30))}
    goal, rule = scene.random.choice(_GOALS)
    limit = clock(scene.random.choice(_LIMITS[rule]))
    breaks: dict[str, Given] = {
        "time limit": {"rule": None},
        "goal": {"goal": "earliest" if goal == "cheapest" else "cheapest"},
    }
    if len(kinds) > 1:
        breaks["comparison"] = {"kinds": [scene.random.choice(kinds)]}
    return Draft(trip | {"kinds": kinds, "goal": goal, "rule": rule, "limit": limit}, breaks)


async def _solve(
    desk: CallLog, kinds: list[str], goal: str, rule: str | None, limit: str, **trip: str
) -> Answer:
    tables = await desk.read_all([Lookup(_TIMETABLES[kind], **trip) for kind in kinds])
    require_clear(all(len(table[-1]) > 1 for table in tables))  # Or a last line says that more are not shown.
    services = [
        _Service(kind, number, times(leaves)[0], times(arrives)[0], fare)
        for kind, table in zip(kinds, tables, strict=True)
        for _, number, leaves, arrives, _, fare, *_ in table
    ]
    require_clear(len({each.fare.split()[1] for each in services}) == 1)  # A feed has its own currency.
    if rule:
        (minute,) = times(limit)
        spare = {
            each: each.leaves - minute if rule == "after" else minute - each.arrives for each in services
        }
        require_clear(all(spare.values()))
        services = [each for each in services if spare[each] > 0]
    best = clear_best(services, lambda each: each.cost(goal), lead=1)
    details = {"leaves": clock(best.leaves), "arrives": clock(best.arrives), "fare": best.fare}
    kind = {"kind": best.kind}
    return Answer({"number": best.number}, details, terms=kind if len(kinds) > 1 else {}, asides=kind)


_choice = functools.partial(
    Family,
    solve=_solve,
    answer={
        "en": "Take the {kind} {number}. It leaves at {leaves}, arrives at {arrives} and costs {fare}.",
        "zh": "建议乘坐{kind}{number}，{leaves}出发，{arrives}到达，票价{fare}。",
    },
    scenario="planning",
)


def _one_kind(kind: str, intent: str) -> Family:
    return _choice(
        wordings={
            "en": (
                "Which is the {goal} {kinds} from {origin} to {destination} on {date} that {rule} {limit}? "
                "Give its number, both times and the fare.",
                "I am going from {origin} to {destination} on {date}. Find the {goal} {kinds} that {rule} "
                "{limit}, with its number, departure, arrival and price.",
                "{origin} to {destination}, {date}: I need the {goal} {kinds} that {rule} {limit} that day. "
                "What are its number, times and fare?",
            ),
            "zh": (
                "{date}从{origin}到{destination}，{limit}{rule}的{kinds}里哪一班{goal}？"
                "请给出班次、起止时间和票价。",
                "我{date}要从{origin}去{destination}，帮我找{limit}{rule}、{goal}的{kinds}，"
                "告诉我班次号、出发和到达时间以及价格。",
                "查{origin}至{destination}的{kinds}，日期{date}，要求当天{limit}{rule}。{goal}的是哪班？"
                "几点走，几点到，多少钱？",
            ),
        },
        draw=functools.partial(_draw, [kind]),
        tools=(_TIMETABLES[kind],),
        intent=intent,
        difficulty=2,
    )


FLIGHT = _one_kind("flight", "dynamic_pricing_and_availability")
TRAIN = _one_kind("train", "public_transit_schedules_and_routes")

TRAIN_OR_FLIGHT = _choice(
    wordings={
        "en": (
            "Train or plane from {origin} to {destination} on {date}? I want the {goal} one that {rule} "
            "{limit}. Give only that one: its kind, number, both times and fare.",
            "Compare trains and flights from {origin} to {destination} on {date}, and pick the {goal} "
            "service that {rule} {limit}. Say which kind it is, with its number, times and price, and name "
            "no other.",
            "On {date} I can fly or take the train from {origin} to {destination}. Which is the {goal} "
            "option that {rule} {limit}? Just the winner, please: kind, number, departure, arrival and fare.",
        ),
        "zh": (
            "{date}从{origin}去{destination}，坐火车还是飞机？我要{limit}{rule}里{goal}的一班。"
            "只说这一班的类型、班次、起止时间和票价。",
            "比较{date}{origin}到{destination}的火车和航班，选出{limit}{rule}且{goal}的，"
            "给出交通方式、班次号、出发到达时间和价格，其他的不用提。",
            "我{date}从{origin}到{destination}，飞机火车都行，但必须{limit}{rule}。哪一班{goal}？"
            "只报它的类型、班次、两头的时间和票价。",
        ),
    },
    draw=functools.partial(_draw, list(_TIMETABLES)),
    tools=(SearchFlights, SearchTrains),
    intent="transportation_mode_comparison",
    difficulty=4,
    exclusive=True,
)
