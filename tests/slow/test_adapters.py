"""The adapters on all of BFCL's multi-turn tasks, and on every task of reasoning-gym."""

import random

import pytest
import reasoning_gym

from stagent_jax.envs.reasoning_gym import rows
from tests.adapters.test_bfcl import ROWS, verdicts
from tests.adapters.test_reasoning_gym import score

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("policy", "reward"), [("reference", 1), ("nothing", 0)])
async def test_bfcls_checker_agrees_on_the_800_tasks(policy, reward):
    found = await verdicts(ROWS.values(), policy)
    assert len(found) == 800
    others = {name: each for name, each in found.items() if each != (reward, reward)}
    assert others == ({"multi_turn_miss_func_49": (0, 1)} if reward else {}), "it calls `tail` while withheld"


@pytest.mark.parametrize(
    "task", sorted(set(reasoning_gym.factory.DATASETS) - {"composite", "game_of_life_halting"})
)
async def test_a_row_scores_as_reasoning_gyms_own_entry_does_and_runs_no_code(task, tmp_path):
    dataset, [row] = reasoning_gym.create_dataset(task, size=1, seed=0), rows(task, size=1)
    random.seed(0)
    entry, answer = dataset[0], str(row["answer"])
    assert row["question"] == entry["question"]
    assert (await score(row, answer, extract=str))[0] == dataset.score_answer(answer, entry)
    for wrong in (f"__import__('os').mkdir({str(tmp_path / 'ran')!r})", "", "I think 3, or [4].\n{}"):
        assert (await score(row, wrong))[1] is False
    assert not list(tmp_path.iterdir())
