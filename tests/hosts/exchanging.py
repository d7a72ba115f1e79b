"""A command that only exchanges values, for ever, so that a lost host leaves the other in a collective."""

import asyncio
import sys
import threading
from pathlib import Path

from experiments.common import process
from stagent_jax import hosts


async def exchange(deadline):
    async with hosts.together(deadline, threading.Event(), lambda error: hosts.Ending(repr(error))):
        while True:
            await hosts.from_first(Path("exchanging").touch)


if __name__ == "__main__":
    coordinator, *numbers = (flag.partition("=")[2] for flag in sys.argv[1:])
    count, index, seconds = map(int, numbers)
    process.join(coordinator, count, index, 120)
    asyncio.run(exchange(seconds))
