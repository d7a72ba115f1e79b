"""Small models and stand-ins that several test folders share."""

import contextlib
import functools

import jax
import numpy as np

from stagent_jax.model import MeshConfig, ModelConfig, Transformer, make_mesh, sharding
from stagent_jax.model.params import abstract_params
from stagent_jax.model.transformer import Trees
from stagent_jax.rollout import Group
from stagent_jax.trajectory import Score, Trajectory

TINY = ModelConfig(
    vocab_size=64,
    width=32,
    num_layers=2,
    num_heads=8,
    num_kv_heads=8,
    head_dim=4,
    mlp_width=16,
    num_experts=8,
    top_k=2,
    rope_theta=1e4,
    max_positions=512,
)
TINY_GQA = TINY.model_copy(update={"num_kv_heads": 2})


@functools.cache
def weights(config=TINY_GQA, seed=0):
    """Host arrays, which no donation can delete."""
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        return np.float32(random.normal(path[-1].key == "scale", 0.2, leaf.shape))

    return jax.tree.map_with_path(draw, abstract_params(Transformer(config)))


def on_mesh(model, params, **axes):
    mesh = make_mesh(MeshConfig(**{"fsdp": 1, **axes}))
    return model.clone(mesh=mesh), jax.device_put(params, sharding.param_shardings(params, mesh))


def group(rewards=(1.0, 0.0), *, query="q", version=0, lengths=None, seed=0):
    """Scored episodes of random tokens, of which the first three are the prompt."""
    random = np.random.default_rng(seed)
    trajectories = []
    for reward, length in zip(rewards, lengths or [5] * len(rewards), strict=True):
        trajectory = Trajectory(score=Score(reward=reward, note="no judge"))
        trajectory.add_context(random.integers(64, size=3).tolist())
        trajectory.add_sampled(random.integers(64, size=length).tolist(), [-4.0] * length, [version] * length)
        trajectories.append(trajectory)
    return Group({"query": query}, trajectories)


@contextlib.contextmanager
def compilations():
    """Collects the name of each program that XLA compiles within the block."""
    names = []

    def listen(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def sequences(tokens, lengths):
    """Right-padded rows of one sequence each, as `Transformer.score` takes them."""
    index, lengths = np.broadcast_to(np.arange(tokens.shape[1]), tokens.shape), np.array(lengths)[:, None]
    real = index < lengths
    ends = np.where(real, lengths, index + 1)
    return Trees(tokens, np.where(real, index, -1), ends, np.maximum(index - 1, 0), real & (index > 0))
