import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stagent_jax.sampling import Shaping
from stagent_jax.sampling.shaping import Shapings, narrow
from tests.sampling.test_engine import engine_for, generate, prompt

pytestmark = pytest.mark.anyio


def kept_by_sorting(logits, temperature, shaping, allowed):
    order = [token for token in np.argsort(-logits) if allowed[token]][: shaping.top_k or None]
    weights = np.exp((np.float64(logits[order]) - logits[order[0]]) / temperature)
    before = (np.cumsum(weights) - weights) / weights.sum()
    kept = ((before < shaping.top_p) | (shaping.top_p == 1)) & (weights >= shaping.min_p)
    return sorted({order[0], *np.array(order)[kept]})


def test_narrowing_keeps_what_a_sort_would():
    random, rows, size = np.random.default_rng(0), 200, 101
    logits, allowed = np.float32(random.normal(0, 2, (rows, size))), random.random((rows, size)) < 0.7
    heat = np.float32(random.uniform(0.5, 2, rows))
    shapings = [
        Shaping(
            allowed=np.packbits(mask, bitorder="little"),
            top_k=int(random.choice([0, 1, 7, 90, 10**12])),
            top_p=random.choice([0, 0.3, 0.9, 1]),
            min_p=random.choice([0, 0.1]),
        )
        for mask in allowed
    ]
    narrowed = jax.jit(narrow)(logits, heat, Shapings.of(dict(enumerate(shapings)), rows, size))
    for row, *case in zip(np.asarray(narrowed), logits, heat, shapings, allowed, strict=True):
        assert_array_equal(np.flatnonzero(np.isfinite(row)), kept_by_sorting(*case))


@pytest.mark.parametrize("lockstep", [False, True])
async def test_a_watcher_sees_each_dispatch_and_may_end_the_turn(lockstep):
    seen = []

    def watch(drawn):
        seen.append(len(drawn.tokens))
        return len(seen) == 2

    async with engine_for(lockstep=lockstep) as engine:
        whole = await generate(engine, prompt(5), 20)
        with engine.session(0) as session:
            part = await session.generate(prompt(5), 20, watch=watch)
            rest = await session.generate(prompt(5) + part.tokens, 12)
            assert seen == [4, 8] and part.tokens + rest.tokens == whole.tokens
            with pytest.raises(ZeroDivisionError):
                await session.generate(prompt(5), 20, watch=lambda _: 1 / 0)
        assert await generate(engine, prompt(5), 20) == whole
