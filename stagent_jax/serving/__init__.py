"""An OpenAI-compatible server on the sampler.

A request arrives in `app.py`, and `requests.py` checks it. `service.py` then has `jobs.py` put it in the
sampler's terms, `generation.py` sample each choice into a `Transcript`, and `answers.py` format the result.
`responses.py` makes a chat request of one to the Responses API.

In training, `gateway.py` serves harnesses through the same app. Each episode has a service of its own
(`episode.py`), which samples on policy (`on_policy.py`) and joins its replies in a trajectory (`tree.py`).
"""

from stagent_jax.serving.app import listen, serve
from stagent_jax.serving.gateway import Gateway, ServedAgent
from stagent_jax.serving.service import Service

__all__ = ["Gateway", "ServedAgent", "Service", "listen", "serve"]
