"""The tool `map_search_ranking_list`."""

import datetime
import itertools
import re

from pydantic import Field

from tools_env import text
from tools_env.tools.request import Location, Request, Words
from tools_env.world import World
from tools_env.world.places.area import Area
from tools_env.world.places.categories import kinds_in, wants_open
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
        query = self._subject
        places = world.places.matching(query, now)
        if not (places := list(itertools.compress(places, area.contains(places)))):
            return world.places.none_found(query)
        lines = []
        for topic, basis, leaders in rankings(places, self.max_items)[: self.max_lists]:
            lines.append(text.line(f"{query}{f' ({topic})' if topic else ''} {area}, {basis.title}"))
            lines += [
                text.line(f"{rank}. {place.name}", place.category, place.point, *basis.evidence(place))
                for rank, place in enumerate(leaders, 1)
            ]
        return "\n".join(lines) or "no ranking: no such place has a rating or is well known; search instead"

    @property
    def _subject(self) -> str:
        """The query less the region, which "best museums in Monaco" and 摩纳哥美食榜 repeat."""
        region = rf"(?<![a-z0-9])((in|of|near|around) )?{re.escape(self.region)}(?![a-z0-9])(['’]s|的)?"
        rest = " ".join(re.sub(region, " ", self.query).split())
        return rest if kinds_in(rest) else self.query
