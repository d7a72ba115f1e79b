import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stagent_jax import losses
from stagent_jax.model import Transformer
from stagent_jax.rollout import Group
from stagent_jax.sampling import Engine, EngineConfig
from stagent_jax.training import (
    BatchConfig,
    Learner,
    LossConfig,
    OptimizerConfig,
    Trainer,
    policy_objective,
    sft_minibatch,
    sft_objective,
)
from stagent_jax.training.batching import policy_minibatches
from stagent_jax.training.optimizer import make_optimizer, make_schedule
from stagent_jax.trajectory import Score, Trajectory
from tests.support import TINY, group, on_mesh, sequences, weights

MODEL = Transformer(TINY, valid_vocab=64)
GROUPS = [
    group([1.0, 0.0, 0.5, None], lengths=[2, 21, 9, 4], seed=0),
    group([0.2, 0.9, 0.1, 0.4], lengths=[17, 3, 28, 11], seed=1),
]
ADVANTAGES = np.asarray(losses.group_advantages([each.rewards for each in GROUPS]))


@functools.cache
def rl_trainer(model):
    return Trainer(model, policy_objective(LossConfig(kl=0.1)), OptimizerConfig(), steps=1, balance=0.1)


def learner_of(trainer, params):
    return Learner(trainer, trainer.init(params))


def rl_minibatch(learner, microbatch=8):
    shapes = BatchConfig(minibatches=1, microbatch=microbatch, length_step=32)
    (minibatch,) = learner.make_batch(GROUPS, ADVANTAGES, shapes)
    minibatch[:] = [batch._replace(reference_logprobs=-4.0 * batch.trees.wanted) for batch in minibatch]
    return minibatch


def rl_gradient(model, params, microbatch=8):
    learner = learner_of(rl_trainer(model), params)
    minibatch = rl_minibatch(learner, microbatch)
    assert len(minibatch) == (1 if microbatch > 2 else 2) or model.mesh
    return learner.gradient(minibatch)


@functools.cache
def on_one_device():
    return rl_gradient(MODEL, weights(TINY))


def assert_same(result, expected):
    assert result[1] == pytest.approx(expected[1], rel=1e-4, abs=1e-6)
    for got, wanted in zip(jax.tree.leaves(result[0]), jax.tree.leaves(expected[0]), strict=True):
        assert np.abs(wanted).max() > 0
        assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize(
    "axes",
    [{"data": 8}, {"fsdp": 8}, {"expert": 8}, {"tensor": 8}, {"fsdp": 2, "expert": 2, "tensor": 2}],
    ids=lambda axes: "-".join(axes),
)
def test_loss_and_gradients_on_eight_devices_match_one(axes):
    model, params = on_mesh(MODEL, weights(TINY), **axes)
    assert_same(rl_gradient(model, params), on_one_device())


def test_loss_and_gradients_do_not_depend_on_the_microbatch():
    assert_same(rl_gradient(MODEL, weights(TINY), microbatch=2), on_one_device())


def test_packed_sft_has_the_loss_and_gradient_of_each_conversation_alone():
    examples = [(each.tokens, each.mask) for group in GROUPS for each in group.trajectories]
    minibatch = sft_minibatch(examples, BatchConfig(microbatch=3, length_step=32), None)
    assert len(minibatch) == 2 and max(np.count_nonzero(batch.lengths) for batch in minibatch) >= 3
    trainer = Trainer(MODEL, sft_objective, OptimizerConfig(), steps=1)
    gradient, metrics = learner_of(trainer, weights(TINY)).gradient(minibatch)

    tokens, mask = (
        np.array([np.pad(row, (0, 32 - len(row))) for row in rows]) for rows in zip(*examples, strict=True)
    )

    def mean_over_marked_tokens(params):
        logprobs = jax.nn.log_softmax(MODEL.apply({"params": params}, tokens))
        return (
            -(jax.nn.one_hot(tokens[:, 1:], TINY.vocab_size) * logprobs[:, :-1]).sum(-1)[mask[:, 1:]].mean()
        )

    loss, expected = jax.jit(jax.value_and_grad(mean_over_marked_tokens))(weights(TINY))
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    jax.tree.map(lambda ours, plain: assert_allclose(ours, plain, atol=1e-5), gradient, expected)


def test_an_unscored_episode_leaves_the_batch_and_its_denominator():
    ((batch,),) = policy_minibatches(GROUPS, ADVANTAGES, BatchConfig(minibatches=1), None)
    assert_allclose(batch.weight[0, :8], [1 / 7] * 7 + [0])
    assert sorted(batch.mask[0, :8].sum(1)) == [0, 2, 3, 9, 11, 17, 21, 28]


def test_skipping_episodes_without_advantage_changes_neither_loss_nor_gradient():
    trainer = Trainer(MODEL, policy_objective(LossConfig()), OptimizerConfig(), steps=1)
    shapes, advantages = BatchConfig(minibatches=1, microbatch=3, length_step=32), ADVANTAGES * [[0], [1]]
    learner = learner_of(trainer, weights(TINY))
    (full,), (short,) = (
        learner.make_batch(GROUPS, advantages, shapes, skip_zeros=on) for on in (False, True)
    )
    assert (len(full), len(short)) == (2, 1)
    results = [learner.gradient(minibatch) for minibatch in (full, short)]
    assert_same(*((gradient, metrics["loss"]) for gradient, metrics in results))


def test_stale_episodes_are_reweighted_and_not_clipped():
    _, metrics = on_one_device()  # The stored sampler log-probs are of another policy altogether.
    assert metrics["logprob_gap"] > 0.5 and metrics["sampler_weight"] != pytest.approx(1, abs=0.05)
    assert metrics["clip_fraction"] == 0 and metrics["ratio"] == pytest.approx(1)


def test_later_minibatches_are_clipped_against_the_weights_at_the_start_of_the_step():
    learner = learner_of(rl_trainer(MODEL), weights(TINY))
    later = rl_minibatch(learner)
    gradient, _ = learner.gradient(later)
    assert learner.gradient(later)[1]["clip_fraction"] == 0
    moved = jax.tree.map(lambda weight, slope: weight - 0.01 * np.asarray(slope), weights(TINY), gradient)
    assert learner_of(rl_trainer(MODEL), moved).gradient(later)[1]["clip_fraction"] > 0.5


@pytest.mark.anyio
async def test_trainer_and_sampler_agree_at_a_temperature_and_on_a_padded_vocabulary():
    model, shapes = MODEL.clone(valid_vocab=40), EngineConfig(slots=1, prefill_rows=1, prefill_chunk=4)
    async with Engine(model, weights(TINY), shapes, capacity=32) as engine:
        with engine.session(0, temperature=1.5) as session:
            sampled = await session.generate([1, 2], 30)
    trainer = Trainer(model, sft_objective, OptimizerConfig(), steps=1, temperature=1.5)
    logprobs = trainer.logprobs(weights(TINY), sequences(np.array([[1, 2, *sampled.tokens]]), [32]))
    assert max(sampled.tokens) < 40
    assert_allclose(logprobs[0, 2:], sampled.logprobs, atol=1e-4)


@pytest.mark.anyio
async def test_routing_disagreement_is_reported_and_replay_removes_it_while_the_router_learns():
    episodes, shapes = (
        [Trajectory(score=Score(reward=reward)) for reward in (1.0, 0.0)],
        EngineConfig(slots=1, page_size=4, prefill_rows=1),
    )
    async with Engine(MODEL, weights(TINY), shapes, capacity=32, routes=True) as engine:
        for seed, episode in enumerate(episodes):  # The second takes the first's prompt from the cache.
            with engine.session(seed) as session:
                for context in (range(10), range(3)):
                    episode.add_context(context)
                    sampled = await session.generate(episode.tokens, 7)
                    episode.add_sampled(sampled.tokens, sampled.logprobs, sampled.versions)
                    episode.add_routes(sampled.routes)
    moved = jax.tree.map(lambda old, other: old + 0.1 * other, weights(TINY), weights(TINY, seed=1))
    own, replaying = (
        Trainer(MODEL, policy_objective(LossConfig()), OptimizerConfig(), steps=1, replay=replay)
        for replay in (False, True)
    )

    def gradient_of(trainer, params):
        learner, shapes = learner_of(trainer, params), BatchConfig(minibatches=1, length_step=32)
        return learner.gradient(*learner.make_batch([Group({}, episodes)], [[1, -1]], shapes))

    assert gradient_of(own, weights(TINY))[1]["routing_gap"] == 0
    assert_same(gradient_of(replaying, weights(TINY)), gradient_of(own, weights(TINY)))
    assert gradient_of(own, moved)[1]["routing_gap"] > 0.02
    gradient, metrics = gradient_of(replaying, moved)
    assert metrics["routing_gap"] == 0 and np.abs(gradient["layers"]["mlp"]["router"]).max() > 0


def test_what_remat_keeps_changes_no_gradient_and_is_not_computed_again():
    model = MODEL.clone(remat_keeps=("projections", "mlp"))
    learner = learner_of(rl_trainer(model), weights(TINY))
    minibatch = rl_minibatch(learner)
    assert_same(learner.gradient(minibatch), on_one_device())
    inputs = weights(TINY), weights(TINY), minibatch[0]
    keeping, plain = (str(rl_trainer(each).accumulate.trace(*inputs).jaxpr) for each in (model, MODEL))
    assert keeping.count("dot_general") < plain.count("dot_general")


def test_a_thousand_small_steps_move_a_weight_of_a_bfloat16_model():
    trainer = Trainer(
        MODEL.clone(dtype=jnp.bfloat16), sft_objective, OptimizerConfig(learning_rate=1e-6), steps=1000
    )
    state = trainer.init(jax.tree.map(lambda leaf: np.ones(leaf.shape, jnp.bfloat16), weights(TINY)))
    gradient = jax.device_put(jax.tree.map(np.ones_like, weights(TINY)))
    for _ in range(1000):
        state, _ = trainer.apply(state, gradient)
    assert_allclose(1 - np.asarray(state.params["head"]), 1e-3, rtol=0.02)


def test_a_gradient_that_is_not_finite_changes_nothing_and_is_counted():
    trainer = rl_trainer(MODEL)
    learner = learner_of(trainer, weights(TINY))
    minibatch = rl_minibatch(learner)
    minibatch[:] = [batch._replace(advantages=batch.advantages * np.nan) for batch in minibatch]
    assert learner.update(minibatch)["skipped"] == 1
    jax.tree.map(assert_array_equal, learner.state, trainer.init(weights(TINY)))


def test_only_the_last_norm_takes_its_own_rate_and_no_norm_decays():
    config = OptimizerConfig(learning_rate=0.01, final_norm_factor=30, weight_decay=1.0)
    optimizer = make_optimizer(config, make_schedule(config, steps=1))
    ones = {"final_norm": {"scale": jnp.ones(2)}, "mlp_norm": {"scale": jnp.ones(2)}, "head": jnp.ones(2)}
    changes, _ = optimizer.update(ones, optimizer.init(ones), ones)
    assert_allclose([leaf[0] for leaf in jax.tree.leaves(changes)], [-0.3, -0.02, -0.01], rtol=1e-4)


def test_the_schedule_warms_up_from_above_zero_and_decays_to_its_floor():
    config = OptimizerConfig(learning_rate=1.0, warmup_steps=2, schedule="linear", final_fraction=0.2)
    rates = make_schedule(config, steps=4, updates_per_step=2)(np.arange(9))
    assert_allclose(rates, [0.2, 0.4, 0.6, 0.8, 1.0, 0.8, 0.6, 0.4, 0.2], rtol=1e-6)
