"""`web_search`, answered by a SearXNG instance."""

import datetime
import re
from typing import Any

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.live.backend import Backend, Reply, clipped, composed
from tools_env.live.errors import ServiceError
from tools_env.live.http import Http
from tools_env.live.settings import Settings
from tools_env.tools.request import Request
from tools_env.tools.web_search import WebSearch
from tools_env.world import World

_RESULTS = 5
_COMMAND = re.compile(r"(?<!\S)[!:<]+")  # Such a word would choose an engine, a language or a timeout.


class _Result(Reply):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _Results(Reply):
    results: list[_Result]
    unresponsive_engines: tuple[Any, ...] = ()


class Searxng(Backend):
    tools = (WebSearch,)

    def __init__(self, settings: Settings, world: World) -> None:
        own = settings.searxng
        assert own
        self.http = Http("SearXNG", own.url.removesuffix("/search"), own.per_second, settings, _check)

    async def answer(self, request: Request, now: datetime.datetime) -> str:
        assert isinstance(request, WebSearch)
        if not (words := _COMMAND.sub("", composed(request.query)).strip()):
            raise RefusalError("query: has no words")
        reply = await self.http.get("/search", _Results, q=words, format="json")
        lines = [
            text.line(clipped(found.title or "untitled"), clipped(found.content or "no text", 300), url)
            for found in reply.results
            if (url := clipped(found.url or "", 300))
        ]
        if not lines and reply.unresponsive_engines:  # An outage looks like an empty result otherwise.
            raise ServiceError(f"SearXNG had no answer from {len(reply.unresponsive_engines)} of its engines")
        return "\n".join(lines[:_RESULTS]) or "no results"


def _check(status: int, json: Any) -> None:
    if status == 403:
        raise ServiceError("SearXNG refuses JSON (HTTP 403): add json to search.formats in its settings.yml")
