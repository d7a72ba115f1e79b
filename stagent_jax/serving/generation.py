"""Draws one choice through the engine, freely or under a grammar."""

import dataclasses
from collections.abc import Callable

import numpy as np

from stagent_jax.agent.parsing import END_THINK, THINK
from stagent_jax.sampling import Completion, Engine
from stagent_jax.serving.grammar import next_tokens
from stagent_jax.serving.transcript import Transcript


async def generate(engine: Engine, transcript: Transcript, on_progress: Callable[[], None]) -> None:
    """Fills `transcript` to its end. Cancelling it frees the slot and the pages."""
    job, vocabulary, tokens = transcript.job, transcript.vocabulary, transcript.tokens

    async def draw(allowed: np.ndarray | None, count: int = 0, until: str = "") -> None:
        start = len(tokens)

        def watch(drawn: Completion) -> bool:
            on_progress()
            for index in range(len(tokens) - start, len(drawn.tokens)):
                transcript.add(drawn.tokens[index], drawn.odds[index] if drawn.odds else None)
                if transcript.finish or (until and transcript.has_just_written(until)):
                    return True
            return False

        shaping = dataclasses.replace(job.shaping, allowed=allowed)
        await session.generate(
            job.prompt + tokens, count or job.max_tokens - start, shaping=shaping, watch=watch
        )

    with engine.session(job.seed, job.temperature) as session:
        if job.grammar is None:
            return await draw(job.shaping.allowed)
        # A grammar's mask depends on the token before, so it draws one a dispatch. Reasoning is spared that.
        matcher, reasons = job.grammar.deep_copy(), job.reasoning == "open"
        if job.reasoning == "optional":
            think, allowed = vocabulary.added[THINK], next_tokens(matcher)
            allowed[think // 8] |= 1 << think % 8
            await draw(allowed, 1)
            if not (reasons := tokens == [think]):
                matcher.consume_token(tokens[-1])
        if reasons and not transcript.finish:
            await draw(vocabulary.without(vocabulary.stop_ids), until=END_THINK)
        while not transcript.finish:
            await draw(next_tokens(matcher), 1)
            matcher.consume_token(tokens[-1])
        return None
