"""How full the 30B configs' training rows are, on simulated episodes. Nothing is run or timed."""

import importlib
import math
from typing import NamedTuple

import jax
import numpy as np

from experiments.bench.harness import Harness
from experiments.bench.results import Result, Target
from stagent_jax.training import BatchConfig
from stagent_jax.training.batching import policy_minibatches
from stagent_jax.trajectory import Group, Score, Trajectory

CHIPS = {"qwen3_30b_a3b": 64, "qwen3_30b_a3b_v6e": 128, "qwen3_30b_a3b_lora": 4, "qwen3_30b_a3b_lora_gpu": 1}
SYSTEM, QUERY, OWN = 2295, 79, 305
"""A travel episode's mean tokens in Qwen's vocabulary, with the ten schemas and no reasoning."""
_SIGMA = 0.5
"""Of the log-normal lengths of episodes' own tokens."""


class Packed(NamedTuple):
    real: float
    """The fraction of the rows' positions that are not padding."""
    saving: float
    """The episodes' tokens for each position."""
    shapes: int


def run(harness: Harness) -> list[Result]:
    results = []
    for name in CHIPS:
        for reasoning in (0,) if harness.small else (0, 1000, 4000):
            packed = real_fraction(f"configs.{name}", reasoning, steps=1 if harness.small else 10)
            work = f"Real tokens, {name}, {reasoning:,} of reasoning"
            note = f"{packed.saving:.2g} tokens are trained for each position, in {packed.shapes} shape(s)."
            results.append(Result(work, "%", 100 * packed.real, target=Target("ours", ">=", 90), note=note))
    return results


def real_fraction(module: str, reasoning: int, steps: int) -> Packed:
    config, random = importlib.import_module(module).get_config(), np.random.default_rng(0)
    shards = CHIPS[module.removeprefix("configs.")] // config.mesh.tensor
    mesh = jax.sharding.AbstractMesh((shards, 1, 1), ("data", "fsdp", "expert"))
    shape, batch = (config.rollout.queries, config.rollout.group_size), BatchConfig(**config.batch)
    real = positions = trained = 0
    lengths = set()
    for _ in range(steps):
        own = random.lognormal(math.log(OWN + reasoning) - _SIGMA**2 / 2, _SIGMA, shape)
        own = np.minimum(own, config.agent.max_tokens - SYSTEM - QUERY).astype(int)
        groups = [travel_group(random, row) for row in own]
        for minibatch in policy_minibatches(groups, np.ones(shape), batch, mesh):  # type: ignore[arg-type]
            lengths |= {each.trees.tokens.shape for each in minibatch}
            for each in minibatch:
                real, positions = real + np.sum(each.trees.positions >= 0), positions + each.trees.tokens.size
                trained += each.lengths.sum()
    return Packed(float(real / positions), float(trained / positions), len(lengths))


def travel_group(random: np.random.Generator, own: np.ndarray) -> Group:
    """Episodes of random tokens with these lengths, after one query and the system message of all groups."""
    prompt = [*range(SYSTEM), *random.integers(100_000, size=QUERY)]
    episodes = [Trajectory(score=Score(reward=member % 2)) for member in range(len(own))]
    for episode, length in zip(episodes, own, strict=True):
        episode.add_context(prompt)
        episode.add_sampled(random.integers(100_000, size=length).tolist(), [-10.0] * length, [0] * length)
    return Group({}, episodes)
