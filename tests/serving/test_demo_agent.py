import asyncio
import functools
import json

import pytest

from experiments.chat.conversation import Conversation
from stagent_jax.agent import Agent, EndpointAgent, Toolbox
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.sampling import Session, Shaping
from tests.serving.support import KEY, client_of

pytestmark = pytest.mark.anyio

ROW = {
    "query": "Which pub is closest if I start at S-Market Hakaniemi, and how long does it take by car?",
    "tools": ["map_search_places", "map_compute_routes", "weather_forecast_days"],
}
ANSWER = "The nearest is Pikkudami, and the trip takes 1 min."


@pytest.fixture(autouse=True)
def one_program(monkeypatch):
    """Rollouts and conversations decode with the server's program, so that no second one compiles."""
    monkeypatch.setattr(Session, "generate", functools.partialmethod(Session.generate, shaping=Shaping()))


@pytest.fixture(scope="module")
async def tools(demo):
    async with Toolbox(demo.config.tools) as tools:
        yield tools


async def test_the_stock_client_completes_the_tool_loop_that_a_rollout_does(url, tools, demo, demo_engine):
    messages = [{"role": "user", "content": ROW["query"]}]
    options = {"tools": tools.schemas_for(ROW), "temperature": 0, "extra_body": {"return_token_ids": True}}
    with client_of(url) as client:
        for _ in range(3):
            choice = client.chat.completions.create(model="agent", messages=messages, **options).choices[0]
            messages.append(choice.message)
            for call in choice.message.tool_calls or ():
                used = await tools.call(call.function.name, json.loads(call.function.arguments), ROW)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": used.result})
    assert (choice.finish_reason, choice.message.content) == ("stop", ANSWER)
    async with demo_engine() as engine:
        episode = await Agent(engine, demo.chat, tools, demo.config.agent).run(ROW, seed=0, temperature=0)
    assert choice.prompt_token_ids + choice.token_ids == episode.tokens.tolist()


async def test_our_own_endpoint_layer_can_use_the_server(url, tools, demo, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", KEY)
    config = EndpointConfig(url=url, model="agent", key_env="SERVER_KEY", retries=0)
    async with Endpoint(config, "teacher", tmp_path) as endpoint:
        episode = await EndpointAgent(endpoint, tools, demo.config.agent).run(ROW, seed=0, temperature=0)
    assert episode.answer == ANSWER and [use.ok for use in episode.tool_uses] == [True, True]


async def test_a_conversation_shows_calls_and_results_and_forgets_an_interrupted_message(
    tools, demo, demo_engine, capsys
):
    async with demo_engine() as engine:
        conversation = Conversation(engine, demo.chat, tools, demo.config.agent, ROW, 0, 0.0)
        await conversation.say(ROW["query"])
        lines, kept = capsys.readouterr().out.splitlines(), list(conversation.messages)
        assert [line.split()[0] for line in lines] == ["call", "tool", "call", "tool", "agent"]
        assert lines[1].startswith("tool      Pikkudami | pub") and lines[-1] == f"agent     {ANSWER}"

        interrupted = asyncio.create_task(conversation.say("And on foot?"))
        await asyncio.sleep(0)
        interrupted.cancel()
        await conversation.say("7 " * 600)
        assert "ran out of tokens" in capsys.readouterr().out and conversation.messages == kept
