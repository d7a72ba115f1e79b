"""Packed prefix trees against the same episodes in separate rows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

from configs import qwen3_30b_a3b, qwen3_30b_a3b_lora, qwen3_30b_a3b_lora_gpu, qwen3_30b_a3b_v6e
from experiments.bench.packing import real_fraction
from stagent_jax import losses, meter
from stagent_jax.model import Transformer
from stagent_jax.model.flops import gradient_flops
from stagent_jax.training import BatchConfig, Learner, LossConfig, OptimizerConfig, Trainer, policy_objective
from stagent_jax.training.batching import policy_minibatches, sft_minibatch
from stagent_jax.trajectory import Group, Score, Trajectory
from tests.support import TINY, compilations, on_mesh, sequences, weights

MODEL = Transformer(TINY)
SHAPES = BatchConfig(minibatches=1, row_tokens=48, length_step=48)
COUNT, LONGEST = 12, 32
KINDS = ["no sharing", "prefix", "equal", "masked branch", "other experts", "any"]


def episode(tokens, mask=None, **fields):
    mask = np.arange(len(tokens)) > 0 if mask is None else np.array(mask)
    return Trajectory(tokens=tokens, mask=mask, logprobs=-4.0 * mask, score=Score(reward=0), **fields)


def random_episodes(kind, seed):
    """Each episode after the first starts as an earlier one does, and then goes on by itself."""
    random, episodes = np.random.default_rng(seed), []
    for index in range(COUNT):
        length = random.integers(4, LONGEST + 1)
        tokens, routes = (
            random.integers(64, size=length),
            random.integers(8, size=(length, 2, 1)) + np.arange(2),
        )
        how = random.choice(KINDS[:-1]) if kind == "any" else kind
        if episodes and how != "no sharing":
            other = episodes[random.integers(index)]
            common = len(other.tokens) if how == "equal" else random.integers(2, len(other.tokens) + 1)
            if how in ("prefix", "equal"):
                tokens = tokens[:0]
            tokens = np.concatenate([other.tokens[:common], tokens])[:LONGEST]
            agreed = other.routes[: common // 2 if how == "other experts" else common]
            routes = np.concatenate([agreed, np.resize(routes, (LONGEST, 2, 2))])
        mask = (random.random(len(tokens)) < 0.6) & (np.arange(len(tokens)) > 0)
        if episodes and how == "masked branch":
            mask[common:] = False
        mask[1] = True
        episodes.append(episode(tokens, mask, routes=np.int16(routes[: len(tokens) - 1] % 8)))
        episodes[-1].logprobs += np.float32(random.normal(size=len(tokens)) * mask)
    return episodes, random.normal(size=COUNT).astype(np.float32)


def by_position(logprobs, old_logprobs, advantages, mask, *, weights):
    """GSPO, and a term that would change if an episode's tokens were in other columns."""
    loss, metrics = losses.gspo_loss(
        logprobs, old_logprobs, advantages, mask, weights=weights, clip_low=0.5, clip_high=0.5
    )
    return loss + losses.episode_mean(logprobs * 0.9 ** jnp.arange(mask.shape[1]), mask), metrics


@functools.cache
def trainer_of(model):
    objective = policy_objective(LossConfig(kind=by_position, kl=0.1))
    return Trainer(model, objective, OptimizerConfig(), steps=1, balance=0.1, replay=True)


@jax.jit
@jax.value_and_grad
def loss_of_separate_rows(params, trees, routes, mask, sampler_logprobs, advantages):
    def score(params, replay):
        return MODEL.apply({"params": params}, trees, replay=replay, method="score")

    scored, reference = score(params, jnp.moveaxis(routes, 2, 0)), score(weights(TINY, seed=1), None)
    old = jax.lax.stop_gradient(scored.logprobs)
    corrections = losses.token_weights(old, sampler_logprobs, mask, limit=2.0)
    loss, _ = by_position(scored.logprobs, old, advantages, mask, weights=corrections)
    return (
        loss
        + 0.1 * losses.kl_penalty(scored.logprobs, reference.logprobs, mask)
        + 0.1 * scored.router.balance.mean()
    )


def padded(arrays, fill=0):
    return np.stack(
        [np.concatenate([x, np.full((LONGEST - len(x), *x.shape[1:]), fill, x.dtype)]) for x in arrays]
    )


@pytest.mark.parametrize("axes", [None, {"fsdp": 2, "expert": 2, "tensor": 2}], ids=["one device", "eight"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_and_gradient_are_those_of_separate_rows(kind, axes):
    for seed in range(3):
        episodes, advantages = random_episodes(kind, seed)
        model, params = on_mesh(MODEL, weights(TINY), **axes) if axes else (MODEL, weights(TINY))
        learner = Learner(trainer_of(model), trainer_of(model).init(params), reference=weights(TINY, seed=1))
        gradient, metrics = learner.gradient(*learner.make_batch([Group({}, episodes)], [advantages], SHAPES))

        tokens, mask, logprobs = (
            padded([vars(x)[name] for x in episodes]) for name in ("tokens", "mask", "logprobs")
        )
        trees, routes = (
            sequences(tokens, [len(x.tokens) for x in episodes]),
            padded([x.routes for x in episodes], -1),
        )
        loss, expected = loss_of_separate_rows(weights(TINY), trees, routes, mask, logprobs, advantages)

        assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
        for got, wanted in zip(jax.tree.leaves(gradient), jax.tree.leaves(expected), strict=True):
            assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def pack(episodes, shapes=SHAPES, mesh=None, **options):
    (minibatch,) = policy_minibatches(
        [Group({}, episodes)], np.ones((1, len(episodes))), shapes, mesh, **options
    )
    return minibatch


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_with_room_holds_each_distinct_prefix_once(kind):
    episodes, _ = random_episodes(kind, 0)
    (batch,) = pack(episodes, BatchConfig(minibatches=1, row_tokens=1000, length_step=8))
    distinct = {x.tokens[: end + 1].tobytes() for x in episodes for end in range(len(x.tokens))}
    assert np.sum(batch.trees.positions >= 0) == len(distinct) > 0.8 * batch.trees.tokens.size


def test_packed_sequences_restart_their_positions_and_do_not_see_each_other():
    (batch,) = pack([episode([1, 2, 3]), episode([4, 5])])
    assert batch.trees.positions[0, :6].tolist() == [0, 1, 2, 0, 1, -1]
    assert batch.trees.ends[0, :6].tolist() == [3, 3, 3, 5, 5, 6]


def test_each_branchs_first_token_is_scored_from_the_end_of_the_prefix():
    (batch,) = pack([episode([9, 9, 9, 9, *own], np.arange(4 + len(own)) >= 4) for own in ([1], [2, 3, 4])])
    assert sorted(batch.mask.sum(-1)[0, :2]) == [1, 3]
    assert batch.trees.parents[batch.trees.wanted].tolist() == [3, 3, 5, 6]


def test_an_episode_that_forks_is_one_episode_whose_tokens_each_keep_their_context():
    forked = episode(np.arange(10, 20), forks=[(4, 1), (6, 4), (8, -1)])
    (batch,) = pack([forked, episode([10, 11, 14, 30])])
    index = batch.lengths[0].argmax()
    logprobs = trainer_of(MODEL).logprobs(weights(TINY), batch.trees)[0][batch.nodes[0, index]]

    assert batch.weight[0, index] == 0.5 and np.sum(batch.trees.positions >= 0) == 11
    assert np.flatnonzero(~batch.mask[0, index, :10]).tolist() == [0, 8]
    branches = forked.branches()
    trees = sequences(padded([forked.tokens[each] for each in branches]), list(map(len, branches)))
    for branch, alone in zip(branches, trainer_of(MODEL).logprobs(weights(TINY), trees), strict=True):
        assert_allclose(logprobs[branch], alone[: len(branch)], atol=1e-5)


def test_more_padding_changes_neither_the_balance_loss_nor_the_routers_gradient():
    episodes, advantages = random_episodes("any", 0)
    learner = Learner(trainer_of(MODEL), trainer_of(MODEL).init(weights(TINY)), reference=weights(TINY))
    (tight, metrics), (loose, more) = (
        learner.gradient(*learner.make_batch([Group({}, episodes)], [advantages], shapes))
        for shapes in (SHAPES, BatchConfig(minibatches=1, length_step=500))
    )
    assert more == pytest.approx(metrics, rel=1e-4, abs=1e-6)
    assert_allclose(loose["layers"]["mlp"]["router"], tight["layers"]["mlp"]["router"], atol=1e-5)


def test_a_group_too_large_for_a_row_is_split_and_each_part_has_the_prompt_once():
    minibatch = pack([episode([*range(20), *[30 + member] * 7]) for member in range(8)])
    assert [np.sum(batch.trees.positions >= 0) for batch in minibatch] == [48, 48]


def test_devices_get_equal_parts_and_rows_of_like_cost_share_a_pass():
    long = [episode([member] * 48) for member in range(8)]
    short = [episode([100 + member] * 6) for member in range(64)]
    first, second = pack(short[:30] + long + short[30:], mesh=on_mesh(MODEL, {}, data=8)[0].mesh)
    assert (first.trees.positions.max(1) == 47).all() and (second.lengths.sum(1) == 48).all()


def test_many_tiny_episodes_are_all_kept():
    minibatch = sft_minibatch([([1, 2 + i % 7], [True, True]) for i in range(2500)], BatchConfig(), None)
    assert sum(batch.mask.sum() for batch in minibatch) == 2500
    assert sum(batch.weight.sum() for batch in minibatch) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("missing", [0, 1])
def test_an_episode_without_routes_is_packed_beside_those_that_have_them(missing, replay):
    episodes = [episode([1, 2, 3, own], routes=np.full((3, 2, 2), 5)) for own in (4, 5)]
    episodes[missing].routes = None
    (batch,) = pack(episodes, replay=replay)
    assert np.sum(batch.trees.positions >= 0) == (8 if replay else 5)
    assert np.sum(batch.routes == 5) == np.sum(batch.routes >= 0) == 3 * 2 * 2


def test_what_has_no_token_to_score_takes_no_room_and_no_weight():
    (batch,) = pack([episode([1], [True]), episode([2, 3], [True, False]), episode([4, 5])])
    assert batch.weight.max() == 1 and np.sum(batch.trees.positions >= 0) == 2

    unmarked = [([], []), ([1], [True]), ([2, 3], [False, False])]
    (batch,) = sft_minibatch([*unmarked, ([4, 5], [False, True])], SHAPES, None)
    assert batch.weight.max() == 1 and np.sum(batch.trees.positions >= 0) == 2
    with pytest.raises(ValueError, match="No example has a marked token"):
        sft_minibatch(unmarked, SHAPES, None)


@pytest.mark.parametrize("seed", range(30))
def test_every_token_keeps_its_context_and_experts_whatever_the_forks_and_shapes(seed):
    random, episodes = np.random.default_rng(seed), []
    for length in random.integers(2, 30, size=random.integers(1, 150)):
        starts = np.unique(random.integers(2, length, size=random.integers(4))) if length > 2 else []
        forks = [(start, random.integers(-1, start)) for start in starts]
        routes = random.random((random.integers(length), 1, 1)) < 0.1
        episodes.append(episode(random.integers(2, size=length), forks=forks, routes=np.int16(routes)))
    shards, room, step = (int(random.choice(each)) for each in ([1, 3, 8], [0, 5, 40, 900], [1, 16]))
    shapes = BatchConfig(minibatches=1, row_tokens=room or None, length_step=step)
    mesh = jax.sharding.AbstractMesh((shards, 1, 1), ("data", "fsdp", "expert"))
    numbers = np.arange(len(episodes))[None]

    seen = []
    for batch in policy_minibatches([Group({}, episodes)], numbers, shapes, mesh, replay=True)[0]:
        for row, slot in np.argwhere(batch.lengths):
            seen.append(int(batch.advantages[row, slot]))
            own, nodes = episodes[seen[-1]], batch.nodes[row, slot]
            tokens, positions, ends, parents, _ = (each[row] for each in batch.trees)
            assert np.array_equal(tokens[nodes[: len(own.tokens)]], own.tokens)
            assert np.array_equal(batch.routes[row, nodes[: len(own.routes)]], own.routes)
            for path in (nodes[each] for each in own.branches()):
                assert np.array_equal(np.flatnonzero(ends[: path[-1] + 1] > path[-1]), path)
                assert np.array_equal(parents[path[1:]], path[:-1])
                assert np.array_equal(positions[path], np.arange(len(path)))
    assert sorted(seen) == list(range(len(episodes)))


def test_a_rows_unused_episodes_take_no_host_memory():
    episodes = [episode(np.full(16_000, member)) for member in range(64)]
    mesh = jax.sharding.AbstractMesh((64, 1, 1), ("data", "fsdp", "expert"))
    before = psutil.Process().memory_info().rss
    (batch,) = pack(episodes, BatchConfig(minibatches=1, row_tokens=16_384), mesh)
    assert psutil.Process().memory_info().rss - before < batch.nodes.nbytes / 2


def test_shapes_are_few_and_no_larger_than_the_microbatch_allows():
    assert BatchConfig(microbatch=4, length_step=100).row_lengths(250, None) == [400, 800, 1200]
    assert BatchConfig().row_lengths(250, None) == list(range(512, 4097, 512))
    assert [BatchConfig().row_lengths(most, None)[-1] for most in (4096, 16_384)] == [16_384, 32_768]
    assert len(BatchConfig(row_tokens=65_536, length_step=16).row_lengths(10, None)) == 16 + 8 * 8
    assert BatchConfig(row_tokens=64, length_step=64).row_lengths(100, None) == [64, 128]


def test_other_episodes_of_the_same_row_length_compile_nothing():
    learner = Learner(trainer_of(MODEL), trainer_of(MODEL).init(weights(TINY)), reference=weights(TINY))
    for count in (COUNT, 3):
        episodes, advantages = random_episodes("any", count)
        with compilations() as names:
            learner.gradient(*learner.make_batch([Group({}, episodes[:count])], [advantages[:count]], SHAPES))
    assert names == []


def test_shared_tokens_are_trained_for_each_episode_but_computed_and_counted_for_mfu_once():
    learner = Learner(trainer_of(MODEL), trainer_of(MODEL).init(weights(TINY)), reference=weights(TINY))
    episodes = [episode(np.arange(10), routes=np.zeros((9, 2, 2), np.int16)) for _ in range(4)]
    before = meter.read()
    learner.gradient(*learner.make_batch([Group({}, episodes)], [[1, -1, 1, -1]], SHAPES))
    counts = {
        name: meter.read()[name] - before.get(name, 0) for name in ("trained", "computed", "padding", "flops")
    }
    flops = gradient_flops(TINY, MODEL.lora, tokens=10, attended=55, predicted=9)
    assert counts == {"trained": 40, "computed": 10, "padding": 38, "flops": flops}


@pytest.mark.parametrize(
    "module", [qwen3_30b_a3b, qwen3_30b_a3b_v6e, qwen3_30b_a3b_lora, qwen3_30b_a3b_lora_gpu]
)
def test_the_30b_configs_rows_are_nine_tenths_real_tokens(module):
    assert real_fraction(module.__name__, reasoning=1000, steps=2).real >= 0.9
