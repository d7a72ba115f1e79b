"""The tool `web_search`."""

import datetime

from pydantic import Field

from tools_env import text
from tools_env.tools.request import Request, Words
from tools_env.world import World


class WebSearch(Request):
    """Searches reference texts for facts."""

    tool = "web_search"

    query: Words = Field(description="Keywords.")

    def answer(self, world: World, now: datetime.datetime) -> str:
        found = world.corpus.search(self.query)
        return "\n".join(text.line(one.title, one.text, one.source) for one in found) or "no results"
