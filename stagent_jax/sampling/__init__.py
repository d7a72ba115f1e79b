"""The continuous-batching engine and its KV cache."""

from stagent_jax.sampling.engine import Completion, Engine, EngineConfig, Session

__all__ = ["Completion", "Engine", "EngineConfig", "Session"]
