"""The served model, apart from HTTP: it plans requests, admits them, and samples their choices together."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator

import cachetools

from stagent_jax.agent import ChatFormat
from stagent_jax.envs.prompt import PromptConfig
from stagent_jax.sampling import Engine
from stagent_jax.serving.answers import Answer, Json
from stagent_jax.serving.generation import generate
from stagent_jax.serving.jobs import Planner
from stagent_jax.serving.requests import ApiError, ChatRequest, TextRequest
from stagent_jax.serving.responses import ResponsesAnswer, ResponsesRequest, renamed
from stagent_jax.serving.transcript import Transcript
from stagent_jax.serving.vocabulary import Vocabulary

type AnyRequest = ChatRequest | TextRequest | ResponsesRequest

_STORED_CHARACTERS = 64 << 20
"""How much of the latest responses' conversations is kept, for `previous_response_id`."""


class Service:
    """Answers requests with an open engine.

    Args:
        name: What clients call the model.
        root: Tells these weights from others that are served under that name.
        prompt: How the model was trained to see its tools. The other fields are the clients' business.
        most_choices: How many may be under way, sampled or waiting for a slot. Further requests get a 429.
        vocabulary: That of `chat`, if it has been made already.
    """

    def __init__(
        self,
        engine: Engine,
        chat: ChatFormat,
        *,
        name: str,
        root: str | None = None,
        prompt: PromptConfig | None = None,
        most_choices: int = 256,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self.engine, self.name, self.most_choices = engine, name, most_choices
        self.root = root
        self.choices = 0
        """How many are under way."""
        self.closing = asyncio.Event()
        """Set it to end the requests under way, and the server."""
        vocabulary = vocabulary or Vocabulary(chat, engine.stop_ids)
        self._planner = Planner(chat, vocabulary, engine.capacity, prompt or PromptConfig())
        self._stored = cachetools.LRUCache[str, list[Json]](_STORED_CHARACTERS, lambda each: len(str(each)))
        self._storing = threading.Lock()

    def check_name(self, name: str | None) -> None:
        if name not in (None, self.name):
            message = f"The model {str(name)[:200]!r} does not exist. Set `model` to {self.name!r}."
            raise ApiError(message, "model", status=404, code="model_not_found")

    def read(self, kind: type[AnyRequest], body: bytes) -> Answer:
        """`plan` for a request's body."""
        return self.plan(kind.read(body))

    def plan(self, request: AnyRequest) -> Answer:
        """An answer that is yet to be sampled. Tokenizing takes time, so this may run on any thread."""
        self.check_name(request.model)
        if isinstance(request, ResponsesRequest):
            return self._plan_response(request)
        planner = self._planner
        count = request.n * (len(request.prompt) if isinstance(request, TextRequest) else 1)
        if count > self.most_choices:
            message = f"The request has {count} choices, and this server takes {self.most_choices}. Split it."
            raise ApiError(message, "n" if request.n > 1 else "prompt")
        jobs = planner.for_chat(request) if isinstance(request, ChatRequest) else planner.for_text(request)
        return Answer(request, [Transcript(job, planner.vocabulary) for job in jobs], self.name)

    @contextlib.contextmanager
    def generating(
        self, answer: Answer, on_progress: Callable[[], None] = lambda: None
    ) -> Iterator[asyncio.Future]:
        """Admits an answer, and gives a future of its end. Leaving the block abandons the rest."""
        if self.choices + len(answer.transcripts) > self.most_choices:
            message = f"The queue is full, with {self.choices} choices under way. Try again shortly."
            raise ApiError(message, status=429, code="rate_limit_exceeded")
        tasks = list(map(asyncio.create_task, self._work(answer, on_progress)))
        self.choices += len(tasks)
        for task in tasks:
            task.add_done_callback(self._release)
        everything = asyncio.gather(*tasks)
        everything.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody may wait.
        try:
            yield everything
        finally:
            for task in tasks:
                task.cancel()

    def _work(self, answer: Answer, on_progress: Callable[[], None]) -> list[Coroutine[None, None, None]]:
        """What samples the answer. Cancelling it frees the slots and the pages."""

        async def sample(transcript: Transcript) -> None:
            with self.engine.session(transcript.job.seed, transcript.job.temperature) as session:
                await generate(session, transcript, on_progress)

        return list(map(sample, answer.transcripts))

    def _plan_response(self, request: ResponsesRequest) -> Answer:
        with self._storing:
            earlier = self._stored.get(request.previous_response_id) if request.previous_response_id else []
        if earlier is None:
            message = "That response is not stored, or no longer. Send the whole conversation as `input`."
            raise ApiError(message, "previous_response_id", code="previous_response_not_found")
        messages = earlier + request.messages()

        def store(name: str, reply: Json) -> None:
            if request.store:
                with self._storing, contextlib.suppress(ValueError):  # It alone may be over the limit.
                    self._stored[name] = [*messages, reply]

        try:
            return ResponsesAnswer(self.plan(request.as_chat(messages)), request, self.name, store)
        except ApiError as error:
            raise renamed(error) from None

    def _release(self, _: asyncio.Task) -> None:
        self.choices -= 1
        if self.engine.failure:
            self.closing.set()
