"""The tool `map_search_ranking_list`."""

import datetime
import itertools

from pydantic import Field

from tools_env import text
from tools_env.tools.request import Location, Request, Words
from tools_env.world import World
from tools_env.world.places.area import Area
from tools_env.world.places.categories import wants_open
from tools_env.world.places.ranking import rankings


class SearchRankingList(Request):
    """Lists a region's leading places. Each list's title says what it is ranked by."""

    tool = "map_search_ranking_list"

    query: Words = Field(description="A category or cuisine, such as sights.")
    region: Location = Field(description="A city or district.")
    max_lists: int = Field(5, ge=1, le=10)
    max_items: int = Field(3, ge=1, le=20)

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now if wants_open(self.query) else super().as_of(now)

    def answer(self, world: World, now: datetime.datetime) -> str:
        area = Area.named(self.region, world)
        places = world.places.matching(self.query, now)
        if not (places := list(itertools.compress(places, area.contains(places)))):
            return "no places found"
        lines = []
        for topic, basis, leaders in rankings(places, self.max_items)[: self.max_lists]:
            lines.append(text.line(f"{self.query}{f' ({topic})' if topic else ''} {area}, {basis.title}"))
            lines += [
                text.line(f"{rank}. {place.name}", place.category, place.point, *basis.evidence(place))
                for rank, place in enumerate(leaders, 1)
            ]
        return "\n".join(lines) or "no ranking: no such place has a rating or is well known; search instead"
