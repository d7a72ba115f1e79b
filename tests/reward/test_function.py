import asyncio
import subprocess
import sys

import pytest

from stagent_jax.errors import InputError
from stagent_jax.reward import RewardConfig, make_judge
from stagent_jax.trajectory import Score

pytestmark = pytest.mark.anyio

ROW = {"query": "Hi"}
PLAIN, ASYNC = "def reward(row, trajectory):", "async def reward(row, trajectory):"


@pytest.fixture
def reference(tmp_path):
    def write(source):
        path = tmp_path / "mine.py"
        path.write_text(f"import asyncio, sys, threading\nimport numpy as np\n{source}\n")
        return f"{path}:reward"

    return write


@pytest.fixture
def judge(reference):
    return lambda source, **settings: make_judge(RewardConfig(function=reference(source), **settings))


@pytest.mark.parametrize("header", [PLAIN, ASYNC])
@pytest.mark.parametrize(
    ("value", "reward"),
    [("len(row['query'] + trajectory.answer)", 7.0), ("np.float32(-0.5)", -0.5), ("False", 0.0)],
)
async def test_a_function_gives_the_reward_of_rows_without_a_checker(judge, episode, header, value, reward):
    score = await judge(f"{header} return {value}")(ROW, episode("Hello"))
    assert (score.reward, type(score.reward), score.success) == (reward, float, None)


async def test_a_function_is_found_in_an_importable_module(episode, tmp_path, monkeypatch):
    (tmp_path / "importable_reward.py").write_text(f"{PLAIN} return 0.25")
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        await make_judge(RewardConfig(function="importable_reward:reward"))(ROW, episode(""))
    ).reward == 0.25


@pytest.mark.parametrize("header", [PLAIN, ASYNC])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return None", "returned None"),
        ("return float('nan')", "returned nan"),
        ("return float('inf')", "returned inf"),
        ("return '1'", "returned '1'"),
        ("return np.ones(2)", "returned array([1., 1.])"),
        ("return {'length': 1}", "returned {'length': 1}"),
        ("return {'reward': None, 'length': 1}", "returned None"),
        ("return {'reward': 1, 'length': 'long'}", "'length': 'long'"),
        ("return row['label']", "KeyError: 'label'"),
        ("return next(iter([]))", "StopIteration"),
        ("sys.exit(3)", "SystemExit"),
        ("raise asyncio.CancelledError", "cancelled"),
    ],
)
async def test_a_failed_judgement_is_unscored_not_0(judge, episode, header, body, reason):
    score = await judge(f"{header} {body}", timeout=5)(ROW, episode("Hello"))
    assert score.reward is None and reason in score.note


async def test_an_async_function_that_hangs_is_unscored(judge, episode):
    score = await judge(f"{ASYNC} await asyncio.Event().wait()", timeout=0.01)(ROW, episode("Hello"))
    assert score.reward is None and "reward.timeout" in score.note


async def test_plain_functions_do_not_block_each_other(judge, episode):
    meet = judge(f"barrier = threading.Barrier(3)\n{PLAIN} return barrier.wait(10)")
    scores = await asyncio.gather(*(meet(ROW, episode("Hello")) for _ in range(3)))
    assert {score.reward for score in scores} == {0, 1, 2}


def test_a_plain_function_that_hangs_lets_the_process_exit(reference):
    function = reference(f"{PLAIN} threading.Event().wait()")
    program = f"""
import asyncio
from stagent_jax.reward import RewardConfig, make_judge
judge = make_judge(RewardConfig(function={function!r}, timeout=0.01))
print(asyncio.run(judge({{}}, None)).note)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "reward.timeout" in done.stdout


@pytest.mark.parametrize("header", [PLAIN, ASYNC])
async def test_a_dict_gives_the_reward_and_its_other_numbers_become_metrics(judge, episode, header):
    value = "{'reward': 0.5, 'polite': True, 'words': np.int32(3), 'absent': None, 'undefined': np.nan}"
    score = await judge(f"{header} return {value}")(ROW, episode("Hello"))
    assert score == Score(reward=0.5, parts={"reward/polite": 1.0, "reward/words": 3.0}, judge="function")


async def test_a_checker_adds_success_and_its_metrics_to_the_functions(episode):
    judge = make_judge(
        RewardConfig(function=lambda row, trajectory: {"reward": 0.5, "words": 1}),
        checker=lambda row, trajectory: Score(reward=1.0, success=True, parts={"exact": 1.0}),
    )
    score = await judge(ROW, episode("Hello"))
    assert (score.reward, score.success, score.parts) == (0.5, True, {"exact": 1.0, "reward/words": 1.0})


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("reward = 1", "not a callable"),
        ("def reward(row): ...", r"reward\(row, trajectory\)"),
        ("def reward(:", "SyntaxError"),
        ("sys.exit(1)", "SystemExit"),
    ],
)
def test_a_broken_function_is_refused_at_the_start(judge, source, problem):
    with pytest.raises(InputError, match=f"reward.function.*{problem}"):
        judge(source)


@pytest.mark.parametrize(
    ("function", "problem"),
    [("mine.py", "file.py:name"), ("absent.py:f", "FileNotFoundError"), ("absent.module:f", "No module")],
)
def test_a_wrong_reference_is_refused_at_the_start(function, problem):
    with pytest.raises(InputError, match=problem):
        make_judge(RewardConfig(function=function))


async def test_a_reward_file_can_import_the_files_beside_it(tmp_path, episode, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour_of_reward.py").write_text("VALUE = 0.25")
    (tmp_path / "mine.py").write_text(
        "from neighbour_of_reward import VALUE\nreward = lambda row, episode: VALUE"
    )
    judge = make_judge(RewardConfig(function=f"{tmp_path}/mine.py:reward"))
    assert (await judge({}, episode("Hi"))).reward == 0.25
