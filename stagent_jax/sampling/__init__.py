"""The continuous-batching engine and its paged KV cache.

A turn goes from `engine.py`, on the event loop, to `runner.py`, on the device thread. There `scheduler.py`
chooses what runs, `sequence.py` and `pages.py` say where its KV lies, and `programs.py` computes it.
"""

from stagent_jax.sampling.config import EngineConfig
from stagent_jax.sampling.engine import Engine, Session
from stagent_jax.sampling.sequence import Completion
from stagent_jax.sampling.shaping import Shaping

__all__ = ["Completion", "Engine", "EngineConfig", "Session", "Shaping"]
