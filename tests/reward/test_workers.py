"""Rewards that fail outside a main thread."""

import asyncio
import concurrent.futures
import gc
import os
import signal
import threading

import psutil
import pytest

from stagent_jax import InputError, RunError
from stagent_jax.envs.guarded import EnvConfig, load_envs
from stagent_jax.reward import RewardConfig, make_judge
from stagent_jax.trajectory import Trajectory

HEAD = "import asyncio, os, signal, sqlite3, stagent_jax\n"
ALARM = "signal.signal(signal.SIGALRM, signal.SIG_IGN)"


def saying(text):
    return Trajectory(messages=[{"role": "assistant", "content": text}])


def off_the_main_thread(work):
    """As `stagent_jax.train` runs."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def scores(function, answers, row=None, **settings):
    async def each_in_turn():
        judge = make_judge(RewardConfig(function=function, **settings))
        return [await judge(row or {}, saying(answer)) for answer in answers]

    return off_the_main_thread(each_in_turn())


@pytest.fixture
def named(tmp_path):
    def write(source, name="reward"):
        (tmp_path / "needs_main.py").write_text(HEAD + source)
        return f"{tmp_path}/needs_main.py:{name}"

    return write


def test_math_verify_works_even_where_its_error_is_caught(named):
    source = """
from math_verify import parse, verify
def reward(row, trajectory):
    try:
        right = verify(parse(row["gold"]), parse(trajectory.answer))
        return {"reward": right, "length": len(trajectory.answer)}
    except Exception:
        return 0
"""
    right, wrong = scores(named(source), [r"So $\boxed{\frac{2}{4}}$.", "It is 3"], {"gold": "$0.5$"})
    assert (right.reward, wrong.reward, wrong.parts) == (1, 0, {"reward/length": 7})


@pytest.mark.parametrize(
    "source",
    [
        f"async def reward(row, trajectory):\n {ALARM}\n return await asyncio.sleep(0, 1)",
        "def reward(*_): return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 1))",
        "db = sqlite3.connect(':memory:')\ndef reward(row, trajectory):\n"
        " try: return db.execute('SELECT 1').fetchone()[0]\n except sqlite3.Error: return 0",
    ],
)
def test_other_things_that_fail_in_a_thread_work(named, source):
    assert [each.reward for each in scores(named(source), "ab")] == [1, 1]


def test_a_hang_a_crash_and_an_error_cost_only_their_episodes_and_leave_no_process(named):
    source = f"""
def reward(row, trajectory):
    {ALARM}
    open(__file__, "w").write("An edit, which no later worker may read.")
    return eval(trajectory.answer)
"""
    answers = "os.getpid()", "9**9**9**9", "os._exit(1)", "row['gold']", "os.getpid()"
    first, hang, crash, error, last = scores(named(source), answers, timeout=2)
    assert "reward.timeout" in hang.note and "died" in crash.note and "KeyError: 'gold'" in error.note
    assert hang.failed and crash.failed and error.failed
    assert len({first.reward, last.reward, os.getpid()}) == 3
    gc.collect()
    left = [each for each in psutil.process_iter() if each.pid in (first.reward, last.reward)]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(left, timeout=1)[1])


def test_a_closure_works_and_may_stop_the_run():
    scale = 3

    def reward(row, trajectory):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        if trajectory.answer == "stop":
            raise RunError("Stop.")
        return scale * len(trajectory.answer)

    assert scores(reward, ["ab"])[0].reward == 6
    with pytest.raises(RunError, match="Stop"):
        scores(reward, ["stop"])


def test_one_that_cannot_be_copied_is_refused_with_the_remedy():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"main thread.*lock.*file\.py:name"):
        scores(lambda row, trajectory: lock and signal.signal(signal.SIGALRM, signal.SIG_IGN), "a")


def test_any_other_function_stays_in_this_process_though_it_fails():
    seen = []
    scores(lambda row, trajectory: seen.append(trajectory.answer) or 1 / int(trajectory.answer), "01")
    assert seen == ["0", "1"]


def test_a_module_that_starts_threads_works(named):
    source = f"""
import concurrent.futures
pool = concurrent.futures.ThreadPoolExecutor(1)  # As JAX's and PyTorch's, a fork would lose its thread.
pool.submit(int).result()
def reward(row, trajectory):
    {ALARM}
    return pool.submit(len, trajectory.answer).result()
"""
    assert scores(named(source), ["ab"], timeout=2)[0].reward == 2


def test_workers_share_no_open_file(named):
    source = f"""
file = open(__file__, "rb", buffering=0)
def reward(row, trajectory):
    {ALARM}
    file.read(3)
    return eval(trajectory.answer)
"""
    assert scores(named(source), ["os._exit(1)", "file.tell()"])[1].reward == 3


def test_a_repeated_call_gets_the_row_as_it_was(named):
    source = f"def reward(row, trajectory):\n gold = row['gold'].pop()\n {ALARM}\n return gold"
    assert [each.reward for each in scores(named(source), "ab", {"gold": [1, 2]})] == [2, 2]


def test_an_error_that_quotes_the_models_words_moves_nothing():
    seen = []
    scores(lambda row, trajectory: seen.append(0) or float(trajectory.answer), ["the main thread", "1"])
    assert len(seen) == 2


def test_an_envs_step_and_score_may_use_signals_and_take_effect_once(named):
    source = f"""
class Task(stagent_jax.Env):
    def reset(self):
        self.left, self.said = self.row["left"], []
        return stagent_jax.Observation([{{"role": "user", "content": "Go."}}])
    def step(self, message):
        self.said.append(message.pop("content"))
        try:
            {ALARM}
        except ValueError:
            return stagent_jax.Observation()
        return stagent_jax.Observation(reward=len(self.said))
    def score(self, trajectory):
        self.left -= len(self.said)
        {ALARM}
        return self.left
"""

    async def score():
        env = load_envs(EnvConfig(factory=named(source, "Task")))({"left": 7}, 0)
        await env.admit()
        await env.reset()
        try:
            steps = [await env.step({"content": text}) for text in "ab"]
            return [each.reward for each in (*steps, await env.score(saying("a")))]
        finally:
            await env.close()

    assert off_the_main_thread(score()) == [1, 2, 5]
