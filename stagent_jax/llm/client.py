"""One request to the server, and what each way of failing means for the run."""

import asyncio
import contextlib
import datetime
import email.utils
import json
import math
import re
import time
from collections.abc import Callable, Mapping

from stagent_jax.errors import RunError, describe
from stagent_jax.llm.config import SHORTEST_KEY, EndpointConfig, path_redactor, read_key
from stagent_jax.llm.wire import CHAT, EMBEDDINGS, MENDS, Body
from stagent_jax.redaction import public_url

_WRONG_KEY = re.compile(
    r"api.?key.{0,20}(not valid|invalid|expired)|(invalid|incorrect|valid).api.?key", re.I
)
_WRONG_MODEL = re.compile(
    r"model\W{1,3}(\S+ )?(is |does )?not.(found|exist)|model_not_found|(unknown|invalid|not a valid) model",
    re.I,
)
_FLAGGED = re.compile("moderation|flagged|content.(filter|policy)", re.I)
_DELAY_IN_BODY = re.compile(
    r"(?:retryDelay\W+|retry in )(\d+(?:\.\d+)?) ?s", re.I
)  # Gemini has no Retry-After.
_LISTING_SECONDS = 30.0


class TransientError(Exception):
    """The same request may succeed later."""


class DeadlineError(TransientError):
    """The server took the request, and did not answer in time."""


class RefusedError(Exception):
    """The server will never take this request, though it may take others."""


class Client:
    """Sends requests with the API key. Nothing that it returns or raises contains the key."""

    def __init__(self, config: EndpointConfig, name: str) -> None:
        import openai  # Takes a second, which a run without endpoints should not wait for.

        self._config, self._name, self._key = config, name, read_key(config, name)
        self._url, self._hide_path = public_url(config.url), path_redactor(config)
        self._open = contextlib.ExitStack()
        self._open.enter_context(self._hide_path.in_logs())
        self._not_before = 0.0
        self._needed: set[Callable[[Body], Body]] = set()  # Of `MENDS`.
        self._openai = openai.AsyncOpenAI(
            base_url=config.url.rstrip("/").removesuffix(CHAT).removesuffix(EMBEDDINGS),
            api_key=self._key or "none",  # Left out, it would send OPENAI_API_KEY to this server.
            default_headers={"OpenAI-Organization": openai.Omit(), "OpenAI-Project": openai.Omit()},  # type: ignore[dict-item]
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def close(self) -> None:
        with self._open:
            await self._openai.close()

    async def wait_for_retry_after(self) -> None:
        """Waits out the latest Retry-After. It holds back every request, since all use one quota."""
        while (seconds := self._not_before - time.monotonic()) > 0:  # noqa: ASYNC110, as the time may move.
            await asyncio.sleep(seconds)

    async def served_weights(self) -> str:
        """Which weights `/models` lists under the model's name: our server's and vLLM's `root`. Or ""."""
        import openai

        with contextlib.suppress(openai.APIError, ValueError, LookupError, TypeError, AttributeError):
            listed = await self._openai.get("/models", cast_to=bytes, options={"timeout": _LISTING_SECONDS})
            card = {each["id"]: each for each in json.loads(listed)["data"]}[self._config.model]
            return str(card.get("root") or "")
        return ""

    async def post(self, path: str, body: Body) -> str:
        """The text of a successful response. Raises `TransientError`, `RefusedError` or `RunError`."""
        mended = body
        for mend in self._needed:
            mended = mend(mended)
        try:
            return await self._post(path, mended)
        except RefusedError as error:
            asked = [mend for field, mend in MENDS.items() if field in str(error) and mend(mended) != mended]
            if not asked:
                raise
        text = await self.post(path, asked[0](mended))
        self._needed.add(asked[0])
        return text

    async def _post(self, path: str, body: Body) -> str:
        import openai

        failure: Exception
        try:
            async with asyncio.timeout(self._config.deadline):
                response = await self._openai.post(path, body=body, cast_to=bytes)
            return self._redact(response.decode(errors="replace"))
        except TimeoutError:
            failure = DeadlineError(f"no reply within {self._config.deadline:g} s ({self._name}.deadline)")
        except openai.APIStatusError as error:
            failure = self._classify(error.status_code, error.response.text, error.response.headers)
        except openai.APIError as error:
            cause = self._hide_path(self._redact(describe(error.__cause__ or error)))
            failure = TransientError(f"the connection to {self._url} failed ({cause})")
        raise failure  # Outside the handlers, so that no traceback shows the server's own words.

    def _classify(self, status: int, text: str, headers: Mapping[str, str]) -> Exception:
        name, config = self._name, self._config
        said = f"HTTP {status}: {' '.join(self._hide_path(self._redact(text)).split())[:300]}".removesuffix(
            ": "
        )
        if status == 403 and _FLAGGED.search(text):
            return RefusedError(said)
        if status in (401, 403) or (status == 400 and _WRONG_KEY.search(text)):
            remedy = f"Export a key for this model in {config.key_env}"
            remedy = remedy if config.key_env else f"Set {name}.key_env to the variable that holds your key"
            return RunError(f"{name} was denied access (HTTP {status}). {remedy}.")  # It may quote a part.
        if status == 402 or (status == 429 and "insufficient_quota" in text):
            return RunError(f"{name} is out of credit ({said}). Add some, then run again.")
        if status < 400 or status in (404, 405) or (status in (400, 422) and _WRONG_MODEL.search(text)):
            return RunError(
                f"{self._url} does not serve the model {config.model!r} ({said}). "
                f"Check {name}.model, and {name}.url, which usually ends in /v1."
            )
        if status < 500 and status not in (408, 409, 425, 429):
            return RefusedError(said)
        delays = [headers.get("retry-after", ""), *_DELAY_IN_BODY.findall(text)]
        if (seconds := max(map(retry_after_seconds, delays))) > config.max_outage:
            return RunError(
                f"{name} must wait {seconds:.0f} s ({said}). Run again then, or raise {name}.max_outage."
            )
        self._not_before = max(self._not_before, time.monotonic() + seconds)
        return TransientError(said)

    def _redact(self, text: str) -> str:
        if len(self._key) < SHORTEST_KEY:
            return text
        spellings = (  # As it is, or escaped for JSON or a URL.
            rf"(?:{re.escape(json.dumps(char)[1:-1])}|\\?{re.escape(char)}|(?i:(?:\\u00|%){ord(char):x}))"
            for char in self._key
        )
        return re.sub("".join(spellings), "[key]", text)


def retry_after_seconds(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or a date; 0 if it is neither."""
    with contextlib.suppress(ValueError):
        return seconds if math.isfinite(seconds := float(header)) else 0.0
    with contextlib.suppress(ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time()
    return 0.0
