"""Turns messages into tokens and back, and runs one episode in an environment."""

from stagent_jax.agent.agents import Agent, AnyAgent, EndpointAgent
from stagent_jax.agent.chat import ChatFormat
from stagent_jax.agent.episode import AgentConfig
from stagent_jax.agent.tokenizer import load_tokenizer
from stagent_jax.envs.servers import ToolsConfig
from stagent_jax.envs.toolbox import Toolbox

__all__ = [
    "Agent",
    "AgentConfig",
    "AnyAgent",
    "ChatFormat",
    "EndpointAgent",
    "Toolbox",
    "ToolsConfig",
    "load_tokenizer",
]
