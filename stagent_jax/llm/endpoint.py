"""A chat or embeddings call that is retried, counted, capped, and paid for once."""

import asyncio
import contextlib
import copy
import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import tenacity
from absl import logging

from stagent_jax.errors import RunError
from stagent_jax.files.digests import digest_of
from stagent_jax.llm import wire
from stagent_jax.llm.budget import Budget
from stagent_jax.llm.client import Client, DeadlineError, RefusedError, TransientError
from stagent_jax.llm.config import EndpointConfig, check
from stagent_jax.llm.store import Store
from stagent_jax.llm.wire import Body, Message

_METRICS = ("calls", "cache_hits", "retries", "failures", "input_tokens", "output_tokens", "cost")
_FEW_FAILURES, _LONGEST_BACKOFF = 8, 60.0


class EndpointError(Exception):
    """One call failed for good: its retries ran out, or the server refused it. Other calls may succeed."""


@dataclasses.dataclass
class _Request:
    digest: str
    path: str
    body: Body
    parse: Callable[[Message], Any]
    callers: int = 0
    attempts: int = 0
    sent: bool = False
    """Whether the server is working on it now."""


class Endpoint:
    """A model behind an API. Use it as `async with Endpoint(config, "reward.judge", workdir) as endpoint`.

    Args:
        config: It is checked here. Nothing is written or sent before the first call.
        name: The config's field, for messages. Spending is booked under it.
        folder: Where replies and spending are kept, unless `config.cache` names another.
    """

    def __init__(self, config: EndpointConfig, name: str, folder: str | os.PathLike[str]) -> None:
        check(config, name)
        self.config, self.name = config, name
        self._folder = Path(config.cache or folder).expanduser()
        self._running: dict[str, tuple[_Request, asyncio.Task[Message]]] = {}
        self._metrics: dict[str, float] = dict.fromkeys(_METRICS, 0)
        self._outage: tuple[float, int] | None = None  # Since when, and how many failures in a row.
        self._open, self._weights = False, list[str]()

    async def __aenter__(self) -> Self:
        self._store = Store(self._folder, self.name)
        self._budget = Budget(self.config, self.name, self._store)
        self._client = Client(self.config, self.name)
        self._slots = asyncio.Semaphore(self.config.concurrency)
        self._open = True
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Unless interrupted, waits for the replies on their way, which will be billed in any case."""
        self._open = False
        try:
            sent = [task for request, task in self._running.values() if request.sent]
            if sent and (kind is None or issubclass(kind, Exception)):
                logging.info("Waiting for %d replies from %s, to keep them.", len(sent), self.name)
                await asyncio.wait(sent)
        finally:
            tasks = [task for _, task in self._running.values() if task.cancel()]
            await asyncio.gather(*tasks, return_exceptions=True)
            self._running.clear()
            self._store.close()
            await self._client.close()

    async def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[Body] = (),
        *,
        sample: Any = None,
        parse: Callable[[Message], Any] | None = None,
        temperature: float | None = None,
        may_be_empty: bool = False,
    ) -> Any:
        """The assistant's reply, or what `parse` makes of it.

        The reply has `content`, and may have `reasoning_content`, `tool_calls`, and `cut` if it ran out of
        tokens. A call that the model wrote wrongly has empty `arguments` and an `error`. Where the server
        wrote the message in another way, it is kept as `original`, which is what goes back in a later call.

        Args:
            messages: The conversation so far.
            tools: Their schemas, in OpenAI's format.
            sample: Any JSON value. The same request with the same `sample` gets the same reply.
            parse: Raises `ValueError` for a reply that must be asked for again. It may run more than once.
            temperature: Replaces the config's.
            may_be_empty: Whether a reply with neither text nor a call stands. If not, it is asked for again.

        Raises:
            EndpointError: This call failed.
            RunError: Every call would: a cap is reached, the key or model is wrong, or an outage lasts.
        """

        def read(reply: Message) -> Any:
            if not (may_be_empty or reply["content"] or "tool_calls" in reply or "cut" in reply):
                raise ValueError("it is empty")
            return parse(reply) if parse else reply

        body = wire.request_body(self.config, messages, tools, temperature)
        return await self._call(wire.CHAT, body, sample, read)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """A vector for each text, from one request. It fails as `chat` does."""

        def parse(reply: Message) -> list[list[float]]:
            vectors = reply["vectors"]
            if len(vectors) != len(texts) or len(set(map(len, vectors))) > 1 or not all(map(any, vectors)):
                raise ValueError(f"it does not have {len(texts)} vectors of one length, none of them zero")
            return vectors

        body = self.config.extra_body | {"model": self.config.model, "input": list(texts)}
        return await self._call(wire.EMBEDDINGS, body, None, parse)

    async def identify(self) -> str:
        """A digest of the weights that the server reports, if it does. No others' replies are then reused."""
        root = await self._client.served_weights()
        self._weights = [digest_of(root)] if root else []
        return "".join(self._weights)

    def take_metrics(self) -> dict[str, float]:
        """The counts since this was last called. `calls` are requests sent, `retries` among them."""
        metrics, self._metrics = self._metrics, dict.fromkeys(_METRICS, 0)
        return metrics

    async def _call(self, path: str, body: Body, sample: Any, parse: Callable[[Message], Any]) -> Any:
        if not self._open:
            raise RuntimeError(f"{self.name} is not open. Call it within `async with endpoint`.")
        digest = hashlib.sha256(
            json.dumps([body, sample, *self._weights], sort_keys=True).encode()
        ).hexdigest()
        own = _Request(digest, path, body, parse)
        while digest in self._running:
            shared = await self._await(digest)
            with contextlib.suppress(ValueError):  # The first caller's `parse` may ask for less.
                value = own.parse(shared)
                self._metrics["cache_hits"] += 1
                return value
        task = asyncio.create_task(self._fetch(own))
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._running[digest] = own, task
        return own.parse(await self._await(digest))

    async def _await(self, digest: str) -> Message:
        request, task = self._running[digest]
        request.callers += 1
        try:
            return copy.deepcopy(await asyncio.shield(task))
        finally:
            request.callers -= 1

    async def _fetch(self, request: _Request) -> Message:
        try:
            if cached := await self._cached(request):
                return cached
            # A request keeps its slot between retries, so an outage uses up the retries of only a few.
            async with self._slots, self._store.claim(request.digest):
                return await self._cached(request) or await self._send_with_retries(request)
        finally:
            del self._running[request.digest]

    async def _cached(self, request: _Request) -> Message | None:
        if stored := await self._store.reply(request.digest):
            cached = wire.reread(stored)
            with contextlib.suppress(ValueError):
                request.parse(copy.deepcopy(cached))
                self._metrics["cache_hits"] += 1
                return cached
        return None

    async def _send_with_retries(self, request: _Request) -> Message:
        """Retries with tenacity. The client's own retries would miss malformed replies, and the caps."""
        config, began = self.config, time.monotonic()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(1 + config.retries),
            wait=tenacity.wait_exponential(config.backoff, _LONGEST_BACKOFF)
            + tenacity.wait_random(0, config.backoff),
            reraise=True,
        )
        try:
            message: Message = await retrying(self._send, request)
        except RefusedError as error:
            raise self._failure(f"{self.name} refused the request: {error}") from None
        except TransientError as error:
            tries = f"{1 + config.retries} times" if config.retries else "once"
            failure = self._failure(f"{self.name} failed {tries}. The last: {error}")
            raise self._lasting_outage(failure, began) or failure from None
        self._outage = None
        return message

    async def _send(self, request: _Request) -> Message:
        """Makes one attempt, unless a cap is reached or nobody waits for the reply any more."""
        await self._client.wait_for_retry_after()
        async with self._budget.reserving(request.body):
            if not (request.callers and self._open):
                raise asyncio.CancelledError
            request.sent = True
            try:
                return await self._exchange(request)
            finally:
                request.sent = False

    async def _exchange(self, request: _Request) -> Message:
        self._metrics["calls"] += 1
        self._metrics["retries"] += request.attempts > 0
        request.attempts += 1
        try:
            text, usable = await self._client.post(request.path, request.body), None
        except DeadlineError:  # The server may finish it, and bill it.
            await self._record(
                request, None, (wire.count_tokens(request.body, "")[0], self._budget.largest[1])
            )
            raise
        try:
            message = wire.read_message(text) if request.path == wire.CHAT else wire.read_embeddings(text)
            request.parse(copy.deepcopy(message))
            usable = message
        except ValueError as error:
            raise TransientError(f"a malformed reply: {error}") from None
        finally:
            self._budget.observe(tokens := wire.count_tokens(request.body, text))
            await self._record(request, usable, tokens)
        return message

    async def _record(self, request: _Request, reply: Message | None, tokens: tuple[int, int]) -> None:
        cost = self._budget.cost(tokens)
        for metric, amount in zip(("input_tokens", "output_tokens", "cost"), (*tokens, cost), strict=True):
            self._metrics[metric] += amount
        await self._store.record(request.digest, reply, tokens, cost)

    def _failure(self, cause: str) -> EndpointError:
        self._metrics["failures"] += 1
        logging.log_every_n_seconds(logging.WARNING, "%s", 60, cause)
        return EndpointError(cause)

    def _lasting_outage(self, failure: EndpointError, began: float) -> RunError | None:
        since, count = self._outage or (began, 0)
        self._outage = since, count + 1
        if count < _FEW_FAILURES or time.monotonic() - since <= self.config.max_outage:
            return None
        return RunError(
            f"{count + 1} calls in a row have failed, for over {self.config.max_outage:g} s "
            f"({self.name}.max_outage). Mend the server and run again. {failure}"
        )
