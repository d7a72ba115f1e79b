import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stagent_jax.model import ModelConfig, moe
from stagent_jax.model.moe import Experts, MoE, run_all_experts, run_chosen_experts, run_gathered_experts

COUNT, WIDTH, MLP = 4, 4, 6
CONFIG = ModelConfig(
    vocab_size=1,
    width=WIDTH,
    num_layers=1,
    num_heads=1,
    num_kv_heads=1,
    head_dim=2,
    mlp_width=MLP,
    num_experts=COUNT,
    top_k=2,
    rope_theta=1e4,
    max_positions=1,
)
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


EXPERTS = Experts(normal(0, COUNT, WIDTH, MLP), normal(1, COUNT, WIDTH, MLP), normal(2, COUNT, MLP, WIDTH))
IDENTITY = np.eye(WIDTH, dtype=np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _apply(layer, params, x, live):
    return layer.apply({"params": params}, x, live)


def route(x, live=None, *, router=IDENTITY, dtype=jnp.float32, **changes):
    """Runs the layer. By default a token's router logits are the token itself."""
    params = {"router": router} | {
        f"expert_{name}": weights for name, weights in zip(("gate", "up", "down"), EXPERTS, strict=False)
    }
    live = np.ones(x.shape[:2], bool) if live is None else live
    return jax.device_get(
        _apply(MoE(CONFIG.model_copy(update=changes), dtype), params, x.astype(dtype), live)
    )


def expert_output(index, x):
    gate = x @ EXPERTS.gate[index]
    return (gate / (1 + np.exp(-gate)) * (x @ EXPERTS.up[index])) @ EXPERTS.down[index]


@pytest.mark.parametrize(
    "sparse", [functools.partial(run_chosen_experts, backend="tiled"), run_gathered_experts]
)
def test_running_chosen_experts_equals_running_all_in_value_and_gradient(sparse):
    x, gates, cotangent = normal(3, 37, WIDTH), normal(4, 37, 2), normal(5, 37, WIDTH)
    chosen = np.random.default_rng(6).choice(
        [-1, 0, 1, 3, 5], (37, 2)
    )  # Expert 2 is idle; -1 and 5 are absent.

    @functools.partial(jax.jit, static_argnums=0)
    def value_and_gradients(run):
        value, pull_back = jax.vjp(
            lambda x, gates, experts: run(x, chosen, gates, experts), x, gates, EXPERTS
        )
        return value, pull_back(cotangent)

    jax.tree.map(assert_close, value_and_gradients(sparse), value_and_gradients(run_all_experts))


@pytest.mark.parametrize("length", [3, 200])
def test_no_token_is_dropped_when_all_choose_the_same_experts(length):
    x = normal(7, 1, length, WIDTH) / 10 + np.array([0, 2, 0, 1], np.float32)
    y, stats = route(x)
    first = 1 / (1 + np.exp(x[..., 3:] - x[..., 1:2]))
    assert_close(y, first * expert_output(1, x) + (1 - first) * expert_output(3, x))
    assert stats.load.tolist() == [[0, length, 0, length]]


def test_without_renormalising_the_gates_are_the_probabilities():
    x = np.log([[[0.1, 0.4, 0.2, 0.3]]])
    y, _ = route(x, normalize_top_k=False)
    assert_close(y, 0.4 * expert_output(1, x) + 0.3 * expert_output(3, x))


def test_routing_tells_apart_logits_that_bfloat16_cannot():
    router = np.diag(np.array([1, 1.0001, 1.0002, 1.0003], np.float32))
    y, stats = route(np.ones((1, 1, WIDTH)), router=router, dtype=jnp.bfloat16)
    assert y.dtype == jnp.bfloat16
    assert stats.load.tolist() == [[0, 0, 1, 1]]


def test_load_and_balance_on_worked_examples():
    left, right, certain = [0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 1e-9, 1e-9]
    _, stats = route(np.log([[left, right], [left, left], [certain, certain]]))
    assert stats.load.tolist() == [[1, 1, 1, 1], [2, 2, 0, 0], [2, 2, 0, 0]]
    assert_close(stats.balance, [1, 4 * (0.5 * 0.4 + 0.5 * 0.3), COUNT / CONFIG.top_k])


@pytest.mark.parametrize("length", [2, 200])
def test_padding_reaches_no_expert_and_no_statistic(length):
    x = np.log(np.full((3, length, WIDTH), [0.1, 0.2, 0.3, 0.4]))
    x[:, 0] = np.log([0.4, 0.3, 0.2, 0.1])
    live = np.arange(length) < np.array([[1], [1], [0]])
    y, stats = route(x, live)
    assert (y.any(-1) == live).all()
    assert stats.load.tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    assert_close(stats.balance, [1.4, 1.4, 0])


@pytest.mark.parametrize("spread", [8, 2], ids=["even", "all on this device"])
def test_a_device_sorts_only_its_own_experts_choices_and_drops_none(spread):
    random, sorted_rows = np.random.default_rng(0), set()
    x, gates, *weights = (np.float32(random.normal(size=x)) for x in [(40, 8), (40, 2), *[(2, 8, 8)] * 3])
    chosen = jnp.array(random.integers(spread, size=(40, 2)))  # This device has experts 0 and 1 of 8.

    def run(rows, *others):
        sorted_rows.add(len(rows))
        return moe.run_chosen_experts(rows, *others, backend="tiled")

    def results(function):
        def loss(x, gates, weights):
            return jnp.sin(function(x, chosen, gates, moe.Experts(*weights)) / 30).sum()

        return jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(x, gates, weights)

    actual = results(functools.partial(moe.run_local_choices, run, 4))
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-4), actual, results(moe.run_all_experts)
    )
    assert sorted_rows == {30}
