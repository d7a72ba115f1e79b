"""Samples one choice through the engine, freely or under a grammar."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import numpy as np
from llguidance import LLMatcher

from stagent_jax.agent.parsing import END_THINK, THINK
from stagent_jax.sampling import Completion, Shaping
from stagent_jax.sampling.engine import Watcher
from stagent_jax.serving.grammar import next_tokens
from stagent_jax.serving.transcript import Transcript


class Sampler(Protocol):
    """A `Session` of the engine, or something that passes its calls on to one."""

    async def generate(
        self, tokens: list[int], max_tokens: int, *, shaping: Shaping, watch: Watcher | None = None
    ) -> Completion: ...


async def generate(session: Sampler, transcript: Transcript, on_progress: Callable[[], None]) -> None:
    """Fills `transcript` to its end."""
    job, writer = transcript.job, _Writer(session, transcript, on_progress)
    if job.grammar is None:
        await writer.sample(job.shaping.allowed)
        return
    # A grammar's mask depends on the token before, so each takes a dispatch. Free text is spared that.
    matcher = job.grammar.deep_copy()
    if job.may_speak:
        await writer.speak(matcher)
    else:
        await writer.reason()
    while not transcript.finish:
        await writer.sample(next_tokens(matcher), 1)
        matcher.consume_token(transcript.tokens[-1])


@dataclasses.dataclass(frozen=True)
class _Writer:
    session: Sampler
    transcript: Transcript
    on_progress: Callable[[], None]

    async def sample(self, allowed: np.ndarray | None, count: int = 0, until: str = "") -> None:
        """Samples `count` tokens, or up to a tag, or else to the end."""
        transcript, job, start = self.transcript, self.transcript.job, len(self.transcript.tokens)

        def watch(sampled: Completion) -> bool:
            self.on_progress()
            for index in range(len(transcript.tokens) - start, len(sampled.tokens)):
                transcript.add(
                    sampled.tokens[index], sampled.raw_logprobs[index] if sampled.raw_logprobs else None
                )
                if transcript.finish or (until and transcript.has_just_written(until)):
                    return True
            return False

        shaping, count = dataclasses.replace(job.shaping, allowed=allowed), count or job.max_tokens - start
        await self.session.generate(job.prompt + transcript.tokens, count, shaping=shaping, watch=watch)

    async def reason(self) -> None:
        """Lets the model think if it would when free, but not stop there.

        Offered beside a grammar's few tokens, `<think>` could win in a model that never reasons.
        """
        transcript, job, vocabulary = self.transcript, self.transcript.job, self.transcript.vocabulary
        if job.reasoning == "optional":
            free = await self.session.generate(job.prompt, 1, shaping=job.shaping)
            if free.tokens == [vocabulary.added[THINK]]:
                transcript.add(free.tokens[0], free.raw_logprobs[0] if free.raw_logprobs else None)
        if transcript.is_reasoning and not transcript.finish:
            endless, allowed = vocabulary.without(vocabulary.stop_ids), job.shaping.allowed
            await self.sample(endless if allowed is None else endless & allowed, until=END_THINK)

    async def speak(self, matcher: LLMatcher) -> None:
        """Lets the model write freely, until it opens a call outside its reasoning."""
        transcript, allowed = self.transcript, self.transcript.job.shaping.allowed
        opening = transcript.vocabulary.calls.opening
        await self.sample(allowed, until=opening)
        while transcript.is_reasoning and not transcript.finish:
            await self.sample(allowed, until=opening)
        matcher.consume_token(transcript.vocabulary.added[opening])
