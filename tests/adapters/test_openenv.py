"""Episodes on OpenEnv's own server. `make test` installs it in .venv-openenv, or set OPENENV_PYTHON."""

import functools
import os
import socket
import subprocess
from pathlib import Path

import httpx2
import pytest

import stagent_jax
from stagent_jax import InputError
from stagent_jax.envs.guarded import EnvConfig, load_envs, try_out
from stagent_jax.envs.openenv import OpenEnv
from tests.adapters.support import call, run
from tests.library.support import ROOT, example, small_config, write_task

pytestmark = pytest.mark.anyio

OFFLINE = {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture(scope="module")
def served():
    """Returns a function from an environment's name to its factory."""
    python = Path(os.environ.get("OPENENV_PYTHON", ROOT / ".venv-openenv/bin/python"))
    if not python.exists():
        pytest.skip("OpenEnv is not installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [python, "-I", Path(__file__).with_name("openenv_server.py"), str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], env=os.environ | OFFLINE)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        httpx2.get(f"{url}/guess/health", timeout=300).raise_for_status()
        yield lambda name: functools.partial(OpenEnv, url=f"{url}/{name}")
    finally:
        server.kill()
        server.wait()


async def test_a_reply_is_the_action_if_that_is_one_string(served):
    episode, offered = await run(served("guess"), {"id": "a", "seed": 7}, "3", "7", "unused")
    assert [each["content"] for each in episode.messages] == ["Guess my number.", "3", "No.", "7"]
    assert (episode.status, episode.score.reward, offered[0]) == ("answered", 0.75, {})


async def test_any_other_action_is_a_tool_and_a_wrong_one_is_the_policys_mistake(served):
    turns = [call("step", by="far"), call("step", by=1)], [call("step", by=4), call("step", by=1)]
    episode, offered = await run(served("walk"), {"goal": 5, "query": "Reach it."}, *turns)
    assert episode.messages[0]["content"] == 'Reach it.\n\n{"at": 0, "goal": 5}'
    assert list(offered[0]["step"]["parameters"]["properties"]) == ["by"]
    assert [use.ok for use in episode.tool_uses] == [False, True, True], "nothing runs after the end"
    assert "valid integer" in episode.tool_uses[0].result
    assert (episode.status, episode.score.reward) == ("answered", 1)


@pytest.mark.parametrize(("ending", "status"), [(["Paid."], "answered"), ([], "turns")])
async def test_mcp_tools_are_offered_and_the_last_turns_calls_are_paid(served, ending, status):
    turns = [call("pay", sum=2), call("pay", amount=2)], [call("pay", amount=3)], *ending
    episode, offered = await run(served("till"), {"query": "Pay 5."}, *turns)
    assert offered[0]["pay"]["description"] == "Pays a sum."
    assert [use.ok and use.result for use in episode.tool_uses] == [False, "Paid 2.", "Paid 5."]
    assert (episode.status, episode.score.reward) == (status, 1)


@pytest.mark.parametrize(("word", "note"), [("crash", "The disk is gone"), ("hang", "env.timeout")])
async def test_a_server_that_crashes_or_hangs_costs_one_episode(served, word, note):
    episode, _ = await run(served("guess"), {"seed": 7}, word, timeout=2 if word == "hang" else 60)
    assert episode.score.failed and note in episode.score.note
    assert (await run(served("guess"), {"seed": 7}, "7"))[0].score.reward == 1


async def test_a_full_server_names_the_remedy_and_close_frees_it(served):
    await (holder := served("walk")({})).reset()
    episode, _ = await run(served("walk"), {}, "")
    assert episode.score.failed and "env.concurrency to its 1 " in episode.score.note
    await holder.close()
    assert [(await run(served("walk"), {}, ""))[0].score.reward for _ in range(3)] == [0] * 3


async def test_a_wrong_url_or_an_empty_opening_is_refused_before_a_run(served):
    for factory, message in [
        (functools.partial(OpenEnv, url="localhost:8000"), "http://localhost:8000"),
        (served("absent"), "no OpenEnv server answers"),
        (served("till"), "Give each row a `query`"),
    ]:
        with pytest.raises(InputError, match=message):
            await try_out(load_envs(EnvConfig(factory=factory)), [{}])


def test_the_manuals_lines_train_on_the_server(served, tmp_path):
    write_task(tmp_path)
    config = small_config(tmp_path, steps=1, **{"eval.queries": 2})
    url = served("guess").keywords["url"]
    exec(example("docs/environments.md", 1).replace("http://localhost:8000", url), {"config": config})
    evaluation = stagent_jax.train(config, tmp_path / "run")
    assert evaluation["eval/unscored"] == 0 and evaluation["eval/reward"] < 0, "each wrong guess is charged"
