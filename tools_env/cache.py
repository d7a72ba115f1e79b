"""One tool's results, of which the least recently used is dropped first."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

import cachetools


class Cache:
    """Identical calls in flight share one execution. A failure is shared too, but never kept."""

    def __init__(self, size: int) -> None:
        self.results: cachetools.LRUCache[Hashable, str] = cachetools.LRUCache(size)
        self._running: dict[Hashable, asyncio.Task[str]] = {}

    async def get(self, key: Hashable, compute: Callable[[], Coroutine[Any, Any, str]]) -> tuple[str, bool]:
        """The result, and whether another call paid for it."""
        if (result := self.results.get(key)) is not None:
            return result, True
        if not (hit := key in self._running):
            self._running[key] = asyncio.create_task(compute())
            self._running[key].add_done_callback(lambda task: self._keep(key, task))
        return await asyncio.shield(self._running[key]), hit  # The others wait on if this caller leaves.

    def _keep(self, key: Hashable, task: asyncio.Task[str]) -> None:
        del self._running[key]
        if not (task.cancelled() or task.exception()) and self.results.maxsize:
            self.results[key] = task.result()
