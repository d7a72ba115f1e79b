import contextlib
import dataclasses

import pytest

from stagent_jax import RunError
from stagent_jax.rollout import score_held_out
from stagent_jax.runs import summary
from stagent_jax.storage.logs import Logs
from stagent_jax.trajectory import Score
from tests.support import group


def test_before_and_after_are_metrics_on_the_same_queries(tmp_path):
    with contextlib.closing(Logs(tmp_path, 0)) as logs:
        for step, query in [(0, "easy"), (5, "hard"), (9, "hard")]:
            logs.write_episodes("greedy", step, [group([1.0], query=query).records()])
            logs.write_metrics(step, {"eval/reward": 5e38 if step == 9 else step / 10})
        assert "step 5 step 9 reward 0.500 5e+38" in " ".join(summary.closing(logs, "model").split())


def test_held_out_rows_that_repeat_are_counted_once():
    rows = [{"id": n, "owed": n % 2} for n in range(5)]
    assert summary.held_out(rows) == "5 held out (only 2 distinct)"
    assert summary.held_out(rows[:2]) == "2 held out"


@pytest.mark.anyio
async def test_an_evaluation_with_no_scored_episode_stops_the_run():
    class Agent:
        async def run(self, row, **_):
            score = Score.of_failure("the reward function raised KeyError: 'depot'")
            return dataclasses.replace(group().trajectories[0], score=score)

    with pytest.raises(RunError, match=r"No held-out episode was scored.*KeyError: 'depot'"):
        await score_held_out(Agent(), [{"query": "?"}], samples=2, temperature=1.0)
