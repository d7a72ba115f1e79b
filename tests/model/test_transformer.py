import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stagent_jax.model import QWEN3_30B_A3B, ModelConfig, Transformer, Yarn, rope
from stagent_jax.model.params import abstract_params, cast_for_inference, unstack_layers
from tests.support import sequences

CONFIG = ModelConfig(
    vocab_size=32,
    width=16,
    num_layers=2,
    num_heads=4,
    num_kv_heads=2,
    head_dim=8,
    mlp_width=12,
    num_experts=4,
    top_k=2,
    rope_theta=1e4,
    max_positions=64,
)
MODEL = Transformer(CONFIG)
TOKENS = np.random.default_rng(0).integers(0, 24, (2, 10))
LENGTHS = np.array([10, 6])
assert_close = functools.partial(np.testing.assert_allclose, atol=2e-5)


@functools.partial(jax.jit, static_argnums=0)
def logits_of(model, params, tokens):
    return model.apply({"params": params}, tokens)


@functools.partial(jax.jit, static_argnums=0)
def score(model, params, tokens):
    return model.apply({"params": params}, sequences(tokens, LENGTHS), 0.7, method="score")


@pytest.fixture(scope="module")
def params():
    rng = np.random.default_rng(1)

    def draw(path, leaf):
        return rng.standard_normal(leaf.shape, np.float32) / 4 + np.float32(path[-1].key == "scale")

    return jax.tree.map_with_path(draw, abstract_params(MODEL))


@pytest.fixture(scope="module")
def logits(params):
    return np.asarray(logits_of(MODEL, params, TOKENS))


def test_unrolled_layers_compute_what_scanned_ones_do(params, logits):
    assert_close(logits_of(MODEL.clone(scan=False), unstack_layers(params), TOKENS), logits)


def test_remat_changes_no_gradient(params):
    def gradient(model):
        return jax.jit(jax.grad(lambda p: jnp.mean(logits_of(model, p, TOKENS) ** 2)))(params)

    recomputed, kept = jax.device_get([gradient(MODEL), gradient(MODEL.clone(remat=False))])
    assert all(leaf.any() for leaf in jax.tree.leaves(kept))
    jax.tree.map(assert_close, recomputed, kept)


def test_a_token_changes_only_the_logits_from_it_on(params, logits):
    changed = TOKENS.copy()
    changed[0, 4] += 1
    differs = np.abs(np.asarray(logits_of(MODEL, params, changed)) - logits).max(-1) > 1e-5
    assert differs.tolist() == [[False] * 4 + [True] * 6, [False] * 10]


@pytest.mark.parametrize("valid_vocab", [None, 24])
def test_scores_are_the_log_softmax_of_the_logits_at_a_temperature(params, logits, valid_vocab):
    scored = jax.device_get(score(MODEL.clone(valid_vocab=valid_vocab), params, TOKENS))
    scaled = logits[:, :-1, :valid_vocab] / 0.7
    logprobs = scaled - np.log(np.exp(scaled).sum(-1, keepdims=True))
    of_next = np.take_along_axis(logprobs, TOKENS[:, 1:, None], -1)[..., 0]
    entropy = -(np.exp(logprobs) * logprobs).sum(-1)
    for row, length in enumerate(LENGTHS):
        assert_close(scored.logprobs[row, :length], [0, *of_next[row, : length - 1]])
        assert_close(scored.entropy[row, :length], [0, *entropy[row, : length - 1]])


def test_ids_that_pad_the_vocabulary_get_no_probability(params):
    hidden = np.ones(CONFIG.width, np.float32)
    logits = MODEL.clone(valid_vocab=24).apply({"params": params}, hidden, method="logits")
    assert np.isneginf(np.asarray(logits)).tolist() == [False] * 24 + [True] * 8


def test_router_load_counts_only_the_tokens_within_each_length(params):
    load = np.asarray(score(MODEL, params, TOKENS).router.load)
    assert load.sum(-1).tolist() == [[20, 12]] * CONFIG.num_layers


def test_a_bfloat16_model_gives_float32_logits_that_casting_its_weights_does_not_change(params, logits):
    model = MODEL.clone(dtype=jnp.bfloat16)
    half = np.asarray(logits_of(model, params, TOKENS))
    assert half.dtype == np.float32
    assert (half != half.astype(jnp.bfloat16)).mean() > 0.9  # Never rounded on the way.
    assert 0 < np.median(np.abs(half - logits)) < 0.05
    assert_close(logits_of(model, cast_for_inference(model, params), TOKENS), half)


def test_yarn_keeps_fast_pairs_slows_slow_ones_and_scales_both():
    # Over 1,000 positions the four pairs turn 159, 16, 1.6 and 0.16 times: the ramp runs from pair 0 to 3.
    config = CONFIG.model_copy(update={"yarn": Yarn(factor=4, original_max_positions=1000)})
    cos, sin = jax.device_get(jax.jit(lambda: rope.rotation(config, jnp.array([[1]])))())
    np.testing.assert_allclose(np.arctan2(sin, cos).ravel(), [1, 0.1 * 0.75, 0.01 * 0.5, 0.001 / 4], 1e-5)
    assert_close(np.hypot(sin, cos), 1 + 0.1 * math.log(4))


def test_qwen3_30b_a3b_has_30_5_billion_parameters_and_3_3_billion_active():
    shapes = abstract_params(Transformer(QWEN3_30B_A3B))
    total = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    experts = sum(leaf.size for name, leaf in shapes["layers"]["mlp"].items() if name.startswith("expert"))
    active = total - experts + experts * QWEN3_30B_A3B.top_k // QWEN3_30B_A3B.num_experts
    assert (total // 10**8, active // 10**8) == (305, 33)
