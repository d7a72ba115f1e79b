"""Holds an endpoint to its spending caps, however many requests and processes are under way."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator

from stagent_jax.errors import RunError
from stagent_jax.llm import wire
from stagent_jax.llm.config import EndpointConfig
from stagent_jax.llm.store import POLL_SECONDS, Store

_CAPS = ("max_total_tokens", "max_cost")
_FIRST_GUESS = 8192, 32_768
"""The input and output tokens that a request reserves until the first reply shows how the server counts."""
_UNLIMITED_REPLY = 8192
"""The fewest output tokens that a request without a limit reserves."""


class Budget:
    """Each request reserves the most that it may cost, and waits while those in flight could reach a cap."""

    def __init__(self, config: EndpointConfig, name: str, store: Store) -> None:
        self._config, self._name, self._store = config, name, store
        self._caps = config.max_total_tokens, config.max_cost
        self._queue = asyncio.Lock()
        self.largest = 0, 0
        """The most input tokens, and the most output tokens, of any call so far."""

    def cost(self, tokens: tuple[int, int]) -> float:
        return (tokens[0] * self._config.input_price + tokens[1] * self._config.output_price) / 1e6

    def observe(self, tokens: tuple[int, int]) -> None:
        self.largest = max(self.largest[0], tokens[0]), max(self.largest[1], tokens[1])

    @contextlib.asynccontextmanager
    async def reserving(self, body: wire.Body) -> AsyncIterator[None]:
        """Waits until the request may be sent. Raises `RunError` once a cap is spent."""
        if self._caps == (None, None):
            yield
            return
        ticket = uuid.uuid4().hex
        try:
            async with self._queue:
                while not await self._reserve(ticket, body):
                    await self._stop_if_spent()
                    await asyncio.sleep(POLL_SECONDS)
            yield
        finally:
            await self._store.release(ticket)

    async def _reserve(self, ticket: str, body: wire.Body) -> bool:
        known = self.largest if any(self.largest) else _FIRST_GUESS
        limit = self._config.max_tokens or _UNLIMITED_REPLY if "messages" in body else 0
        tokens = max(known[0], wire.size(body)), max(known[1], limit)  # No token is shorter than a byte.
        amounts = sum(tokens), self.cost(tokens)
        return await self._store.reserve(ticket, amounts, self._caps, self._config.deadline)

    async def _stop_if_spent(self) -> None:
        for field, cap, spent in zip(_CAPS, self._caps, await self._store.spent(), strict=True):
            if cap is not None and spent >= cap:
                raise RunError(
                    f"{self._name}.{field} is {cap:,}, and {round(spent, 6):,} has been spent. Raise it and "
                    "run again: the replies so far are kept."
                )
