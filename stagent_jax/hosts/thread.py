"""The one thread that launches device programs.

Sampling, training and saving all queue here, so their programs reach the devices in one order and the
event loop stays free for tools and judges.
"""

import asyncio
import concurrent.futures
from collections.abc import Callable
from typing import Any

import jax

from stagent_jax.hosts.exchange import gather

_THREAD = concurrent.futures.ThreadPoolExecutor(max_workers=1, thread_name_prefix="device")


async def on_device[T](function: Callable[..., T], *args: Any) -> T:
    """Calls `function` on the device thread, after all that was queued before it."""
    return await asyncio.wrap_future(_THREAD.submit(function, *args))


async def share[T](value: T) -> list[T]:
    """Every host's value, in the hosts' order, once all have called this."""
    return [value] if jax.process_count() == 1 else await on_device(gather, value)


async def merge[K, V](own: dict[K, V]) -> dict[K, V]:
    """The union of every host's entries."""
    return {key: value for entries in await share(own) for key, value in entries.items()}


def use_lane(name: str) -> None:
    pass


async def wait_for_news(event: asyncio.Event) -> None:
    await event.wait()
