"""A user's own code, as the tests' configs name it."""

import asyncio
import random

from fastmcp.server.middleware import Middleware

import tools_env


def uneven_travel_server():
    """The real tools, each call delayed at random."""

    class Delay(Middleware):
        async def on_call_tool(self, context, call_next):
            await asyncio.sleep(random.SystemRandom().random() / 10)
            return await call_next(context)

    server = tools_env.create_server()
    server.add_middleware(Delay())
    return server


def low_tokens(row, trajectory):
    """A reward that varies within any group, and that any model can learn to raise."""
    sampled = [token for token, marked in zip(trajectory.tokens, trajectory.mask, strict=True) if marked]
    return sum(token < 130 for token in sampled) / len(sampled)
