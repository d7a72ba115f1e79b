"""The served model as one episode's harness sees it: it answers requests, and keeps them for training."""

import asyncio
import collections
import contextlib
import dataclasses
import sys
import time
import zlib
from collections.abc import Callable, Coroutine

import numpy as np
from absl import logging
from llguidance import LLMatcher

from stagent_jax.agent import Agent, ChatFormat
from stagent_jax.sampling import Session
from stagent_jax.serving.answers import Answer
from stagent_jax.serving.generation import generate
from stagent_jax.serving.jobs import Planner
from stagent_jax.serving.on_policy import OnPolicySampler
from stagent_jax.serving.requests import ApiError, ChatRequest, TextRequest
from stagent_jax.serving.service import AnyRequest, Service
from stagent_jax.serving.transcript import Transcript
from stagent_jax.serving.tree import Tree, Turn
from stagent_jax.serving.vocabulary import Vocabulary
from stagent_jax.trajectory import Message, Schemas, Seed, Status, Trajectory

_MOST_IN_VAIN = 100
"""How many requests may be abandoned, or get an empty reply, before all are refused."""
_PENALTIES = ("frequency_penalty", "presence_penalty", "repetition_penalty")
"""The server has none. Here they are ignored, as is all that would reshape the policy's distribution."""


@dataclasses.dataclass(frozen=True)
class _TreePlanner(Planner):
    tree: Callable[[], Tree]

    def _prompt(self, chat: ChatFormat, messages: list[Message], tools: Schemas) -> list[int]:
        return self.tree().prompt_for(chat, messages, tools)

    def _grammar(self, request: ChatRequest) -> LLMatcher | None:
        """Libraries ask for `strict` unbidden, so it is no reason to refuse training."""
        with contextlib.suppress(ApiError):
            return super()._grammar(request)
        for tool in request.tools:
            tool.function.strict = False
        return super()._grammar(request)


@dataclasses.dataclass(eq=False)
class _Attempt:
    """One request, and the choices that it was given."""

    digest: int
    """Of its prompt."""
    turns: list[Turn] = dataclasses.field(default_factory=list)
    is_abandoned: bool = False
    """Whether the client left before the answer was complete."""
    is_replaced: bool = False
    """Whether a retry has taken its place."""


class EpisodeService(Service):
    """Samples an episode's requests one at a time, on one session, within the agent's limits.

    A request that the limits leave no room for gets an empty reply that has run out of tokens. An error would
    end most harnesses, and a policy that rambles would then go unscored.

    Args:
        key: The episode's API key, which is taken out of what the harness sends.
    """

    def __init__(
        self, agent: Agent, vocabulary: Vocabulary, seed: Seed, temperature: float, key: str
    ) -> None:
        super().__init__(agent.engine, agent.chat, name="policy", vocabulary=vocabulary)
        self._planner = _TreePlanner(
            agent.chat, vocabulary, sys.maxsize, agent.config.prompt, lambda: self._tree
        )
        self.failure: Exception | None = None
        """A bug of ours, which the harness saw only as a 500."""
        self.refusal = ""
        """Why the last request that was refused was."""
        self._config, self._seed, self._temperature = agent.config, np.ravel(seed).tolist(), temperature
        self._key = key
        self.forget()
        self._one_at_a_time, self._idle_since = asyncio.Lock(), time.monotonic()
        self._held = contextlib.ExitStack()
        self._session: Session | None = None
        self._open_session()  # At once, so that a sampler in lockstep waits for the first request.

    @property
    def idle_seconds(self) -> float:
        """How long it has sampled nothing."""
        return 0.0 if self._one_at_a_time.locked() else time.monotonic() - self._idle_since

    def forget(self) -> None:
        """Starts the episode afresh."""
        self._tree, self._attempts = Tree(), list[_Attempt]()
        self._samples, self._in_vain = collections.Counter[int](), 0
        self._limit: Status | None = None

    def close_session(self) -> None:
        """Lets the sampler go on without this episode, until its next request."""
        self._held.close()
        self._session = None

    async def close(self) -> None:
        """Ends the requests under way."""
        self.closing.set()
        try:
            await self._one_at_a_time.acquire()
            self._one_at_a_time.release()
        finally:
            self.close_session()

    def trajectory(self) -> Trajectory:
        episode, is_cut = self._tree.trajectory(), any(turn.is_cut for turn in self._tree.turns[-1:])
        episode.status = self._limit or ("length" if is_cut else "answered")
        return episode

    def read(self, kind: type[AnyRequest], body: bytes) -> Answer:
        try:
            if kind is TextRequest:
                raise ApiError(
                    "A harness has /v1/chat/completions and /v1/responses. Use either.", status=404
                )
            if self._in_vain >= _MOST_IN_VAIN:
                raise ApiError("The episode is over its limits. Return its reward.", code="episode_over")
            return self.plan(kind.read(body.replace(self._key.encode(), b"<api_key>"), ignored=_PENALTIES))
        except ApiError as error:
            self.refusal = str(error)
            raise

    def _work(self, answer: Answer, on_progress: Callable[[], None]) -> list[Coroutine[None, None, None]]:
        return [self._answer(answer, on_progress)]

    async def _answer(self, answer: Answer, on_progress: Callable[[], None]) -> None:
        attempt = _Attempt(zlib.crc32(np.array(answer.transcripts[0].job.prompt).tobytes()))
        self._replace_earlier(attempt, answer.is_retry)
        try:
            async with self._one_at_a_time:
                if self.closing.is_set():
                    raise ApiError("The episode has ended.", status=410)
                answered = sum(bool(each.turns) and not each.is_replaced for each in self._attempts)
                for transcript in answer.transcripts:
                    if self._fit(transcript, has_turns=answered < self._config.max_turns):
                        await self._sample(answer, transcript, attempt, on_progress)
        except asyncio.CancelledError:
            attempt.is_abandoned = True
            if not answer.request.stream:  # Of a stream, the harness has read a part, and may go on from it.
                attempt.turns.clear()
                self._rebuild()
            raise
        except Exception as error:
            self.failure = self.failure if isinstance(error, ApiError) else error
            raise
        finally:
            self._in_vain += not attempt.turns

    def _replace_earlier(self, attempt: _Attempt, is_retry: bool) -> None:
        """Drops the equal request that timed out. Without a sign of that, both were meant."""
        same = [each for each in self._attempts if each.digest == attempt.digest and not each.is_replaced]
        lost = [each for each in same if each.is_abandoned] or (same if is_retry else [])
        used = (
            turn.opens(later.messages)
            for each in lost[-1:]
            for turn in each.turns
            for later in self._tree.turns
        )
        if lost and not any(used):
            lost[-1].is_replaced = True
            self._in_vain += bool(lost[-1].turns)
            self._rebuild()
        self._attempts.append(attempt)

    def _rebuild(self) -> None:
        self._tree = Tree(turn for each in self._attempts if not each.is_replaced for turn in each.turns)

    def _fit(self, transcript: Transcript, *, has_turns: bool) -> bool:
        """Cuts the reply's budget down to the room that is left. With none, it ends the reply."""
        job, config = transcript.job, self._config
        room = config.max_tokens - (size := self._tree.size_with(job.prompt))
        if has_turns and room > 0:
            transcript.job = dataclasses.replace(
                job, max_tokens=min(job.max_tokens, config.max_turn_tokens, room)
            )
            return True
        transcript.finish, self._limit = "length", "length" if has_turns else "turns"
        limit = (
            f"would have {size:,} tokens, and agent.max_tokens is {config.max_tokens:,}"
            if has_turns
            else f"has had agent.max_turns ({config.max_turns}) answers"
        )
        logging.log_first_n(logging.WARNING, "A harness gets an empty reply: its episode %s.", 3, limit)
        return False

    async def _sample(
        self, answer: Answer, transcript: Transcript, attempt: _Attempt, on_progress: Callable[[], None]
    ) -> None:
        session, prompt = self._open_session(), transcript.job.prompt
        session.reseed([*self._seed, attempt.digest, self._samples[attempt.digest]])
        self._samples[attempt.digest] += 1
        sampler = OnPolicySampler(session, len(prompt), self.engine.no_routes)
        try:
            await generate(sampler, transcript, on_progress)
        finally:
            self._idle_since = time.monotonic()
            if transcript.tokens and not attempt.is_replaced:
                assert isinstance(answer.request, ChatRequest)
                turn = _as_turn(transcript, sampler, *self._planner.conversation(answer.request))
                attempt.turns.append(turn)
                self._tree.add(turn)

    def _open_session(self) -> Session:
        if not self._session:
            self._session = self._held.enter_context(self.engine.session(self._seed, self._temperature))
        return self._session


def _as_turn(
    transcript: Transcript, sampler: OnPolicySampler, messages: list[Message], tools: Schemas
) -> Turn:
    reply, written = transcript.reply, sampler.written(transcript.tokens)
    written.drafted_calls = reply.drafted_calls
    calls = [
        {"type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in reply.calls
    ]
    more = {"reasoning_content": reply.reasoning, "tool_calls": calls}
    return Turn(
        messages=messages,
        tools=tools,
        reply={"role": "assistant", "content": reply.content} | {k: v for k, v in more.items() if v},
        prompt=transcript.job.prompt,
        written=written,
        is_cut=transcript.finish == "length",
        is_whole=bool(transcript.finish) and not transcript.met_stop_string,
    )
