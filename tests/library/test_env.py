"""A user's `Env` in the episode loop, against a policy that says what it is told to."""

import asyncio
import contextlib
import sqlite3
import threading

import numpy as np
import pytest

from stagent_jax import Env, InputError, Observation, RunError, Score
from stagent_jax.agent import AgentConfig
from stagent_jax.agent.episode import Turn, run_episode
from stagent_jax.agent.parsing import parse_reply
from stagent_jax.envs import guarded
from stagent_jax.envs.guarded import EnvConfig, load_envs, try_out

pytestmark = pytest.mark.anyio

ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def user(text):
    return {"role": "user", "content": text}


def call(name, arguments="{}"):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


class Guess(Env):
    def reset(self):
        return Observation(messages=[user("Guess.")])

    def step(self, message):
        right = message["content"] == self.row["secret"]
        return Observation(messages=[user("No.")], reward=1.0 if right else -0.25, done=right)


class Adder(Env):
    total = 0

    def reset(self):
        return Observation([user("Add.")], [ADD])

    def step(self, message):
        results = []
        for each in message["tool_calls"]:
            self.total += each["function"]["arguments"]["n"]
            results.append({"role": "tool", "content": str(self.total), "is_error": self.total < 0})
        return Observation(results, done=not (results or message["invalid_tool_calls"]))

    def score(self, trajectory):
        return {"reward": self.total, "calls": np.int64(len(trajectory.tool_uses)), "unknown": None}


def changed(**methods):
    return type("Changed", (Guess,), methods)


async def run(factory, *turns, row=None, timeout=60, seed=0, **limits):
    said = iter(turns)

    async def policy(episode, added, tools):
        text = next(said)
        return Turn(parse_reply(text), cut=text.endswith("…"))

    env = load_envs(EnvConfig(factory=factory, timeout=timeout))(row or {"secret": "7"}, seed)
    return await run_episode(env, contextlib.nullcontext(policy), AgentConfig(**limits))


async def test_an_env_ends_the_episode_and_its_steps_rewards_add_up():
    episode = await run(Guess, "3", "7", "never said")
    assert [each["content"] for each in episode.messages] == ["Guess.", "3", "No.", "7"]
    assert (episode.status, episode.answer) == ("answered", "7")
    assert (episode.step_rewards, episode.score.reward) == ([-0.25, 1.0], 0.75)


@pytest.mark.parametrize(
    ("turns", "status", "reward"),
    [(("3", "7"), "answered", 0.75), (("3", "4"), "turns", -0.5), (("3", "7…"), "length", -0.25)],
)
async def test_the_last_turn_is_stepped_and_a_cut_one_is_not(turns, status, reward):
    episode = await run(Guess, *turns, max_turns=2)
    assert (episode.status, episode.score.reward) == (status, reward)


async def test_an_env_is_scored_on_its_final_state_and_never_given_a_call_that_cannot_run():
    first = call("add", '{"n": 2}') + call("subtract") + call("add", "{oops") + call("add", '{"n": -5}')
    episode = await run(Adder, first + call("add", '{"n": 100}'), call("add", '{"n": 7}'), "4", max_calls=4)
    assert [use.ok for use in episode.tool_uses] == [True, False, False, False, False, True]
    results = [each["content"] for each in episode.messages if each["role"] == "tool"]
    assert results[:2] == ["2", "Error: there is no tool named subtract"]
    assert results[3:] == ["-3", "Error: only 4 calls run in a turn", "4"]
    assert (episode.score.reward, episode.score.parts) == (4, {"reward/calls": 6})


async def test_a_malformed_call_is_scored_by_an_env_that_does_not_expect_one():
    episode = await run(Guess, call("add", "{oops"), "7")
    assert [each["role"] for each in episode.messages] == ["user", "assistant", "tool", "user", "assistant"]
    assert episode.score.reward == 0.75


async def test_results_named_by_id_reach_the_model_in_call_order():
    def step(self, message):
        results = [
            {"role": "tool", "tool_call_id": c["id"], "content": c["id"]} for c in message["tool_calls"]
        ]
        return Observation(results[::-1], done=not results)

    episode = await run(type("Reversed", (Adder,), {"step": step}), call("add") * 2, "done")
    assert [use.result for use in episode.tool_uses] == ["call_0", "call_1"]


async def test_an_env_can_change_neither_the_row_nor_the_record_of_its_episode():
    class Meddler(Env):
        def reset(self):
            self.row["board"].append("x")
            self.history = [user("Go.")]
            return Observation(self.history)

        def step(self, message):
            self.history[0]["content"] = message["content"] = "changed"
            return Observation(done=True)

    episode = await run(Meddler, "mine", row=(row := {"board": []}))
    assert (row, [each["content"] for each in episode.messages]) == ({"board": []}, ["Go.", "mine"])


async def test_any_method_may_be_async():
    class Waiting(Guess):
        async def step(self, message):
            await asyncio.sleep(0)
            return super().step(message)

        async def score(self, trajectory):
            return 2 * super().score(trajectory)

    assert (await run(Waiting, "7")).score.reward == 2


async def test_blocking_methods_of_many_episodes_run_at_once_each_on_its_episodes_thread():
    everyone = threading.Barrier(100, timeout=60)

    class Blocking(Guess):
        def __init__(self, row):
            super().__init__(row)
            self.database = sqlite3.connect(":memory:")  # It refuses any other thread.

        def step(self, message):
            everyone.wait()
            self.database.execute("select 1")
            return super().step(message)

    episodes = await asyncio.gather(*(run(Blocking, "7") for _ in range(100)))
    assert [each.score.reward for each in episodes] == [1] * 100


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(1), StopIteration()])
@pytest.mark.parametrize("method", ["__init__", "reset", "step", "score"])
async def test_an_exception_leaves_the_episode_unscored_and_the_env_closed(method, error):
    def fail(*_):
        raise error

    closed = []
    episode = await run(changed(**{method: fail, "close": lambda self: closed.append(1)}), "7")
    assert episode.score.reward is None
    assert f"Changed.{method} raised" in episode.score.note
    assert closed == [1] * (method != "__init__")


async def test_an_env_may_stop_the_run():
    def step(self, message):
        raise RunError("The budget is spent.")

    with pytest.raises(RunError, match="budget"):
        await run(changed(step=step), "7")


async def test_a_failure_to_close_takes_no_reward_away():
    assert (await run(changed(close=lambda self: 1 / 0), "7")).score.reward == 1


@pytest.mark.parametrize("value", [None, float("nan"), {"reward": None, "tries": 2}])
async def test_a_score_of_none_is_unscored(value):
    assert (await run(changed(score=lambda self, trajectory: value), "7")).score.reward is None


@pytest.mark.parametrize("ending", ["timeout", "cancellation"])
async def test_an_env_that_hangs_is_closed_once(ending, monkeypatch):
    monkeypatch.setattr(guarded, "_GRACE_SECONDS", 0.01)
    stuck, freed, closed = threading.Event(), threading.Event(), []

    class Hanging(Guess):
        def step(self, message):
            stuck.set()
            freed.wait()

        def close(self):
            closed.append(1)
            freed.set()

    task = asyncio.create_task(run(Hanging, "7", timeout=2 if ending == "timeout" else 600))
    await asyncio.to_thread(stuck.wait)
    if ending == "timeout":
        assert (await task).score.note == "Hanging.step took over 2 s (env.timeout)"
    else:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert closed == [1]


async def test_an_env_that_is_still_being_made_when_its_episode_is_cancelled_is_closed():
    making, made, closed = threading.Event(), threading.Event(), []

    class Slow(Guess):
        def __init__(self, row):
            making.set()
            made.wait()

        def close(self):
            closed.append(1)

    task = asyncio.create_task(run(Slow, "7"))
    await asyncio.to_thread(making.wait)
    task.cancel()
    await asyncio.sleep(0)
    made.set()
    await asyncio.wait([task])
    assert (task.cancelled(), closed) == (True, [1])


async def test_an_env_that_is_made_too_late_is_still_closed():
    made, closed = threading.Event(), threading.Event()
    late = changed(__init__=lambda self, row: made.wait() and None, close=lambda self: closed.set())
    assert "Changed.__init__ took over" in (await run(late, "7", timeout=0.01)).score.note
    made.set()
    assert await asyncio.to_thread(closed.wait, 60)


async def test_every_env_is_closed_however_it_ends_and_though_one_close_raises():
    opened, closed, waiting = [], [], asyncio.Event()

    class Failing(Guess):
        def fail_in(self, method):
            if self.row["in"] == method:
                raise OSError(method)

        def reset(self):
            opened.append(self.row["in"])
            return self.fail_in("reset") or super().reset()

        async def step(self, message):
            if self.row["in"] == "cancellation":
                waiting.set()
                await asyncio.Event().wait()
            return self.fail_in("step") or Observation(done=True)

        def score(self, trajectory):
            return self.fail_in("score") or 1

        def close(self):
            closed.append(self.row["in"])
            self.fail_in("reset")

    endings = ["cancellation", "reset", "score", "step"]
    cancelled, *others = [asyncio.create_task(run(Failing, "7", row={"in": each})) for each in endings]
    await waiting.wait()
    cancelled.cancel()
    await asyncio.wait([cancelled, *others])
    assert sorted(opened) == sorted(closed) == endings
    assert cancelled.cancelled() and all(each.result().score.failed for each in others)


async def test_a_step_may_change_the_tools_and_the_model_reads_the_new_ones():
    drop = {"type": "function", "function": {"name": "drop"}}

    def step(self, message):
        return Observation([{"role": "tool", "content": "Done."} for _ in message["tool_calls"]], [drop])

    factory = changed(reset=Adder.reset, step=step)
    episode = await run(factory, *[call("add") + call("drop")] * 3, max_turns=3)
    assert [use.name for use in episode.tool_uses if use.ok] == ["add", "drop", "drop"]
    told = [each["content"] for each in episode.messages[1:] if each["role"] == "user"]
    assert told == ['You may now also call:\n{"type": "function", "function": {"name": "drop"}}']


async def test_a_seed_differs_between_episodes_and_repeats():
    def __init__(self, row, seed):
        self.row, self.seed = row, seed

    noisy = changed(__init__=__init__, score=lambda self, trajectory: self.seed)
    first, second, again = [(await run(noisy, "7", seed=(0, 5, n))).score.reward for n in (0, 1, 0)]
    assert first == again != second


async def test_calls_that_an_env_passes_over_get_an_error():
    def step(self, message):
        return Observation(
            [{"role": "tool", "content": "1"}][: len(message["tool_calls"])], done=not message["tool_calls"]
        )

    episode = await run(type("First", (Adder,), {"step": step}), call("add") * 2, "done")
    assert [use.result for use in episode.tool_uses] == ["1", "Error: the call was not run"]


async def test_an_envs_own_metrics_cannot_replace_the_runs():
    score = Score(reward=1, success=True, parts={"loss": 123})
    found = (await run(returning("score", score), "7")).score
    assert (found.success, found.parts) == (True, {"reward/loss": 123})


def returning(method, value):
    return changed(**{method: lambda self, *_: value})


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (returning("reset", "Guess."), "Changed.reset returned 'Guess.'. It must return a stagent_jax.Obs"),
        (returning("reset", Observation()), "Changed.reset .* with messages"),
        (returning("reset", Observation("Guess.")), "Changed.reset .* messages as a list"),
        (returning("reset", Observation([user(7)])), "Changed.reset .* messages as a list"),
        (returning("reset", Observation([user("?")], [len])), "Changed.reset .* that JSON can hold"),
        (returning("reset", Observation([user("?")], ["add"])), "Changed.reset .* tools as a list"),
        (returning("step", ("No.", 0.0, False)), "Changed.step returned .* a stagent_jax.Observation"),
        (returning("step", None), "Changed.step returned None"),
        (returning("step", Observation(reward="1")), "Changed.step .* a number as reward"),
        (returning("step", Observation(done="no")), "Changed.step .* a bool as done"),
        (returning("score", "good"), "Changed.score returned 'good'"),
        (returning("score", {"score": 1}), 'Changed.score .* with "reward"'),
        (returning("score", {"reward": 1, "why": "right"}), "Changed.score .* dict of numbers"),
        (changed(step=lambda self: None), r"Changed.step cannot be called .* step\(self, message\)"),
        (type("Half", (Env,), {"reset": Guess.reset}), "Half.step cannot be called .*missing"),
        (changed(__init__=lambda self: None), "Changed.* cannot be called with a row"),
        (lambda row: row, "is not an Env"),
        (changed(reset=lambda self: self.row["absent"]), r"(?s)Changed.reset raised KeyError.*test_env.py"),
        ("no_such_file.py:Guess", "no_such_file.py:Guess.* importing"),
    ],
)
async def test_a_wrong_env_is_refused_by_name_before_any_episode(factory, message):
    with pytest.raises(InputError, match=message):
        await try_out(load_envs(EnvConfig(factory=factory)), [{"secret": "7"}])


async def test_a_row_or_a_reply_that_an_env_cannot_take_does_not_refuse_it():
    picky = changed(reset=lambda self: Observation([user(self.row["text"])]), step=lambda self, turn: int(""))
    opening = await try_out(load_envs(EnvConfig(factory=picky)), [{}, {"text": "Hello."}])
    assert opening.messages == [user("Hello.")]


async def test_a_result_that_answers_no_call_is_refused():
    with pytest.raises(InputError, match="answers no call"):
        await run(returning("step", Observation([{"role": "tool", "content": "?"}])), "7")
