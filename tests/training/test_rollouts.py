import asyncio
import json

import pytest

from stagent_jax import RunError
from stagent_jax.rollout.schedule import RolloutConfig, Rollouts, staleness
from tests.support import group

pytestmark = pytest.mark.anyio


class World:
    """Stands in for the sampler: a group takes `delay(place)` seconds, and notes when it started."""

    def __init__(self, delay=lambda place: 0, outcome=lambda place: (1.0, 0.0)):
        self.version, self.started, self.finished = 0, [], []
        self.delay, self.outcome = delay, outcome

    async def play(self, place):
        version = self.version
        self.started.append(place)
        await asyncio.sleep(self.delay(place))
        self.finished.append(place)
        return group(self.outcome(place), query=place, version=version)

    async def train(self, steps, *, stop_after=None, position=None, **config):
        self.trained, self.stale = [], []
        config = RolloutConfig(queries=4, **config)
        async with (
            asyncio.timeout(60),
            Rollouts(self.play, config, steps=steps, position=position) as self.rollouts,
        ):
            for _ in range(stop_after or steps):
                groups = await self.rollouts.next_batch()
                self.trained += [each.row["query"] for each in groups]
                self.stale.append(staleness(groups, self.version))
                await asyncio.sleep(0.001)
                self.version += 1
            return self.rollouts.position()


@pytest.mark.parametrize("bound", [0, 1, 3])
async def test_admission_is_paced_so_that_slow_queries_are_trained_within_the_bound(bound):
    world = World(delay=lambda place: 0.02 if place % 5 == 0 else 0.002)
    await world.train(8, staleness=bound)
    assert world.trained == world.started == list(range(32))
    assert max(world.stale) == bound and world.rollouts.dropped == 0


async def test_the_next_batch_runs_while_this_one_trains():
    world = World()
    async with Rollouts(world.play, RolloutConfig(queries=4, staleness=1), steps=5) as rollouts:
        await rollouts.next_batch()
        await asyncio.sleep(0.01)
        assert sorted(world.finished) == list(range(8))


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: (None, None)], ids=["raises", "unscored"])
async def test_a_failing_query_is_replaced_and_counted(failure):
    world = World(outcome=lambda place: failure() if place in (1, 6) else (1.0, None, 0.0))
    await world.train(3, staleness=0)
    assert world.trained == [0, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13]
    assert world.rollouts.dropped == 2


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: (None, None), "was scored: no judge")],
)
async def test_the_run_ends_with_the_cause_when_everything_fails(failure, cause):
    world = World(outcome=lambda place: failure())
    with pytest.raises(RunError, match=cause):
        await world.train(100, max_failures=8)
    assert len(world.started) <= 16


async def test_a_resumed_run_trains_each_query_once_those_in_flight_included():
    before, after = World(), World()
    position = json.loads(json.dumps(await before.train(5, stop_after=2, staleness=2)))
    assert len(position["in_flight"]) == 8
    await after.train(3, position=position, staleness=0)
    assert before.trained + after.trained == list(range(20))


@pytest.mark.parametrize("bound", [0, 2])
async def test_flat_groups_are_replaced_in_order_and_within_the_bound_on_staleness(bound):
    world = World(lambda place: place % 3 / 200, lambda place: (0.7, 0.7) if place % 3 else (1.0, 0.0))
    await world.train(4, staleness=bound, replace_flat=2)
    assert world.trained == list(range(0, 48, 3)) and world.started == list(range(46))
    assert max(world.stale) <= bound and world.rollouts.figures()["flat_groups"] == 8 / 12


@pytest.mark.parametrize(("most", "trained"), [(0, [0, 1, 2, 3]), (0.5, [2, 3, 4, 5])])
async def test_flat_groups_past_the_limit_are_kept_so_that_a_step_ends(most, trained):
    world = World(outcome=lambda place: (0.7, None))
    await world.train(1, replace_flat=most)
    assert world.trained == trained
