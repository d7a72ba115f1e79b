"""Looking things up: a ranking, the weather now, and a fact on the web."""

from tools_env.tasks.desk import Desk, Lookup, require
from tools_env.tasks.families.basics import MODES, solve_route
from tools_env.tasks.family import Answer, Draft, Family, Scene
from tools_env.tools import ComputeRoutes, CurrentConditions, SearchRankingList

_RANKED = ("hotel", "museum", "park", "restaurant", "sights", "theatre")
_RANKS = range(1, 6)


def _draw_ranked_place(scene: Scene) -> Draft:
    rank, other_rank = scene.random.sample(_RANKS, 2)
    query, other_query = scene.random.sample(_RANKED, 2)
    trip = {"origin": scene.place().name, "modes": [scene.random.choice(MODES)]}
    return Draft(
        {"query": query, "region": "Helsinki", "rank": rank} | trip,
        {"rank": {"rank": other_rank}, "kind": {"query": other_query}},
    )


async def _solve_ranked_place(
    desk: Desk, query: str, region: str, rank: int, origin: str, modes: list[str]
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
            "Which place is number {rank} in the main {query} ranking for {region}, and how long does it take "
            "{modes} from {origin}? Name only that one.",
            "Look up {region}'s overall {query} ranking. Give just the entry in place {rank}, and the time to "
            "get there from {origin} {modes}.",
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
