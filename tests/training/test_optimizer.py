import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from stagent_jax import InputError
from stagent_jax.model import MeshConfig, Transformer, make_mesh
from stagent_jax.training import OptimizerConfig, Trainer, sft_objective
from stagent_jax.training.optimizer import make_optimizer, make_schedule
from tests.library.support import SHAPES


def first_update(kind, gradient, params=None, **fields):
    config = OptimizerConfig(kind=kind, learning_rate=0.1, max_grad_norm=1e9, **fields)
    optimizer, params = make_optimizer(config, make_schedule(config, 1)), params or gradient
    return jax.jit(optimizer.update)(gradient, optimizer.init(params), params)[0]


def muon_in_float64(matrix):
    x = matrix.astype(np.float64) / np.linalg.norm(matrix)
    for _ in range(5):
        x = 3.4445 * x + (-4.775 * x @ x.T + 2.0315 * x @ x.T @ x @ x.T) @ x
    return -0.1 * 0.2 * max(matrix.shape) ** 0.5 * x


def test_muon_updates_each_layers_and_experts_matrix_alone_and_the_rest_as_adamw():
    matrices = {"up": (2, 4, 6), "expert_down": (2, 3, 6, 4), "query": (2, 4, 2, 3), "out": (2, 2, 3, 4)}
    others = {"scale": (2, 4), "query_bias": (2, 2, 3), "embedding": (5, 4), "head": (5, 4)}
    rng = np.random.default_rng(0)
    gradient = {name: rng.normal(size=shape).astype("f4") for name, shape in (matrices | others).items()}
    muon, adamw = first_update("muon", gradient), first_update("adamw", gradient)
    for name in matrices:
        shape = (-1, 4, 6) if name in ("up", "query") else (-1, 6, 4)
        expected = [muon_in_float64(each) for each in gradient[name].reshape(shape)]
        np.testing.assert_allclose(muon[name].reshape(shape), expected, atol=1e-5)
    for name in others:
        np.testing.assert_allclose(muon[name], adamw[name], rtol=1e-6)


def test_a_users_optimizer_gets_the_decay_and_the_final_norms_factor():
    ones = {"up": jnp.ones(1), "final_norm": {"scale": jnp.ones(1)}}
    update = first_update("optax:sgd", ones, weight_decay=0.5, final_norm_factor=3)
    assert (update["up"][0], update["final_norm"]["scale"][0]) == pytest.approx((-0.15, -0.3))


def state_of(kind):
    mesh = make_mesh(MeshConfig(data=-1, fsdp=2, tensor=2))
    model = Transformer(SHAPES, mesh=mesh)
    return Trainer(model, sft_objective, OptimizerConfig(kind=kind), steps=1).abstract_state


@pytest.mark.parametrize("kind", ["muon", "optax:lion"])
def test_state_is_sharded_as_the_weights_are(kind):
    state = state_of(kind)
    wanted = {path[-1]: leaf.sharding for path, leaf in jax.tree.leaves_with_path(state.params)}
    found = [(path[-1], leaf) for path, leaf in jax.tree.leaves_with_path(state.opt_state) if leaf.ndim > 1]
    assert len(found) > 7 and all(leaf.sharding == wanted[name] for name, leaf in found)


def test_factored_state_fits_the_mesh():
    state = state_of(lambda rate: optax.adafactor(rate, min_dim_size_to_factor=2))
    assert all(leaf.sharding.shard_shape(leaf.shape) for leaf in jax.tree.leaves(state) if leaf.ndim)


def each_leaf(function):
    return lambda rate: optax.stateless_with_tree_map(lambda gradient, _: function(gradient))


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (lambda: optax.sgd(1), "failed with TypeError"),
        (lambda rate: None, "returned a NoneType"),
        (each_leaf(lambda g: -g.sum()), "another shape"),
        (each_leaf(lambda g: -g / abs(g)), "not finite"),
        (lambda rate: optax.scale_by_adam(), "climbs"),
        (lambda rate: optax.noisy_sgd(rate, key=0), "random key"),
    ],
)
def test_a_wrong_optimizer_is_refused_by_name(kind, fault):
    with pytest.raises(InputError, match=f"optimizer.kind .*{fault}"):
        state_of(kind)
