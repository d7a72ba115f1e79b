import asyncio

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stagent_jax.sampling import Shaping
from tests.sampling.test_engine import engine_for, full_forward, generate, prompt

pytestmark = pytest.mark.anyio


async def test_a_shaped_turn_has_the_models_own_odds_and_changes_no_neighbours_draws():
    async def shaped():
        with engine.session(1, 1.5) as session:
            return await session.generate(prompt(6), 10, shaping=Shaping(top_k=2, raw_logprobs=True))

    async with engine_for() as engine:
        alone = await generate(engine, prompt(5), 10)
        beside, drawn = await asyncio.gather(generate(engine, prompt(5), 10), shaped())
    assert beside.tokens == alone.tokens and not beside.raw_logprobs and len(drawn.raw_logprobs) == 10
    for token, raw_logprobs, logprobs in zip(
        drawn.tokens, drawn.raw_logprobs, full_forward(prompt(6) + drawn.tokens)[5:], strict=False
    ):
        assert (
            raw_logprobs.top_ids == np.argsort(-logprobs)[:20].tolist() and token in raw_logprobs.top_ids[:2]
        )
        assert_allclose(
            [raw_logprobs.logprob, *raw_logprobs.top_logprobs],
            logprobs[[token, *raw_logprobs.top_ids]],
            atol=1e-4,
        )
