"""The served model, apart from HTTP: it plans requests, admits them, and samples their choices together."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from stagent_jax.agent import ChatFormat
from stagent_jax.envs.prompt import PromptConfig
from stagent_jax.sampling import Engine
from stagent_jax.serving.answers import Answer
from stagent_jax.serving.generation import generate
from stagent_jax.serving.jobs import Planner
from stagent_jax.serving.requests import ApiError, ChatRequest, TextRequest
from stagent_jax.serving.transcript import Transcript
from stagent_jax.serving.vocabulary import Vocabulary


class Service:
    """Answers requests with an open engine.

    Args:
        name: What clients call the model.
        root: Tells these weights from others that are served under that name.
        prompt: How the model was trained to see its tools. The other fields are the clients' business.
        most_choices: How many may be under way, sampled or waiting for a slot. Further requests get a 429.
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
    ) -> None:
        self.engine, self.name, self.most_choices = engine, name, most_choices
        self.root = root
        self.choices = 0
        """How many are under way."""
        self.closing = asyncio.Event()
        """Set it to end the requests under way, and the server."""
        vocabulary = Vocabulary(chat, engine.stop_ids)
        self._planner = Planner(chat, vocabulary, engine.capacity, prompt or PromptConfig())

    def check_name(self, name: str | None) -> None:
        if name not in (None, self.name):
            message = f"The model {str(name)[:200]!r} does not exist. Set `model` to {self.name!r}."
            raise ApiError(message, "model", status=404, code="model_not_found")

    def plan(self, request: ChatRequest | TextRequest) -> Answer:
        """An answer that is yet to be sampled. Tokenizing takes time, so this may run on any thread."""
        self.check_name(request.model)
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
        tasks = [asyncio.create_task(generate(self.engine, each, on_progress)) for each in answer.transcripts]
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

    def _release(self, _: asyncio.Task) -> None:
        self.choices -= 1
        if self.engine.failure:
            self.closing.set()
