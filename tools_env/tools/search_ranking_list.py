"""The tool `map_search_ranking_list`."""

import datetime

from pydantic import Field

from tools_env.tools.request import Location, Request, Words
from tools_env.world import World


class SearchRankingList(Request):
    """Lists the leading places of a region."""

    tool = "map_search_ranking_list"

    query: Words
    region: Location
    max_lists: int = Field(5, ge=1, le=10)
    max_items: int = Field(3, ge=1, le=20)

    def answer(self, world: World, now: datetime.datetime) -> str:
        raise NotImplementedError
