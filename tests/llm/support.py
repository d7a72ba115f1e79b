import contextlib

from stagent_jax.llm import Endpoint, EndpointConfig
from tests.llm.stand_in import stand_in


def ask(text="Hello"):
    return [{"role": "user", "content": text}]


@contextlib.asynccontextmanager
async def served(reply, folder, name="teacher", **fields):
    """Yields an open endpoint on a stand-in, and the stand-in's requests."""
    with stand_in(reply) as (url, requests):
        config = EndpointConfig(**{"url": url, "model": "stand-in", "backoff": 0, **fields})
        async with Endpoint(config, name, folder) as endpoint:
            yield endpoint, requests
