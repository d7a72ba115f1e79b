"""Train a tool-using agent with reinforcement learning in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from stagent_jax.errors import InputError, RunError

if TYPE_CHECKING:
    from stagent_jax import losses
    from stagent_jax.model.pretrained import load_config, load_pretrained, save_pretrained

__all__ = ["InputError", "RunError", "load_config", "load_pretrained", "losses", "save_pretrained"]


def __getattr__(name: str) -> Any:
    """Imports JAX only when it is needed, since the tool server uses this package's file reader."""
    if name == "losses":
        return importlib.import_module("stagent_jax.losses")
    if name in __all__:
        return getattr(importlib.import_module("stagent_jax.model.pretrained"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
