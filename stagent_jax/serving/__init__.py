"""An OpenAI-compatible server on the sampler.

A request arrives in `app.py`, and `requests.py` checks it. `service.py` then has `jobs.py` put it in the
sampler's terms, `generation.py` sample each choice into a `Transcript`, and `answers.py` format the result.
`responses.py` makes a chat request of one to the Responses API.
"""

from stagent_jax.serving.app import listen, serve
from stagent_jax.serving.service import Service

__all__ = ["Service", "listen", "serve"]
