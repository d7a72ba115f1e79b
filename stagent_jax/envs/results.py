"""A tool's results, and the cache in front of its server."""

import asyncio
import base64
import contextlib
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
    unavailable: bool = False
    """Whether it is an error because a service behind the tool is down."""

    @classmethod
    def of(cls, result: mcp.types.CallToolResult) -> Self:
        """A server may put `cache_hit`, `unavailable`, and `max_age` in seconds, in a result's `_meta`."""
        meta = result.meta or {}
        age = meta["max_age"] if isinstance(meta.get("max_age"), int | float) else math.inf
        cached, down = meta.get("cache_hit") is True, result.is_error and meta.get("unavailable") is True
        return cls(as_text(result), not result.is_error, cached, time.monotonic() + age, down)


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


def as_text(result: mcp.types.CallToolResult) -> str:
    """All of a result's data: its blocks, and its structured content unless they only repeat that."""
    texts, data = list(map(_block_text, result.content)), result.structured_content
    if data is not None and not _repeats(texts, data):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _block_text(block: mcp.types.ContentBlock) -> str:
    match block:
        case mcp.types.TextContent():
            return block.text
        case mcp.types.ResourceLink():
            details = filter(None, (block.name, block.title, block.description, block.mime_type))
            return f"[link {block.uri}] {' | '.join(details)}"
        case mcp.types.EmbeddedResource(resource=mcp.types.TextResourceContents() as resource):
            return f"[resource {resource.uri}]\n{resource.text}"
        case mcp.types.EmbeddedResource(resource=mcp.types.BlobResourceContents() as blob):
            with contextlib.suppress(ValueError):
                if "\0" not in (text := base64.b64decode(blob.blob).decode("utf-8-sig")):
                    return f"[resource {blob.uri}]\n{text}"
            return f"[resource {blob.uri}] {blob.mime_type or 'binary data'}, which is not text"
    return f"[{block.type}]"


def _repeats(texts: list[str], data: Any) -> bool:
    """Whether one block is this data, or each is an item of it. Servers wrap a non-object as `result`."""

    def spells(text: str, value: Any) -> bool:
        with contextlib.suppress(ValueError, RecursionError):
            return text == value or json.loads(text) == value
        return False

    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    itemwise = isinstance(value, list) and 0 < len(value) == len(texts) and all(map(spells, texts, value))
    return itemwise or any(spells(text, value) or spells(text, data) for text in texts)
