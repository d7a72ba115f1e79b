"""An OpenAI-compatible server on the sampler.

A request arrives in `app.py`, and `requests.py` checks it. `service.py` then has `jobs.py` put it in the
sampler's terms, `generation.py` draw each choice into a `Transcript`, and `answers.py` word the result.
"""

from stagent_jax.serving.server import listen, serve
from stagent_jax.serving.service import Service

__all__ = ["Service", "listen", "serve"]
