"""The tool `web_search`."""

import datetime

from pydantic import Field

from tools_env.tools.request import Request, Words
from tools_env.world import World


class WebSearch(Request):
    """Searches texts."""

    tool = "web_search"

    query: Words = Field(description="Keywords.")

    def answer(self, world: World, now: datetime.datetime) -> str:
        raise NotImplementedError
