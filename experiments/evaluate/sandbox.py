"""TravelBench's sandbox as a training config sets it up: from a folder's name and an endpoint's settings.

"tools.servers": {"travel": {"python": "experiments.evaluate.sandbox:create_server", "kwargs": {...}}}
"""

from collections.abc import Mapping
from typing import Any

import platformdirs
from fastmcp import FastMCP

from stagent_jax.llm import Endpoint, EndpointConfig
from tools_env.sandbox import Recordings
from tools_env.travelbench.simulator import simulated_sandbox


def create_server(folder: str | None = None, simulator: Mapping[str, Any] | None = None) -> FastMCP:
    """The ten tools, answered from recordings and then by a language model.

    Args:
        folder: It holds the `<tool>_cache.json`.
        simulator: An endpoint's settings. Its replies are kept in its `cache`, by default the user's.
    """
    cache = platformdirs.user_cache_path("stagent-jax") / "sandbox"
    endpoint = Endpoint(EndpointConfig.model_validate(simulator), "simulator", cache) if simulator else None
    return simulated_sandbox(Recordings(folder), endpoint)
