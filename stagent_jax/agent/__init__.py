"""The chat format, the MCP client, and the episode loop that joins them to the sampler."""

from stagent_jax.agent.chat import ChatFormat
from stagent_jax.agent.endpoint_agent import EndpointAgent
from stagent_jax.agent.endpoint_user import endpoint_users
from stagent_jax.agent.episode import Agent, AgentConfig
from stagent_jax.agent.tokenizer import load_tokenizer
from stagent_jax.envs.servers import ToolsConfig
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.trajectory import ToolUse, Trajectory

__all__ = [
    "Agent",
    "AgentConfig",
    "ChatFormat",
    "EndpointAgent",
    "ToolUse",
    "Toolbox",
    "ToolsConfig",
    "Trajectory",
    "endpoint_users",
    "load_tokenizer",
]
