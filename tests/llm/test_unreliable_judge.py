"""The training schedule, fed by a judge that fails in every way."""

import collections
import json
import math
import random

import numpy as np
import pytest

from stagent_jax import losses
from stagent_jax.errors import RunError
from stagent_jax.reward import RewardConfig, make_judge
from stagent_jax.rollout.groups import roll_out
from stagent_jax.rollout.schedule import RolloutConfig, Rollouts
from stagent_jax.trajectory import Trajectory
from tests.llm.stand_in import DROP, HANG, Raw, verdict
from tests.llm.support import served

pytestmark = pytest.mark.anyio

FAULTS = [
    *(Raw(429, "", {"Retry-After": 0.01}), Raw(500), HANG, DROP, Raw(200, "<html>")),
    *(verdict(15), verdict(math.nan), verdict()[:60], verdict() + verdict(0), "Looks good to me."),
]


class NumberingAgent:
    """Answers with the episode's index and member, from which the judge knows its true mark."""

    def __init__(self, judge):
        self.judge = judge

    async def run(self, row, *, seed, temperature):
        episode = Trajectory(messages=[{"role": "assistant", "content": json.dumps(seed)}])
        episode.add_sampled([1], [0.0], [0])
        episode.score = await self.judge(row, episode)
        return episode


def which(body):
    return tuple(json.loads(json.loads(body["messages"][1]["content"])["conversation"][-1]["assistant"]))


async def batch(endpoint, queries):
    judge = make_judge(RewardConfig(), endpoint)

    async def group_at(index):
        return await roll_out(NumberingAgent(judge), {"query": "Go", "id": index}, 4, [index], 1.0)

    async with Rollouts(group_at, RolloutConfig(queries=queries, max_failures=3)) as rollouts:
        return await rollouts.next_batch(1)


async def test_no_episode_is_lost_and_no_reward_corrupted(tmp_path):
    chance = random.Random(0)
    marks = {(index, member): chance.random() for index in range(10) for member in range(4)}
    faults = {
        episode: [FAULTS[n % len(FAULTS)], *chance.sample(FAULTS, chance.randrange(3))]
        for n, episode in enumerate(marks)
    }

    def reply(body):
        episode = which(body)
        return faults[episode].pop() if faults[episode] else verdict(*[marks[episode]] * 3)

    async with served(reply, tmp_path, deadline=1, retries=20, concurrency=20) as (endpoint, _):
        groups = await batch(endpoint, 10)
    assert [group.row["id"] for group in groups] == list(range(10)) and not any(faults.values())
    assert [reward for group in groups for reward in group.rewards] == pytest.approx(list(marks.values()))

    async with served(lambda _: Raw(500), tmp_path) as (endpoint, requests):
        again = await batch(endpoint, 10)
    assert [list(each.records()) for each in again] == [list(each.records()) for each in groups]
    assert not requests


async def test_a_failed_judgement_leaves_the_baseline(tmp_path):
    replies = [verdict(), verdict(15), verdict(0, 0, 0), verdict()]
    async with served(lambda body: replies[which(body)[1]], tmp_path, retries=2) as (endpoint, requests):
        [group] = await batch(endpoint, 1)
    assert collections.Counter(map(which, requests)) == {(0, 0): 1, (0, 1): 3, (0, 2): 1, (0, 3): 1}
    expected = np.array([1 - 2 / 3, 0, 0 - 2 / 3, 1 - 2 / 3]) / np.std([1, 0, 1], ddof=1)
    np.testing.assert_allclose(losses.group_advantages(np.array([group.rewards]))[0], expected, rtol=1e-4)


async def test_a_judge_that_stays_down_stops_the_run_with_the_cause(tmp_path):
    async with served(lambda _: Raw(503, "no replicas"), tmp_path, retries=1) as (endpoint, _):
        with pytest.raises(RunError, match="HTTP 503: no replicas"):
            await batch(endpoint, 2)
