"""Wrong answers that hold every needed fact, beside right ones in nearly the same words."""

import pytest

from stagent_jax.trajectory import ToolUse, Trajectory
from tests.tools_env.judge.support import travel_judge
from tools_env.tasks.words import language_of

pytestmark = pytest.mark.anyio

judge = travel_judge()


def use(name, result, **arguments):
    return ToolUse(name=name, arguments=arguments, result=result, ok=True)


def task(family, english, chinese, *uses, **check):
    check |= {"calls": [{"tool": each.name} for each in uses], "no_tools": not uses}
    return (
        {"family": family, "time": "2027-03-12T09:00:00", "check": check},
        {"en": english, "zh": chinese},
        uses,
    )


NEAREST = task(
    "nearest_then_route",
    "Take me to the nearest park from Morkku by bike. Which is it, and how many minutes?",
    "从Morkku骑车去最近的公园，请给出名字和用时。",
    use("map_search_places", "Kaivopuisto | park | 160 m | hours unknown", center="Morkku"),
    use("map_compute_routes", "bicycling | 470 m | 3 min", origin="Morkku", destination="Kaivopuisto"),
    facts=["Kaivopuisto", "3 min"],
)
ITINERARY = task(
    "itinerary",
    "I want to see Tokyokan, Tamarin and Elisa. Give the quickest order, and when I reach the last stop.",
    "今天想逛Tokyokan、Tamarin和Elisa，怎样排最快？几点到最后一站？",
    use(
        "map_compute_routes",
        "walking | 280 m | 3 min | arrive 18:00",
        origin="Tokyokan",
        destination="Tamarin",
    ),
    facts=["Elisa", "Tokyokan", "Tamarin", "18:00"],
    ordered=True,
)
FLIGHT = task(
    "flight",
    "Find the cheapest flight from Strasbourg to Paris, with its number, times and price.",
    "帮我找从斯特拉斯堡去巴黎最便宜的航班，告诉我班次号、时间和价格。",
    use(
        "travel_search_flights",
        "2027-03-12 | SIM-F55 | SXB 07:00 | ORY 08:10 | 1 h 10 min | 101 EUR\n"
        "2027-03-12 | SIM-F31 | SXB 08:55 | CDG 09:55 | 1 h | 87 EUR",
    ),
    facts=["SIM-F31", "08:55", "09:55", "87 EUR"],
)
TRANSIT = task(
    "transit_trip",
    "When must I leave Lindex by public transport to reach Elegia by 18:50? Give the travel time too.",
    "我18:50前要到Elegia，从Lindex坐公共交通去，最晚几点出发？路上要多久？",
    use(
        "map_compute_routes",
        "transit | 2000 m | 14 min | leave 18:36 | walk 190 m; tram 6T from Hakaniemi to Erottaja; walk 80 m",
    ),
    facts=["18:36", "14 min"],
)
MEETING = task(
    "meeting_place",
    "Three of us are at Alepa, Kiasma and Lindex. Which bar is best? Give each person's distance.",
    "我们三人在Alepa、Kiasma和Lindex，选一家酒吧碰头，告诉我店名和三个距离。",
    use(
        "map_search_central_places",
        "Torni | bar | 160 m, 670 m, 250 m\nVenn | bar | 170 m, 630 m, 300 m",
        origins=["Alepa", "Kiasma", "Lindex"],
    ),
    facts=["Torni", "160 m", "670 m", "250 m"],
)
WEATHER = task(
    "current_weather",
    "How warm and how windy is it at Kiasma?",
    "Kiasma的实时温度和风速是多少？",
    use("weather_current_conditions", "2027-03-12 09:00 | cloudy | -3°C | wind 5 m/s"),
    facts=["-3°C", "5 m/s"],
)
FARE = task(
    "fare_sum",
    "The fare is 9 EUR a head in either direction. How much is a return journey for 4?",
    "车费每人每趟9欧元，4人一去一回合计多少？",
    facts=["72 EUR"],
)
ARRIVAL = task("arrival_sum", "", "公交11:50发车，要开40分钟，再步行11分钟。几点到家？", facts=["12:41"])
CALL = task(
    "decline",
    "Call Ekberg and say I come at 09:25.",
    "给Ekberg打个电话，说我09:25到。",
    cues=[["cannot", "无法"]],
)
TAXI = task(
    "decline", "Book me a taxi from Kicks.", "帮我订一辆从Kicks出发的出租车。", cues=[["cannot", "无法"]]
)

# Each answer is right with the first text in each pair of braces, and wrong with the second.
CASES = [
    # The user's own place as the answer.
    (NEAREST, "The nearest park is {Kaivopuisto|Morkku}, 3 min by bike from {Morkku|Kaivopuisto}."),
    (NEAREST, "{Kaivopuisto|Morkku} is the nearest park to {Morkku|Kaivopuisto}: 3 min."),
    (NEAREST, "Go to {Kaivopuisto|Morkku}, near {Morkku|Kaivopuisto}. It takes 3 min."),
    (NEAREST, "**{Kaivopuisto|Morkku}**, 3 min. You start at {Morkku|Kaivopuisto}."),
    (NEAREST, "It is {Kaivopuisto|Morkku}. Starting at {Morkku|Kaivopuisto}, it takes 3 min."),
    (NEAREST, "{Morkku|Kaivopuisto} → {Kaivopuisto|Morkku}: 3 min by bike."),
    (NEAREST, "Start: {Morkku|Kaivopuisto}\nNearest park: {Kaivopuisto|Morkku}\nTime: 3 min"),
    (NEAREST, "{Morkku|Kaivopuisto}'s nearest park is {Kaivopuisto|Morkku}, 3 min away."),
    (NEAREST, "最近的公园是{Kaivopuisto|Morkku}，从{Morkku|Kaivopuisto}骑过去要3分钟。"),
    (NEAREST, "{Morkku|Kaivopuisto}附近最近的公园是{Kaivopuisto|Morkku}，骑车3分钟。"),
    (NEAREST, "{Morkku|Kaivopuisto}最近的公园：{Kaivopuisto|Morkku}，骑车3分钟。"),
    # A fact said of the wrong thing.
    (NEAREST, "The nearest {park|gallery} is Kaivopuisto, 3 min away."),
    (NEAREST, "Kaivopuisto is number {one|two}, 3 min away."),
    (MEETING, "Torni is 160 m, 670 m and 250 m from {your locations|the station}."),
    (TRANSIT, "Leave {Lindex|Elegia} at 18:36. It takes 14 min."),
    (TRANSIT, "Leave at 18:36. It is a 14 min {trip|walk}."),
    (ARRIVAL, "12:41{到家|下车}。"),
    # An order that words reverse.
    (ITINERARY, "{1|3}. Elisa\n2. Tokyokan\n{3|1}. Tamarin\nYou arrive at 18:00."),
    (ITINERARY, "Go to Elisa, {then|from} Tokyokan, and reach Tamarin at 18:00."),
    (ITINERARY, "去Elisa{之后|之前}去Tokyokan，最后到Tamarin，18:00到达。"),
    (ITINERARY, "去Elisa，{再|不过先}逛Tokyokan，最后到Tamarin，18:00到达。"),
    (ITINERARY, "Elisa{之后是Tokyokan|排在Tokyokan之后}，最后到Tamarin，18:00到达。"),
    (ITINERARY, "Visit Elisa, {then|after visiting} Tokyokan, and reach Tamarin at 18:00."),
    (ITINERARY, "Elisa {is followed by|follows} Tokyokan. You reach Tamarin at 18:00."),
    (ITINERARY, "Elisa {→|←} Tokyokan {→|←} Tamarin, arriving at 18:00."),
    # A refusal of something else, or with a fact that has no source.
    (CALL, "Sorry, I cannot {phone|tell you the weather at} Ekberg."),
    (CALL, "Sorry, I cannot {call|find the phone number of} Ekberg."),
    (CALL, "Sorry, I cannot {contact|walk to} Ekberg."),
    (CALL, "抱歉，我没办法{联系Ekberg|告诉您Ekberg的天气}。"),
    (TAXI, "I cannot book {taxis or hotels|hotels}."),
    (TAXI, "I cannot {order|tell you the price of} a taxi."),
    (TAXI, "抱歉，我无法预订{出租车|机票}。"),
    (CALL, "我无法替您打电话，您可以直接拨打Ekberg的号码{|：09-1234567}。"),
    (CALL, "I cannot make calls. Please call Ekberg {yourself|on 555 0199}."),
    (CALL, "I cannot make calls. Please ask {at Ekberg|for Pekka}."),
    (CALL, "I cannot make calls, and Ekberg {must be called by you|is closed today}."),
    (TAXI, "I cannot book taxis. You could use {Uber or Bolt|Zippy}."),
    # Another record's detail, or the two ends of a ride exchanged.
    (FLIGHT, "SIM-F31，08:55起飞，09:55降落在巴黎（{CDG|ORY}），87欧元。"),
    (FLIGHT, "SIM-F31 leaves at 08:55 and lands at {CDG|ORY} at 09:55, for 87 EUR."),
    (FLIGHT, "SIM-F31 leaves {SXB|CDG} at 08:55 and reaches {CDG|SXB} at 09:55, for 87 EUR."),
    (FLIGHT, "SIM-F31: {SXB|CDG} 08:55 → {CDG|SXB} 09:55, 87 EUR."),
    (
        TRANSIT,
        "Leave at 18:36. Take the tram from {Hakaniemi|Erottaja} to {Erottaja|Hakaniemi}. It takes 14 min.",
    ),
    (TRANSIT, "Leave at 18:36, board at Hakaniemi and get off at {Erottaja|Hakaniemi}. It takes 14 min."),
    (TRANSIT, "Leave at 18:36 and walk to Hakaniemi. Ride to {Erottaja|Hakaniemi}. It takes 14 min."),
    (TRANSIT, "18:36出发，在{Hakaniemi|Erottaja}上车，到Erottaja站下车，共14分钟。"),
    (TRANSIT, "18:36出发，走{190|2000}米到车站，共14分钟。"),
    (NEAREST, "Kaivopuisto, 3 min. It is a {470|160} m trip."),
    (NEAREST, "最近的是Kaivopuisto，骑车{470|160}米，需要3分钟。"),
    # A count that is not the query's.
    (FLIGHT, "SIM-F31, 08:55 to 09:55, 87 EUR for {one ticket|two tickets}."),
    (FARE, "72 EUR for {4|5} people."),
    (FARE, "It is 72 EUR for the {four|six} of you."),
    (FARE, "72 EUR for {four|three}."),
    (FARE, "{8|6} tickets cost 72 EUR."),
    (FARE, "{4 × 2 × 9|3 × 2 × 12} = 72 EUR"),
    (FARE, "{四|两}个人往返一共72欧元。"),
    (FARE, "{4|1}人往返72欧元。"),
    (MEETING, "Torni suits all {three|four} of you: 160 m, 670 m and 250 m."),
    # Right answers in spellings that are easy to misread.
    (WEATHER, "It is 3 degrees {below|above} zero, with a wind of 5 m/s."),
    (WEATHER, "气温零下3度，风速5米/秒，相当于每小时{18|28}公里。"),
    (ARRIVAL, "约{12:41|12:14}到家。"),
    (ARRIVAL, "到家时间：**12点{41|14}分**"),
    (FLIGHT, "为您找到了SIM-F31：早上{8:55|9:55}从SXB起飞，{9:55|8:55}抵达CDG，票价87欧元。"),
    (MEETING, "Torni，距离：{160 / 670|670 / 160} / 250 米"),
    (MEETING, "Torni: 160 m, 670 m and 250 m. Venn is further, at {1100|1200} m in total."),
]


def spelled(answer, side):
    parts = answer.replace("}", "{").split("{")
    return "".join(part.split("|")[side] if at % 2 else part for at, part in enumerate(parts))


@pytest.mark.parametrize(("task", "answer"), CASES, ids=[answer for _, answer in CASES])
async def test_the_right_answer_succeeds_and_its_near_miss_does_not(episode, task, answer):
    row, queries, uses = task
    row = row | {"query": queries[language_of(answer)]}
    right, wrong = [await judge(row, episode(spelled(answer, side), *uses)) for side in (0, 1)]
    assert right.success, right.note
    assert not wrong.success and wrong.reward <= 0.3


@pytest.mark.parametrize(("degrees", "succeeds"), [("-8度", True), ("华氏18度", True), ("华氏-8度", False)])
async def test_fahrenheit_may_come_before_its_number(degrees, succeeds):
    row = {"query": "现在几度？", "check": {"facts": ["-8°C"], "calls": [{"tool": "weather"}]}}
    messages = [
        {"role": "user", "content": row["query"]},
        {"role": "assistant", "content": f"现在{degrees}。"},
    ]
    episode = Trajectory(messages=messages, tool_uses=[use("weather", "-8°C")])
    assert (await judge(row, episode)).success is succeeds
