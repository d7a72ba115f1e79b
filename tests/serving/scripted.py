import asyncio
import contextlib

import numpy as np

from stagent_jax.sampling import Completion


class ScriptedEngine(contextlib.AbstractAsyncContextManager):
    """Says its text, `steps` tokens at a time. If a mask forbids one, it says the last that it may."""

    capacity, failure = 4096, None

    def __init__(self, chat, text, steps=1, hang=False):
        self.script, self.stop_ids, self._steps, self._hang = chat.encode(text), (chat.end_id,), steps, hang
        self.occupancy = {"sessions": 0, "pages": 0}

    async def __aexit__(self, *_):
        pass

    @contextlib.contextmanager
    def session(self, seed, temperature):
        self.occupancy["sessions"] += 1
        try:
            yield _Session(self)
        finally:
            self.occupancy["sessions"] -= 1


class _Session:
    def __init__(self, engine):
        self._engine, self._start = engine, None

    async def generate(self, tokens, max_tokens, *, shaping, watch=lambda _: False):
        engine, drawn = self._engine, Completion()
        self._start = self._start or len(tokens)
        script = [*engine.script, *engine.stop_ids * (not engine._hang)][len(tokens) - self._start :]
        for token in (script or engine.stop_ids)[:max_tokens]:
            if shaping.allowed is not None:
                allowed = np.flatnonzero(np.unpackbits(shaping.allowed, bitorder="little"))
                token = token if token in allowed else int(allowed[-1])
            drawn.tokens.append(token)
            if len(drawn.tokens) % engine._steps == 0:
                if watch(drawn):
                    return drawn
                await asyncio.sleep(0)
        if not watch(drawn) and engine._hang:
            await asyncio.Event().wait()
        return drawn
