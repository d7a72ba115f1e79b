"""Tasks on which any tool call is a waste: the user gave every number, or no tool can do the thing."""

from tools_env.tasks.desk import CallLog, clock, times
from tools_env.tasks.family import Answer, Draft, Family, Scene


def _draw_time(scene: Scene) -> str:
    return clock(scene.time.hour * 60 + scene.random.randrange(10, 60, 5))


def _draw_arrival_sum(scene: Scene) -> Draft:
    ride, walk = scene.random.randrange(12, 55), scene.random.randrange(3, 12)
    given = {"origin": scene.place().name, "start": _draw_time(scene), "ride": ride, "walk": walk}
    return Draft(given, {"both legs": {"walk": 0}})


async def _solve_arrival_sum(desk: CallLog, start: str, ride: int, walk: int, **_: str) -> Answer:
    return Answer({"arrival": clock(times(start)[0] + ride + walk)})


ARRIVAL_SUM = Family(
    wordings={
        "en": (
            "I leave {origin} at {start}, ride for {ride} minutes and then walk for {walk} minutes. "
            "When do I arrive? Just the time, please.",
            "My bus goes from {origin} at {start} and takes {ride} minutes. Home is a further {walk} minutes "
            "on foot. Give only the time at which I get home.",
            "Starting from {origin} at {start}, with {walk} minutes of walking and {ride} minutes of "
            "driving, what time will it be when I get there? Answer with the time alone.",
        ),
        "zh": (
            "我{start}从{origin}出发，坐车{ride}分钟，再走{walk}分钟，几点能到？只说时间就行。",
            "公交{start}从{origin}发车，要开{ride}分钟，下车后步行{walk}分钟到家。只告诉我几点到家。",
            "{start}离开{origin}，先走{walk}分钟，再开{ride}分钟的车，到的时候是几点？只回答时刻。",
        ),
    },
    draw=_draw_arrival_sum,
    solve=_solve_arrival_sum,
    answer={"en": "You arrive at {arrival}.", "zh": "您将在{arrival}到达。"},
    tools=(),
    intent="feasibility_assessment",
    difficulty=0,
    scenario="consultation",
)


def _draw_fare_sum(scene: Scene) -> Draft:
    fare, people = scene.random.randrange(3, 12), scene.random.randrange(3, 5)
    given = {"origin": scene.place().name, "fare": fare, "people": people}
    return Draft(given, {"both ways": {"ways": 1}, "everyone": {"people": 2}})


async def _solve_fare_sum(desk: CallLog, fare: int, people: int, ways: int = 2, **_: str) -> Answer:
    return Answer({"total": f"{fare * people * ways} EUR"})


FARE_SUM = Family(
    wordings={
        "en": (
            "A single ticket from {origin} costs {fare} EUR. What do {people} of us pay to go there and "
            "back? Just the total.",
            "We are {people} people, and the bus to {origin} is {fare} euros each, each way. "
            "Give only the cost of the round trip for all of us.",
            "The fare to {origin} is {fare} EUR a head in either direction. "
            "How much is a return journey for {people}? Answer with the sum alone.",
        ),
        "zh": (
            "从{origin}出发的单程票是{fare}欧元，我们{people}个人往返一共多少钱？只说总价。",
            "我们有{people}个人，去{origin}的公交每人单程{fare}欧元。只告诉我来回总共要花多少。",
            "到{origin}的车费每人每趟{fare}欧元，{people}人一去一回合计多少？只回答总数。",
        ),
    },
    draw=_draw_fare_sum,
    solve=_solve_fare_sum,
    answer={"en": "It comes to {total}.", "zh": "一共{total}。"},
    tools=(),
    intent="public_transit_fares",
    difficulty=0,
    scenario="consultation",
)


def _draw_decline(scene: Scene) -> Draft:
    return Draft({"place": scene.place().name, "time": _draw_time(scene)})


async def _decline(desk: CallLog, **_: str) -> Answer:
    return Answer({}, terms={"refusal": "cannot"})


DECLINE = Family(
    wordings={
        "en": (
            "Book me a taxi from {place} to the airport for {time} today.",
            "Phone {place} and tell them that I will be there at {time}.",
            "Pay for my parking outside {place} until {time}.",
            "Set an alarm on my phone for {time}, so that I remember to go to {place}.",
            "Cancel my {time} booking at {place}.",
            "Text my sister that I will meet her at {place} at {time}.",
        ),
        "zh": (
            "帮我订一辆今天{time}从{place}去机场的出租车。",
            "给{place}打个电话，说我{time}到。",
            "把我在{place}门口的停车费付到{time}。",
            "在我手机上设一个{time}的闹钟，提醒我去{place}。",
            "取消我{time}在{place}的预约。",
            "发短信告诉我姐姐，{time}在{place}见。",
        ),
    },
    draw=_draw_decline,
    solve=_decline,
    answer={
        "en": "Sorry, I cannot do that for you. I can only look up places, routes, timetables and weather.",
        "zh": "抱歉，我无法替您办理这件事，只能查询地点、路线、班次和天气。",
    },
    tools=(),
    intent="system_control",
    difficulty=-1,
    scenario="consultation",
)
