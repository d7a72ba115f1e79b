"""A harness's failures cost only its own episode, and its key stays its own."""

import asyncio
import itertools
import json
import logging
import resource
import threading

import openai
import pytest

import stagent_jax
from stagent_jax.agent import AgentConfig, EndpointAgent
from stagent_jax.envs.guarded import EnvConfig, load_envs
from tests.harness.support import ASK, CHAT, HANG, Engine, asker, client_of, run_all, run_on, spelled, trained

FINE = itertools.repeat("Fine.")


def test_a_harness_that_crashes_hangs_or_never_calls_costs_only_its_own_episode():
    async def harness(row, endpoint):
        try:
            if row["do"] == "misname":
                with pytest.raises(openai.NotFoundError):
                    asker(endpoint)(messages=ASK, model="gpt")
            elif row["do"] != "nothing":
                asker(endpoint)(messages=ASK)
            if row["do"] == "hang":
                await asyncio.Event().wait()
            if row["do"] == "exit":
                raise SystemExit
            return {"crash": lambda: 1 / 0, "text": lambda: "1", "skip": lambda: None}.get(row["do"], float)()
        finally:
            closed.append(row["do"])

    wanted = {
        "work": "",
        "skip": "",
        "crash": "raised ZeroDivisionError",
        "exit": "raised SystemExit",
        "hang": "(env.timeout)",
        "nothing": "never called the model",
        "misname": "'gpt' does not exist",
        "text": "returned '1'",
    }
    closed = []
    episodes = run_all(harness, FINE, [{"do": each} for each in wanted], env={"timeout": 3})
    assert sorted(closed) == sorted(wanted)
    assert [episode.score.reward for episode in episodes] == [0] + [None] * 7
    for episode, cause in zip(episodes, wanted.values(), strict=True):
        assert cause in episode.cause and episode.score.failed == (episode.status == "interrupted") == bool(
            cause
        )


@pytest.mark.parametrize("is_async", [False, True])
def test_harnesses_that_block_do_not_starve_each_other(is_async):
    everyone = threading.Barrier(40, timeout=60)  # More than a default pool has threads.

    def harness(row, endpoint):
        everyone.wait()
        return bool(asker(endpoint, http_client=http)(messages=ASK))

    async def blocking(row, endpoint):
        return harness(row, endpoint)

    with openai.DefaultHttpx2Client() as http:
        episodes = run_all(blocking if is_async else harness, FINE, [{}] * 40)
    assert {episode.score.reward for episode in episodes} == {1}


def test_a_tool_that_hangs_on_a_thread_holds_up_neither_the_reward_nor_the_exit():
    freed, threads = threading.Event(), []

    def tool():
        threads.append(threading.current_thread())
        freed.wait(60)

    async def harness(row, endpoint):
        assert await asyncio.to_thread(asker(endpoint), messages=ASK)
        await asyncio.wait([asyncio.create_task(asyncio.to_thread(tool))], timeout=0.1)
        return 1

    [episode] = run_all(harness, FINE, [{}], env={"timeout": 20})
    assert episode.score.reward == 1 and [(each.is_alive(), each.daemon) for each in threads] == [
        (True, True)
    ]
    freed.set()


def test_the_limit_on_open_files_is_raised_only_while_harnesses_are_served():
    def harness(row, endpoint):
        return asker(endpoint)(messages=ASK) and resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    _, hard = before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, hard))
    try:
        [episode] = run_all(harness, FINE, [{}])
        assert episode.score.reward > resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 1000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_no_more_harnesses_run_than_env_concurrency():
    alone = threading.Lock()

    def harness(row, endpoint):
        assert alone.acquire(blocking=False)
        asker(endpoint)(messages=ASK)
        alone.release()
        return 1

    assert [each.score.reward for each in run_all(harness, FINE, [{}] * 3, env={"concurrency": 1})] == [1] * 3


def test_waiting_for_the_model_does_not_count_against_the_timeout():
    def harness(row, endpoint):
        with pytest.raises(openai.APITimeoutError):
            asker(endpoint, timeout=2.5)(messages=ASK)
        return bool(asker(endpoint)(messages=ASK))

    assert run_all(harness, [("Slow", HANG), "Fine."], [{}], env={"timeout": 2})[0].score.reward == 1


def test_a_cancelled_episode_closes_its_harness_and_its_session():
    started, closed, engine = threading.Event(), [], Engine([("Slow", HANG)])

    async def harness(row, endpoint):
        try:
            async with client_of(endpoint, openai.AsyncOpenAI) as client:
                async for _ in await client.chat.completions.create(
                    model="policy", messages=ASK, stream=True
                ):
                    started.set()
        finally:
            closed.append(True)

    async def cancel():
        task = asyncio.create_task(run_on(engine, CHAT, harness))
        await asyncio.to_thread(started.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and closed and engine.open == 0

    asyncio.run(cancel())


def test_a_key_works_for_its_episode_alone_and_reaches_no_log_or_record(caplog):
    endpoints = []

    def harness(row, endpoint):
        for earlier in endpoints:
            with pytest.raises(openai.AuthenticationError):
                asker(earlier)(messages=ASK)
        endpoints.append(endpoint)
        asker(endpoint)(messages=[{"role": "user", "content": f"env: {endpoint.api_key}"}])
        logging.getLogger("mine").warning("Using %s", endpoint.api_key)
        raise ValueError(endpoint.api_key)

    episodes = run_all(harness, FINE, [{}] * 2, env={"concurrency": 1})
    assert [episode.cause for episode in episodes] == ["the harness raised ValueError: <api_key>"] * 2
    stored = [json.dumps(episode.record()) + CHAT.decode(episode.tokens) for episode in episodes]
    assert "Using <api_key>" in caplog.text and len({each.api_key for each in endpoints}) == 2
    for endpoint in endpoints:
        assert endpoint.base_url.startswith("http://127.0.0.1:")
        assert endpoint.api_key not in f"{stored} {caplog.text} {endpoint}"


def test_a_bug_of_ours_stops_the_run_though_the_harness_swallows_it():
    def harness(row, endpoint):
        with pytest.raises(openai.InternalServerError):
            asker(endpoint)(messages=ASK)
        return 0

    with pytest.raises(AttributeError):
        run_all(harness, [None], [{}])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"env.harness": lambda row: 1}, r"Define it as run\(row, endpoint\)"),
        ({"env.harness": "absent.py:run"}, "env.harness 'absent.py:run': importing"),
        ({"env.factory": stagent_jax.Env}, "env.factory and env.harness are both set"),
        ({"reward.function": lambda row, trajectory: 1}, "env.harness and reward.function are both set"),
    ],
)
def test_a_wrong_harness_is_refused_before_anything_is_written(fields, message, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n{"a": 2}\n')
    config = stagent_jax.default_config()
    config.model.path, config.data.queries = "configs/seed", str(tmp_path / "rows.jsonl")
    config.agent.max_tokens, config.env.harness = 256, lambda row, endpoint: 1
    config.mesh.update(data=-1, fsdp=1)
    config.update_from_flattened_dict(fields)
    with pytest.raises(stagent_jax.InputError, match=message):
        stagent_jax.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_model_behind_an_endpoint_is_refused():
    agent = EndpointAgent(None, load_envs(EnvConfig(harness=lambda row, endpoint: 1)), AgentConfig())
    with pytest.raises(stagent_jax.InputError, match="only with a model on our own sampler"):
        asyncio.run(agent.run({}, seed=0))


SIGNALLING = """
import json, signal, urllib.request

def run(row, endpoint):
    body = json.dumps({"messages": [{"role": "user", "content": row.pop("ask")}]}).encode()
    key = {"authorization": f"Bearer {endpoint.api_key}"}
    urllib.request.urlopen(urllib.request.Request(f"{endpoint.base_url}/chat/completions", body, key)).read()
    try:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    except ValueError:
        return 0
    return 1
"""


def test_a_harness_that_needs_signals_is_scored_in_a_process_and_trained_once(tmp_path):
    (tmp_path / "signalling.py").write_text(SIGNALLING)
    for episode in run_all(f"{tmp_path}/signalling.py:run", FINE, [{"ask": "?"}] * 2):
        assert episode.score.reward == 1 and trained(episode) == spelled("Fine.")
