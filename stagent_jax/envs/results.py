"""A tool's results, and the cache in front of its server."""

import asyncio
import dataclasses
import functools
import json
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Self

import cachetools
import mcp


@dataclasses.dataclass(frozen=True)
class Result:
    text: str
    ok: bool
    cached: bool = False
    """Whether a cache gave it, here or in the server."""
    expires: float = math.inf
    """By `time.monotonic`."""

    @classmethod
    def of(cls, result: mcp.types.CallToolResult) -> Self:
        """A server may put `cache_hit`, and `max_age` in seconds, in a result's `_meta`."""
        meta = result.meta or {}
        age = meta["max_age"] if isinstance(meta.get("max_age"), int | float) else math.inf
        return cls(
            _as_text(result), not result.is_error, meta.get("cache_hit") is True, time.monotonic() + age
        )


class ResultCache:
    """One tool's most recently used results. Identical calls in flight share one; no failure is kept."""

    def __init__(self, size: int) -> None:
        self._kept: cachetools.LRUCache[str, Result] = cachetools.LRUCache(size)
        self._running: dict[str, asyncio.Task[Result]] = {}

    async def get(self, call: object, fetch: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        key = json.dumps(call, sort_keys=True)
        if (kept := self._kept.get(key)) and time.monotonic() < kept.expires:
            return kept
        if key in self._running:
            return dataclasses.replace(await asyncio.shield(self._running[key]), cached=True)
        self._running[key] = asyncio.create_task(fetch())
        self._running[key].add_done_callback(functools.partial(self._keep, key))
        return await asyncio.shield(self._running[key])

    def cancel(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _keep(self, key: str, task: asyncio.Task[Result]) -> None:
        del self._running[key]
        if not (task.cancelled() or task.exception()) and task.result().ok:
            self._kept[key] = dataclasses.replace(task.result(), cached=True)


def _as_text(result: mcp.types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    texts = (
        getattr(getattr(block, "resource", block), "text", f"[{block.type}]") for block in result.content
    )
    return "\n".join(texts)
