"""An endpoint as the teacher and as the user, with real tools."""

import json

import numpy as np
import pytest

from stagent_jax.agent import Agent, AgentConfig, EndpointAgent, Toolbox, ToolsConfig
from stagent_jax.envs.tool_env import ToolEnvs
from stagent_jax.envs.users import endpoint_users
from stagent_jax.errors import RunError
from stagent_jax.reward import RewardConfig, make_judge
from stagent_jax.trajectory import Score
from tests.agent.scripted import END, ScriptedEngine
from tests.llm.stand_in import Raw, calling, completion, in_turn
from tests.llm.support import served

pytestmark = pytest.mark.anyio

ROW = {"query": "Go", "tools": ["echo"]}
ECHO = calling(("echo", {"text": "sunny"}), reasoning_content="Look it up")


@pytest.fixture
async def tools():
    entry = {"python": "tests.envs.server:create"}
    async with Toolbox(ToolsConfig(servers={"test": entry})) as tools:
        yield tools


@pytest.fixture
def teach(tools, tmp_path):
    async def teach(*replies, row=ROW, seed=0, **fields):
        async with served(in_turn(*replies), tmp_path, retries=1) as (endpoint, requests):
            agent = EndpointAgent(endpoint, tools, AgentConfig(**fields))
            return await agent.run(row, seed=seed, temperature=0.7), requests

    return teach


@pytest.fixture
def converse(tools, tmp_path, chat_for):
    """Returns a function that runs the policy's scripted answers against the endpoint user's replies."""

    async def converse(answers, replies, seed=0, **fields):
        chat, config = chat_for("qwen3"), AgentConfig()
        judge = make_judge(RewardConfig(), checker=lambda row, trajectory: Score(reward=1.0, success=True))
        engine = ScriptedEngine(chat, [answer + END for answer in answers])
        async with served(in_turn(*replies), tmp_path, "user", retries=1) as (endpoint, requests):
            envs = ToolEnvs(tools, config.prompt, config.max_turns, endpoint_users(endpoint), judge)
            agent = Agent(engine, chat, envs, config)
            return await agent.run(ROW | fields, seed=seed), requests

    return converse


async def test_the_teacher_calls_tools_and_keeps_its_reasoning(teach, tools):
    episode, requests = await teach(ECHO, "Sunny", prompt={"tools": "names", "system": ""})
    call = {"id": "call_0", "type": "function", "function": {"name": "echo", "arguments": {"text": "sunny"}}}
    assert episode.messages == [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": "", "reasoning_content": "Look it up", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0", "content": "sunny"},
        {"role": "assistant", "content": "Sunny"},
    ]
    assert (episode.answer, episode.tokens.tolist(), episode.tool_uses[0].result) == ("Sunny", [], "sunny")
    assert requests[1]["tools"] == [tools.schemas["echo"]] and requests[1]["temperature"] == 0.7
    _, asked, told = requests[1]["messages"]
    assert asked["tool_calls"][0]["id"] == told["tool_call_id"] == "id0"


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "", "reasoning_content": ""},
        {"reasoning_content": "\nLook it up. "},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x", "id": None}]},
        {"content": "Hm\n</think>\n\n", "extra_content": {"google": {"thought_signature": "x"}}},
    ],
)
async def test_the_teachers_turn_goes_back_as_it_came_and_from_the_cache_too(teach, fields):
    turn = {"role": "assistant"} | calling(("echo", '{"text":"北京"}'), **fields)
    _, requests = await teach(turn, Raw(400))
    assert requests[1]["messages"][-2] == turn
    episode, requests = await teach("Sunny")
    assert requests[0]["messages"][-2] == turn and episode.answer == "Sunny"
    assert episode.messages[-3].keys() <= {"role", "content", "reasoning_content", "tool_calls"}


async def test_a_seed_replays_for_free_and_another_samples_afresh(teach):
    first, _ = await teach(ECHO, "Sunny", seed=(1, 2))
    again, requests = await teach("Rainy", seed=np.array([1, 2]))
    assert (again.record(), requests) == (first.record(), [])
    assert (await teach("Rainy", seed=(1, 3)))[0].answer == "Rainy"


async def test_the_teachers_wrong_calls_get_errors_and_it_goes_on(teach):
    calls = calling(("echo", '{"text": '), ("count", {}), ("echo", {"text": "a"}), ("echo", {"text": "b"}))
    episode, _ = await teach(calls, "Done", max_calls=3)
    assert [use.ok for use in episode.tool_uses] == [False, False, True, False] and episode.answer == "Done"


@pytest.mark.parametrize(
    ("reply", "status", "uses"),
    [(ECHO, "turns", 3), (completion(ECHO, "length"), "length", 0), (Raw(400, "too long"), "interrupted", 0)],
)
async def test_the_teacher_stops_without_an_answer(teach, reply, status, uses):
    episode, _ = await teach(reply, max_turns=3)
    assert (episode.status, len(episode.tool_uses), episode.answer) == (status, uses, "")


async def test_the_teacher_meets_the_scripted_user(teach):
    episode, requests = await teach("Where?", "Sunny", row=ROW | {"followups": [{"text": "Oslo"}]})
    assert episode.answer == "Sunny" and requests[1]["messages"][-1] == {"role": "user", "content": "Oslo"}


@pytest.mark.parametrize("finish", ["[Finish Conversation]", "Thanks! [finish conversation]"])
async def test_the_user_knows_its_part_and_sees_only_the_answers(converse, finish):
    answers = ["<think>\nprivate\n</think>\n\nWhere?", "Sunny"]
    episode, requests = await converse(
        answers, ["Oslo", finish], user_profile="A skier", followups=[{"text": "In Oslo"}]
    )
    assert (episode.status, episode.answer, episode.score.reward) == ("answered", "Sunny", 1)
    said = [("user", "Go"), ("assistant", "Where?"), ("user", "Oslo"), ("assistant", "Sunny")]
    assert json.loads(requests[1]["messages"][1]["content"]) == {
        "profile": "A skier",
        "knowledge": ["In Oslo"],
        "conversation": [{"role": role, "content": content} for role, content in said],
    }


async def test_a_row_without_a_part_for_the_user_has_one_turn(converse):
    episode, requests = await converse(["Where?"], ["Oslo"])
    assert episode.answer == "Where?" and not requests


async def test_each_episode_has_its_own_user(converse):
    runs = [await converse(["Hi"], ["[Finish Conversation]"], seed, user_profile="A") for seed in (0, 1, 0)]
    assert [len(requests) for _, requests in runs] == [1, 1, 0]


@pytest.mark.parametrize("fault", [Raw(500), completion("I would li", "length"), calling(("echo", {}))])
async def test_an_episode_whose_user_fails_is_kept_and_unscored(converse, fault):
    episode, _ = await converse(["Sunny"], [fault], user_profile="A skier")
    score = episode.score
    assert episode.status == "interrupted" and any(episode.mask)
    assert (score.reward, score.success) == (None, None) and "user failed 2 times" in score.note


async def test_a_user_with_a_wrong_key_stops_the_run(converse):
    with pytest.raises(RunError, match=r"user\.key_env"):
        await converse(["Sunny"], [Raw(401)], user_profile="A skier")
