"""Train a tool-using agent with reinforcement learning in JAX."""

from stagent_jax import losses
from stagent_jax.errors import InputError, RunError
from stagent_jax.model.pretrained import load_config, load_pretrained, save_pretrained

__all__ = ["InputError", "RunError", "load_config", "load_pretrained", "losses", "save_pretrained"]
