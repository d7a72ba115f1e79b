"""HTTP requests to a service, with a rate limit, retries, a size limit, and keys masked in errors."""

import asyncio
import contextlib
import functools
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import aiolimiter
import httpx2
import pydantic
import pydantic_core
import tenacity

from stagent_jax.llm.client import retry_after_seconds
from tools_env.errors import DataError, RefusalError
from tools_env.live.errors import ServiceError, TransientError
from tools_env.live.settings import Settings

MAX_BYTES = 8 * 2**20
_MAX_PAUSE = 3600  # seconds
_TRANSIENT = frozenset({408, 429, 500, 502, 503, 504})
_KEY_IN_URL = re.compile(r"""\b((?:api)?key=)[^&\s'"]+""")
_BACKOFF = tenacity.wait_exponential(0.25, max=4) + tenacity.wait_random(0, 0.25)
_ssl_context = functools.cache(httpx2.create_ssl_context)


class Http:
    """One service.

    Args:
        name: What errors call it.
        url: Its address.
        per_second: How many requests it takes, retries included.
        settings: The deadline and the attempts.
        check: Raises the service's own errors, given a status and the JSON (None if the body is not JSON).
        key: The query parameter that holds its key, if it has one.
    """

    def __init__(
        self,
        name: str,
        url: str,
        per_second: float,
        settings: Settings,
        check: Callable[[int, Any], None],
        key: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self._url, self._interval = name, url, 1 / per_second
        self._settings, self._check, self._key = settings, check, dict(key or {})
        self._paused_until = 0.0
        # Each of these works only in the event loop that first used it.
        self._clients: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}
        self._limiters: dict[asyncio.AbstractEventLoop, aiolimiter.AsyncLimiter] = {}
        if key:
            for logger in ("httpx2", "httpcore2.http11"):  # These log URLs, and the headers of redirects.
                logging.getLogger(logger).addFilter(_hide_keys)

    async def get[T: pydantic.BaseModel](self, path: str, reply: type[T], **parameters: Any) -> T:
        """The service's JSON, read as `reply`. Parameters that are None are left out."""
        query = {name: value for name, value in parameters.items() if value is not None} | self._key
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=_BACKOFF,
            stop=tenacity.stop_after_attempt(self._settings.attempts),
            reraise=True,
        )
        try:
            return reply.model_validate(await retrying(self._attempt, path, query))
        except pydantic.ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"])) or "its top"
            raise ServiceError(f"{self.name} sent unexpected JSON, at {field}") from None
        except RefusalError as error:
            message = str(error)
            for key in self._key.values():
                message = message.replace(key, "***")
            error.args = (" ".join(message.split()),)
            raise

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    async def _attempt(self, path: str, query: dict[str, Any]) -> Any:
        await self._wait_for_turn()
        try:
            async with self._client().stream("GET", self._url + path, params=query) as response:
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise ServiceError(f"{self.name} sent more than {MAX_BYTES // 2**20} MiB")
        except (httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError) as error:
            raise TransientError(f"{self.name} cannot be reached ({type(error).__name__})") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # Their own messages may hold the URL.
            raise ServiceError(f"{self.name} cannot be read ({type(error).__name__})") from None
        status, json = response.status_code, None
        with contextlib.suppress(ValueError):
            json = pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        if status in _TRANSIENT:
            pause = retry_after_seconds(response.headers.get("Retry-After", ""))
            self._paused_until = max(self._paused_until, time.monotonic() + min(pause, _MAX_PAUSE))
        self._check(status, json)
        if status != 200:
            kind = TransientError if status in _TRANSIENT else ServiceError
            raise kind(f"{self.name} answered HTTP {status}")
        if json is None:
            raise ServiceError(f"{self.name} sent something other than JSON")
        return json

    async def _wait_for_turn(self) -> None:
        """Waits for the rate limit and for any Retry-After, which holds back every call."""
        loop = asyncio.get_running_loop()
        if loop not in self._limiters:
            self._limiters = {old: kept for old, kept in self._limiters.items() if not old.is_closed()}
            self._limiters[loop] = aiolimiter.AsyncLimiter(1, self._interval)  # A bucket of one: no bursts.
        while True:
            if (pause := self._paused_until - time.monotonic()) > self._settings.deadline:
                raise ServiceError(f"{self.name} asks for a pause of {pause:.0f} s")
            await asyncio.sleep(max(pause, 0))
            await self._limiters[loop].acquire()
            if self._paused_until <= time.monotonic():
                return

    def _client(self) -> httpx2.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            timeout = self._settings.deadline / 2  # A silent connection leaves time for another try.
            self._clients[loop] = httpx2.AsyncClient(timeout=timeout, verify=_ssl_context())
        return self._clients[loop]


def key_in(variable: str) -> str:
    """The key in an environment variable, or nothing."""
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[\w.~-]*", key, re.ASCII):
        raise DataError(f"{variable} holds more than a key. Remove any quotes or spaces.")
    return key


def _hide_keys(record: logging.LogRecord) -> bool:
    record.msg, record.args = _KEY_IN_URL.sub(r"\1***", record.getMessage()), ()
    return True
