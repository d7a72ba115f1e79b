"""Looking things up: a ranking, the weather now, and a fact on the web."""

import collections
import functools
import re

from tools_env.tasks.desk import CallLog, Lookup, NoAnswerError, require
from tools_env.tasks.families.basics import MODES, solve_route
from tools_env.tasks.family import Answer, Draft, Family, Scene
from tools_env.tasks.split import Split, split_of
from tools_env.tools import ComputeRoutes, CurrentConditions, SearchRankingList, WebSearch
from tools_env.world.gazetteer import load_gazetteer

_RANKED = ("hotel", "museum", "park", "restaurant", "sights", "theatre")
_RANKS = range(1, 6)
_LARGE = 500_000  # People in a city, or near an airport, that a task may ask about.
_PLAIN_NAME = re.compile(r"[A-Z][a-z]+( [A-Z][a-z]+)*")
_AIRPORT_FACTS = re.compile(r"IATA code is (\w+)\. Its elevation is (\d+ m)\.")


def _draw_ranked_place(scene: Scene) -> Draft:
    rank, other_rank = scene.random.sample(_RANKS, 2)
    query, other_query = scene.random.sample(_RANKED, 2)
    trip = {"origin": scene.place().name, "modes": [scene.random.choice(MODES)]}
    region = scene.world.gazetteer.nearest_city(scene.world.center).name
    return Draft(
        {"query": query, "region": region, "rank": rank} | trip,
        {"rank": {"rank": other_rank}, "kind": {"query": other_query}},
    )


async def _solve_ranked_place(
    desk: CallLog, query: str, region: str, rank: int, origin: str, modes: list[str]
) -> Answer:
    lookup = Lookup(SearchRankingList, query=query, region=region).using(max_lists=1, max_items=rank)
    _title, *places = await desk.read(lookup)
    require(len(places) == rank, "the list is too short")
    name = places[-1][0].removeprefix(f"{rank}. ")
    require(name != origin, "the user is there already")
    route = await solve_route(desk, origin, name, modes)
    return Answer({"name": name}, {"duration": route.picks["duration"]})


RANKED_PLACE = Family(
    wordings={
        "en": (
            "Which place is number {rank} in the main {query} ranking for {region}, and how long does it "
            "take {modes} from {origin}? Name only that one.",
            "Look up {region}'s overall {query} ranking. Give just the entry in place {rank}, and the time "
            "to get there from {origin} {modes}.",
            "I am at {origin} and want to go {modes} to number {rank} on the general {query} top list of "
            "{region}. Tell me only its name and the minutes.",
        ),
        "zh": (
            "{region}{query}总榜的第{rank}名是哪里？从{origin}{modes}过去要多久？只说这一个。",
            "查一下{region}的{query}总排行榜，只告诉我排第{rank}的名字，以及从{origin}{modes}去的用时。",
            "我在{origin}，想{modes}去{region}{query}综合榜单上的第{rank}名。只要它的名字和路上的分钟数。",
        ),
    },
    draw=_draw_ranked_place,
    solve=_solve_ranked_place,
    answer={"en": "It is {name}, and the trip takes {duration}.", "zh": "是{name}，路上需要{duration}。"},
    tools=(SearchRankingList, ComputeRoutes),
    intent="reputation_and_reviews",
    difficulty=2,
    scenario="retrieval",
    exclusive=True,
)


@functools.cache
def _cities(split: Split) -> list[str]:
    cities = load_gazetteer().cities
    namesakes = collections.Counter(city.name for city in cities)
    names = (city.name for city in cities if city.population >= _LARGE and namesakes[city.name] == 1)
    return [name for name in names if _PLAIN_NAME.fullmatch(name) and split_of(name) == split]


def _draw_current_weather(scene: Scene) -> Draft:
    if scene.random.random() < 0.5:
        return Draft({"location": scene.place().name})
    return Draft({"location": scene.random.choice(_cities(scene.split))})


async def _solve_current_weather(desk: CallLog, location: str) -> Answer:
    ((_, sky, temperature, wind, *_),) = await desk.read(Lookup(CurrentConditions, location=location))
    return Answer({"temperature": temperature, "wind": wind.removeprefix("wind ")}, asides={"sky": sky})


CURRENT_WEATHER = Family(
    wordings={
        "en": (
            "What are the temperature and the wind speed at {location} right now?",
            "How warm and how windy is it at {location} at the moment?",
            "Give me the current temperature and wind for {location}.",
            "I am about to step outside at {location}. How many degrees is it, and how strong is the wind?",
        ),
        "zh": (
            "{location}现在多少度？风速多大？",
            "查一下{location}此刻的气温和风速。",
            "{location}的实时温度和风速是多少？",
            "我在{location}，马上要出门。外面现在几度，风速多少？",
        ),
    },
    draw=_draw_current_weather,
    solve=_solve_current_weather,
    answer={
        "en": "It is {temperature} now ({sky}), with a wind of {wind}.",
        "zh": "现在天气{sky}，气温{temperature}，风速{wind}。",
    },
    tools=(CurrentConditions,),
    intent="realtime_weather",
    difficulty=1,
    scenario="consultation",
)


@functools.cache
def _airports(split: Split) -> list[str]:
    gazetteer = load_gazetteer()
    airports = gazetteer.airports.by_code.values()
    namesakes = collections.Counter(airport.name for airport in airports)
    return [
        airport.name
        for airport in airports
        if gazetteer.catchments.people.get(airport.code, 0) >= _LARGE
        and namesakes[airport.name] == 1
        and _PLAIN_NAME.fullmatch(airport.name)
        and split_of(airport.city) == split
    ]


def _draw_web_fact(scene: Scene) -> Draft:
    return Draft({"airport": scene.random.choice(_airports(scene.split))})


async def _solve_web_fact(desk: CallLog, airport: str) -> Answer:
    title, text, *_ = (await desk.read(Lookup(WebSearch).using(query=airport)))[0]
    if title != airport or not (found := _AIRPORT_FACTS.search(text)):
        raise NoAnswerError("the first result does not tell")
    return Answer({"code": found[1], "elevation": found[2]})


WEB_FACT = Family(
    wordings={
        "en": (
            "What is the IATA code of {airport}, and how high above sea level is it?",
            "Look up the elevation and the three-letter code of {airport}.",
            "I am flying to {airport}. Find its airport code and its altitude in metres.",
            "Search for {airport}: which IATA code does it have, and at what elevation does it lie?",
        ),
        "zh": (
            "{airport}的三字码是什么？海拔多高？",
            "帮我查一下{airport}的海拔和机场代码。",
            "我要飞{airport}，请查它的三字代码，以及海拔多少米。",
            "搜一下{airport}：机场三字码和海拔各是多少？",
        ),
    },
    draw=_draw_web_fact,
    solve=_solve_web_fact,
    answer={
        "en": "Its code is {code}, and its elevation is {elevation}.",
        "zh": "代码是{code}，海拔{elevation}。",
    },
    tools=(WebSearch,),
    intent="basic_attributes",
    difficulty=1,
    scenario="retrieval",
)
