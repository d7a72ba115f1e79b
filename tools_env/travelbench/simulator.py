"""Joins the sandbox to the endpoint that simulates the calls which were never recorded."""

import contextlib
from collections.abc import AsyncIterator

from fastmcp import FastMCP

from stagent_jax.errors import RunError
from stagent_jax.llm import Endpoint, EndpointError
from stagent_jax.trajectory import Message
from tools_env.sandbox import Recordings, SimulationError, create_sandbox


def simulated_sandbox(recordings: Recordings, simulator: Endpoint | None) -> FastMCP:
    """The ten tools. The server opens `simulator` itself, on its own event loop."""
    if not simulator:
        return create_sandbox(recordings)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastMCP) -> AsyncIterator[None]:
        async with simulator:
            yield

    async def simulate(messages: list[dict[str, str]]) -> str:
        try:
            return await simulator.chat(messages, parse=_whole_text)
        except (EndpointError, RunError) as error:
            raise SimulationError(str(error)) from None

    return create_sandbox(recordings, simulate, lifespan)


def _whole_text(reply: Message) -> str:
    if reply.get("cut") or not reply["content"]:
        raise ValueError("the simulated result is empty or cut short")
    return reply["content"]
