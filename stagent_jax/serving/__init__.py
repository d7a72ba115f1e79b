"""An OpenAI-compatible server on the sampler."""

from stagent_jax.serving.app import make_app
from stagent_jax.serving.server import listen, serve
from stagent_jax.serving.service import Service

__all__ = ["Service", "listen", "make_app", "serve"]
