"""Random weights, batches and rewards, for the benchmarks that need only a model's shapes."""

import functools
import importlib.resources
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.bench.peers import even_fraction
from stagent_jax.model import QWEN3_30B_A3B, ModelConfig, Transformer, hf_config
from stagent_jax.model.sharding import PyTree
from stagent_jax.training import BatchConfig, Learner, LossConfig, OptimizerConfig, Trainer, policy_objective
from stagent_jax.training.batching import Minibatch
from stagent_jax.trajectory import Group, Row, Score, Trajectory

SEED = str(importlib.resources.files("configs") / "seed")
"""The folder of the demo's checkpoint and tokenizer."""

QWEN = QWEN3_30B_A3B.model_copy(update={"stop_ids": ()})
"""Without a stop token, every reply has the length that is asked for."""

TOY = ModelConfig(
    vocab_size=256,
    width=32,
    num_layers=1,
    num_heads=2,
    num_kv_heads=1,
    head_dim=16,
    mlp_width=16,
    num_experts=8,
    top_k=2,
    rope_theta=1e4,
    max_positions=512,
)


def random_weights(abstract: PyTree) -> PyTree:
    """Returns weights of these shapes and types, from the distribution that transformers starts with.

    Each is made by itself and in its own type, so a model may fill most of the device.
    """
    leaves, tree = jax.tree.flatten_with_path(abstract)
    return jax.tree.unflatten(
        tree,
        [
            jnp.ones(leaf.shape, leaf.dtype)
            if path[-1].key == "scale"
            else _normal(seed, leaf.shape, leaf.dtype)
            for seed, (path, leaf) in enumerate(leaves)
        ],
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _normal(seed: int, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return 0.02 * jax.random.normal(jax.random.key(seed), shape, dtype)


def for_transformers(config: ModelConfig) -> dict[str, Any]:
    return hf_config.to_files(config, "bfloat16")["config.json"]


def random_tokens(config: ModelConfig, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(config.vocab_size, size=shape)


def reward(row: Row, trajectory: Trajectory) -> float:
    """The peers' reward, as a `reward.function`."""
    return even_fraction(trajectory.tokens[trajectory.mask].tolist()) if trajectory.mask.any() else 0.0


def make_learner(model: Transformer, state_dtype: str = "float32") -> Learner:
    """Returns a GSPO learner with random weights. They and Adam's moments are in `state_dtype`."""
    # One minibatch is trained many times, which GSPO's own range would clip to no gradient.
    objective = policy_objective(LossConfig(clip_low=1, clip_high=1e9))
    trainer = Trainer(model, objective, OptimizerConfig(), steps=1, param_dtype=jnp.dtype(state_dtype))
    return Learner(trainer, trainer.init(random_weights(trainer.abstract_state.params)))


def minibatch(learner: Learner, tokens: np.ndarray, prompt: int = 1) -> Minibatch:
    """Returns RL episodes of these tokens, trained from `prompt` on, in one pass."""
    rows, length = tokens.shape
    episodes = [Trajectory(score=Score(reward=(-1) ** row)) for row in range(rows)]
    for episode, ids in zip(episodes, tokens.tolist(), strict=True):
        episode.add_context(ids[:prompt])
        episode.add_sampled(ids[prompt:], [-10.0] * (length - prompt), [0] * (length - prompt))
    group, config = (
        Group({}, episodes),
        BatchConfig(minibatches=1, microbatch=rows, length_step=min(length, 512)),
    )
    return learner.make_batch([group], [group.rewards], config)[0]
