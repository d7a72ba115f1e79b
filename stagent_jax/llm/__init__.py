"""Other language models (judge, teacher, simulated user), behind any OpenAI-compatible endpoint."""

from stagent_jax.llm.config import EndpointConfig
from stagent_jax.llm.endpoint import Endpoint, EndpointError

__all__ = ["Endpoint", "EndpointConfig", "EndpointError"]
