"""The one thread that launches device programs.

Sampling, training and saving all queue here, so their programs reach the devices in one order and the
event loop stays free for tools and judges.
"""

import asyncio
import concurrent.futures
from collections.abc import Callable
from typing import Any

_THREAD = concurrent.futures.ThreadPoolExecutor(max_workers=1, thread_name_prefix="device")


async def on_device[T](function: Callable[..., T], *args: Any) -> T:
    """Calls `function` on the device thread, after all that was queued before it."""
    return await asyncio.wrap_future(_THREAD.submit(function, *args))
