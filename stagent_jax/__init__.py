"""Train a tool-using agent with reinforcement learning in JAX. docs/api.md describes each name."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagent_jax import losses
    from stagent_jax.api import evaluate, train, train_sft
    from stagent_jax.config import Domain, default_config
    from stagent_jax.envs.base import Env, HarnessEndpoint, Observation
    from stagent_jax.errors import InputError, RunError
    from stagent_jax.hosts import on_device
    from stagent_jax.model.pretrained import load_config, load_pretrained, save_pretrained
    from stagent_jax.runs.run import Run
    from stagent_jax.trajectory import Group, Score, Trajectory

_PUBLIC = {
    "api": ("train", "train_sft", "evaluate"),
    "config": ("default_config", "Domain"),
    "envs.base": ("Env", "Observation", "HarnessEndpoint"),
    "trajectory": ("Trajectory", "Score", "Group"),
    "runs.run": ("Run",),
    "hosts": ("on_device",),
    "model.pretrained": ("load_config", "load_pretrained", "save_pretrained"),
    "errors": ("InputError", "RunError"),
}
__all__ = ["losses"]
__all__ += [name for names in _PUBLIC.values() for name in names]


def __getattr__(name: str) -> Any:
    """Imports a name at its first use, so that an `Env` or a tool server need not load JAX."""
    if name == "losses":
        return importlib.import_module("stagent_jax.losses")
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(importlib.import_module(f"stagent_jax.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
