"""Whatever the order of updates, π_old is the policy at the moment when the minibatch was made."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stagent_jax.model import Transformer
from stagent_jax.training import BatchConfig, Learner, LossConfig, OptimizerConfig, Trainer, policy_objective
from tests.support import TINY, group, weights

CONFIG = TINY.model_copy(update={"num_experts": 0})
MODEL = Transformer(CONFIG, valid_vocab=64)
LENGTH, CLIP = 16, 0.3
MAX_WEIGHT = 0.1
"""So low that it binds. Below its cap, the sampler's weight cancels π_old out of an unclipped gradient."""
GROUPS = [group([1.0, 0.0, 0.5], lengths=[2 + n, 12, 7], seed=n) for n in range(3)]
ADVANTAGES = np.array([[1.0, -1.0, 0.5], [0.3, -2.0, 1.0], [-0.5, 1.5, -1.0]], np.float32)
SHAPES = BatchConfig(minibatches=3, microbatch=1, length_step=LENGTH)
"""Minibatch n is group n, in several microbatches."""


@pytest.fixture(scope="module")
def trainer():
    loss = LossConfig(clip_low=CLIP, clip_high=CLIP, max_weight=MAX_WEIGHT)
    return Trainer(MODEL, policy_objective(loss), OptimizerConfig(learning_rate=5e-4), steps=10)


@pytest.fixture
def learner(trainer):
    return Learner(trainer, trainer.init(weights(CONFIG)))


@pytest.fixture
def check_update(learner, trainer, monkeypatch):
    """Returns a function that updates on group n's minibatch, and checks the gradient that was applied."""
    applied, apply = [], trainer.apply

    def spy(state, gradient):
        applied.append(jax.device_get(gradient))
        return apply(state, gradient)

    monkeypatch.setattr(trainer, "apply", spy)

    def check(minibatch, n, old):
        params = snapshot(learner)
        expected = expected_gradient(n, params, old)
        learner.update(minibatch)
        assert relative_error(applied[-1], expected) < 1e-4
        if relative_error(params, old):  # Taking the current policy for π_old would have been noticed.
            assert relative_error(expected_gradient(n, params, params), expected) > 1e-3

    return check


def snapshot(learner):
    return jax.tree.map(np.array, learner.params)


def relative_error(tree, expected):
    got, wanted = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(t)]) for t in (tree, expected))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@jax.jit
@jax.grad
def gspo_gradient(params, old, tokens, mask, sampler, advantages):
    """GSPO from the model's logits, with none of the library's losses or batching."""

    def logprobs(params):
        every = jax.nn.log_softmax(MODEL.apply({"params": params}, tokens))[:, :-1]
        return jnp.take_along_axis(every, tokens[:, 1:, None], -1)[..., 0]

    each = logprobs(params) - logprobs(old)
    fixed = jax.lax.stop_gradient(each)
    s, advantages = (
        jnp.exp(fixed.mean(-1, where=mask[:, 1:], keepdims=True) + each - fixed),
        advantages[:, None],
    )
    correction = jnp.minimum(jnp.exp(logprobs(old) - sampler[:, 1:]), MAX_WEIGHT)
    gain = correction * jnp.minimum(s * advantages, jnp.clip(s, 1 - CLIP, 1 + CLIP) * advantages)
    return -gain.mean(-1, where=mask[:, 1:]).mean()


def expected_gradient(n, params, old):
    def padded(field):
        rows = (getattr(episode, field) for episode in GROUPS[n].trajectories)
        return np.array([np.pad(row, (0, LENGTH - len(row))) for row in rows])

    return gspo_gradient(params, old, padded("tokens"), padded("mask"), padded("logprobs"), ADVANTAGES[n])


@pytest.mark.parametrize(
    "order",
    [(0, 1, 2), (2, 1, 0), (0, 1, 2, 0, 1, 2), (1, 1)],
    ids=["in order", "reversed", "two epochs", "twice"],
)
def test_minibatches_may_come_in_any_order_and_again(learner, check_update, order):
    old, minibatches = snapshot(learner), learner.make_batch(GROUPS, ADVANTAGES, SHAPES)
    assert min(len(minibatch) for minibatch in minibatches) >= 2
    for n in order:
        check_update(minibatches[n], n, old)


def test_a_minibatch_kept_until_after_a_later_batch_keeps_its_own_old_policy(learner, check_update):
    first, kept = snapshot(learner), learner.make_batch(GROUPS, ADVANTAGES, SHAPES)
    check_update(kept[0], 0, first)
    second, later = snapshot(learner), learner.make_batch(GROUPS, ADVANTAGES, SHAPES)
    check_update(kept[1], 1, first)
    check_update(later[2], 2, second)
    check_update(kept[2], 2, first)
    check_update(later[0], 0, second)


def test_two_batches_made_before_any_update_have_the_same_old_policy(learner, check_update):
    old = snapshot(learner)
    kept, later = (learner.make_batch(GROUPS, ADVANTAGES, SHAPES) for _ in range(2))
    check_update(later[0], 0, old)
    check_update(kept[1], 1, old)


@pytest.mark.parametrize("duplicate", [list, copy.deepcopy])
def test_a_copy_with_no_old_policy_is_refused_and_changes_nothing(learner, check_update, duplicate):
    old, minibatches = snapshot(learner), learner.make_batch(GROUPS, ADVANTAGES, SHAPES)
    copied = duplicate(minibatches[1])
    for n in (0, 1):  # Before any update, and after one.
        before = snapshot(learner)
        with pytest.raises(ValueError, match=r"no π_old.*make_batch"):
            learner.update(copied)
        jax.tree.map(assert_array_equal, snapshot(learner), before)
        check_update(minibatches[n], n, old)


@pytest.mark.parametrize("advantages", [ADVANTAGES.ravel(), ADVANTAGES[:2], ADVANTAGES[:, :1], 1.0])
def test_advantages_of_the_wrong_shape_are_refused(learner, advantages):
    with pytest.raises(ValueError, match=r"advantages have the shape .* the groups \(3, 3\)"):
        learner.make_batch(GROUPS, advantages, SHAPES)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_only_an_unscored_episode_may_have_an_advantage_that_is_not_finite(learner, value):
    groups = [group([1.0, None, 0.0])]
    with pytest.raises(ValueError, match="scored episode's advantage is not finite"):
        learner.make_batch(groups, [[value, 0, -1]], SHAPES)
    ((batch,),) = learner.make_batch(groups, [[1, value, -1]], SHAPES)
    assert sorted(batch.advantages[batch.weight > 0]) == [-1, 1]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_fewer_groups_than_minibatches_give_one_minibatch_each(learner, check_update, count):
    old, minibatches = snapshot(learner), learner.make_batch(GROUPS[:count], ADVANTAGES[:count], SHAPES)
    assert len(minibatches) == count
    for n, minibatch in enumerate(minibatches):
        check_update(minibatch, n, old)
