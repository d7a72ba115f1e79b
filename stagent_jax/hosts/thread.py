"""The one thread that launches device programs.

Sampling, training and saving all queue here, so their programs reach the devices in one order and the
event loop stays free for tools and judges.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

from stagent_jax.hosts.queues import Lanes

_NEWS_SECONDS = 0.01
_THREAD = concurrent.futures.ThreadPoolExecutor(max_workers=1, thread_name_prefix="device")

lanes = functools.cache(Lanes)


async def on_device[T](function: Callable[..., T], *args: Any, queue: str = "main") -> T:
    """Calls `function` on the device thread, after all that was queued before it on its lane.

    Every host must make the same calls on a lane, in the same order. So a task that runs beside the main one
    needs a lane of its own.
    """
    work = functools.partial(function, *args)
    alone = jax.process_count() == 1
    return await asyncio.wrap_future(_THREAD.submit(work) if alone else lanes().submit(queue, work))


def is_waiting_for_others() -> bool:
    """Whether this host's main task has come to a job that has not run. Ask it from another lane's job."""
    return jax.process_count() == 1 or lanes().has_job("main")


async def wait_for_event(event: asyncio.Event) -> None:
    """Waits for `event`, but on several hosts only briefly, since another may have news."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if jax.process_count() == 1 else _NEWS_SECONDS):
            await event.wait()
