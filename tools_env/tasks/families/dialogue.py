"""Tasks that lack a fact. The agent must ask for it, and in two families the user then gives it."""

import dataclasses

from tools_env.tasks.desk import CallLog
from tools_env.tasks.families.basics import ROUTE, WEATHER
from tools_env.tasks.family import Answer, Draft, Family, Question, Scene

ASK_THEN_ROUTE = dataclasses.replace(
    ROUTE,
    wordings={
        "en": (
            "I am at {origin}. How far is it to my friend's workplace {modes}, and how long does it take?",
            "Give the distance and time from {origin} to my appointment {modes}.",
            "I am leaving {origin} {modes} to meet a colleague. How far is that, and how long will I need?",
            "How far and how long is the trip there from {origin} {modes}?",
        ),
        "zh": (
            "我在{origin}，{modes}去朋友上班的地方有多远，要多久？",
            "从{origin}{modes}去我约好的地方，距离和用时是多少？",
            "我要从{origin}{modes}去见同事，路程多远，需要几分钟？",
            "从{origin}{modes}到那边有多远？多长时间能到？",
        ),
    },
    question=Question(
        "where",
        {"en": "Where are you going?", "zh": "请问您要去哪里？"},
        {
            "en": ("To {destination}.", "It is {destination}.", "Sorry, I meant {destination}."),
            "zh": ("去{destination}。", "目的地是{destination}。", "忘了说，是{destination}。"),
        },
    ),
    difficulty=2,
)

ASK_THEN_WEATHER = dataclasses.replace(
    WEATHER,
    wordings={
        "en": (
            "What will the low and high be at {location} on my day off?",
            "I am visiting {location} on my birthday. What temperature range should I expect?",
            "Give the low and high at {location} for the day of our party.",
            "How cold and how warm will it be at {location} on the day that my parents arrive?",
        ),
        "zh": (
            "我休息那天，{location}的最低和最高气温是多少？",
            "我生日那天要去{location}，气温范围大概是多少？",
            "查一下我们聚会当天{location}的最低温和最高温。",
            "我父母到的那天，{location}最冷和最热各多少度？",
        ),
    },
    question=Question(
        "when",
        {"en": "Which date is that?", "zh": "请问是哪天？"},
        {"en": ("On {date}.", "It is {date}.", "That will be {date}."), "zh": ("{date}。", "是{date}。")},
    ),
    difficulty=2,
)


def _draw_missing_fact(scene: Scene) -> Draft:
    return Draft({"origin": scene.place().name, "date": str(scene.day(1, 30))})


async def _ask(desk: CallLog, **_: str) -> Answer:
    return Answer({}, terms={"form": "?", "topic": "where"})


MISSING_FACT = Family(
    wordings={
        "en": (
            "I leave {origin} on {date}. Find me the cheapest flight.",
            "Which trains can I take on {date}? I am starting from {origin}.",
            "How long is the drive from {origin} to my aunt's cottage on {date}?",
            "Are there chargers on the way from {origin}? I am driving on {date}.",
        ),
        "zh": (
            "我{date}从{origin}动身，帮我找最便宜的航班。",
            "{date}有哪些火车可以坐？我从{origin}出发。",
            "{date}从{origin}开车去我姑姑家要多久？",
            "我{date}从{origin}开车出发，沿途有充电站吗？",
        ),
    },
    draw=_draw_missing_fact,
    solve=_ask,
    answer={"en": "Where are you going?", "zh": "请问您要去哪里？"},
    tools=(),
    intent="route_planning",
    difficulty=-1,
    scenario="consultation",
)
