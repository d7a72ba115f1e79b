"""TravelBench's sandbox as an MCP server: recorded results, and a language model's where there is none."""

from tools_env.sandbox.recordings import Recordings
from tools_env.sandbox.server import SimulationError, create_sandbox

__all__ = ["Recordings", "SimulationError", "create_sandbox"]
