"""Joins TravelBench's sandbox to an endpoint, for evaluation and for training.

"tools.servers": {"travel": {"python": "experiments.evaluate.sandbox:create_server", "kwargs": {...}}}
"""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

import platformdirs
from fastmcp import FastMCP

from stagent_jax.errors import RunError
from stagent_jax.llm import Endpoint, EndpointConfig, EndpointError
from stagent_jax.trajectory import Message
from tools_env.sandbox import Recordings, SimulationError, create_sandbox


def create_server(
    folder: str | Recordings | None = None,
    simulator: Mapping[str, Any] | EndpointConfig | None = None,
    field: str = "simulator",
) -> FastMCP:
    """The ten tools, answered from recordings and then by a language model.

    Args:
        folder: It holds the `<tool>_cache.json`.
        simulator: An endpoint's settings. Its replies are kept in its `cache`, by default the user's.
        field: What messages call that endpoint.
    """
    recordings = folder if isinstance(folder, Recordings) else Recordings(folder)
    if not simulator:
        return create_sandbox(recordings)
    kept = platformdirs.user_cache_path("stagent-jax") / "sandbox"
    endpoint = Endpoint(EndpointConfig.model_validate(simulator), field, kept)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastMCP) -> AsyncIterator[None]:
        async with endpoint:
            yield

    async def simulate(messages: list[dict[str, str]]) -> str:
        try:
            return await endpoint.chat(messages, parse=_whole_text)
        except (EndpointError, RunError) as error:
            raise SimulationError(str(error)) from None

    return create_sandbox(recordings, simulate, lifespan)


def _whole_text(reply: Message) -> str:
    if reply.get("cut") or not reply["content"]:
        raise ValueError("the simulated result is empty or cut short")
    return reply["content"]
