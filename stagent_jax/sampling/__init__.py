"""The continuous-batching engine and its paged KV cache."""

from stagent_jax.sampling.config import EngineConfig
from stagent_jax.sampling.engine import Engine, Session
from stagent_jax.sampling.sequence import Completion
from stagent_jax.sampling.shaping import Shaping

__all__ = ["Completion", "Engine", "EngineConfig", "Session", "Shaping"]
