"""Times random prompts through the engine and through transformers, for `decode` and `prefill`."""

import asyncio
import contextlib
import dataclasses
import functools
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

from experiments.bench import synthetic
from experiments.bench.harness import Harness
from stagent_jax.errors import RunError
from stagent_jax.model import ModelConfig, Transformer
from stagent_jax.model.params import abstract_params, cast_for_inference
from stagent_jax.sampling import Engine, EngineConfig


@dataclasses.dataclass(frozen=True)
class Workload:
    model: ModelConfig
    batch: int
    length: int
    steps: int
    """Tokens decoded after each prompt's first."""
    repeats: int
    prefill_rows: int
    """The most prompts that we prefill in one dispatch."""

    def prompts(self) -> np.ndarray:
        """Returns a batch to warm up with, and one for each repeat. No two prompts share a prefix."""
        tokens = synthetic.random_tokens(self.model, 1 + self.repeats, self.batch, self.length)
        tokens[..., 0] = np.arange(tokens[..., 0].size).reshape(-1, self.batch)
        return tokens


FULL = Workload(synthetic.QWEN, batch=64, length=1024, steps=64, repeats=3, prefill_rows=16)
SMALL = Workload(synthetic.TOY, batch=4, length=16, steps=4, repeats=1, prefill_rows=2)


def compare(harness: Harness, work: Workload) -> tuple[dict[str, float], dict[str, float]]:
    """Returns our seconds and the peer's, for the whole `prefill` and for one `step` of decoding."""
    peer = (synthetic.for_transformers(work.model), work.prompts(), work.steps)
    return harness.ours(measure, work), harness.peer("generation", *peer)


async def measure(work: Workload) -> dict[str, float]:
    model = Transformer(work.model, jnp.bfloat16, scan=False)
    abstract = jax.eval_shape(functools.partial(cast_for_inference, model), abstract_params(model))
    capacity = work.length + 1 + work.steps
    config = EngineConfig(
        slots=work.batch,
        cache_tokens=work.batch * (capacity + EngineConfig().page_size) * 5 // 4,  # No prompt has to wait.
        prefill_rows=min(work.batch, work.prefill_rows),
        prefill_chunk=work.length,
    )
    async with Engine(
        model, synthetic.random_weights(abstract), config, capacity=capacity, donate=True
    ) as engine:
        _, *timed = [await _generate(engine, prompts.tolist(), work.steps) for prompts in work.prompts()]
    return {name: statistics.median(each[name] for each in timed) for name in timed[0]}


async def _generate(engine: Engine, sequences: list[list[int]], steps: int) -> dict[str, float]:
    """Times prefill and decode apart: all prompts get their first token before any goes on."""

    async def extend(count: int) -> float:
        start = time.perf_counter()
        replies = await asyncio.gather(
            *(session.generate(tokens, count) for session, tokens in zip(sessions, sequences, strict=True))
        )
        for tokens, reply in zip(sequences, replies, strict=True):
            tokens += reply.tokens
        return time.perf_counter() - start

    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(engine.session(seed)) for seed in range(len(sequences))]
        seconds, before = {"prefill": await extend(1)}, engine.counts.copy()
        seconds["step"] = await extend(steps) / steps
    decoding = engine.counts - before
    if before["shared"] or decoding["prefilled"] or decoding["decoded"] != steps * len(sequences):
        raise RunError(f"The engine did other work than was to be timed: {before}, then {decoding}.")
    return seconds
