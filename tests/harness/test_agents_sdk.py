"""The OpenAI Agents SDK as it is published. tests/slow/test_own_harness.py trains through it."""

import itertools

import agents
import pytest

from tests.agent.family_tokenizers import family_chat, written
from tests.harness.support import CALL, all_spelled, run, run_all, trained
from tests.library.support import example

agents.set_tracing_disabled(True)


def test_the_guides_harness_runs_and_scores_a_cut_reply_as_a_mistake():
    exec(example("docs/own-harness.md"), guide := {})
    arguments = '{"origin": "A", "destination": "B", "modes": ["walking"]}'
    call = f'<tool_call>\n{{"name": "map_compute_routes", "arguments": {arguments}}}\n</tool_call>'
    scripts, row = (
        (call, "It is 80 m, or 1 min."),
        {"origin": "A", "destination": "B", "metres": 80, "minutes": 1},
    )
    [episode] = run_all(guide["run"], scripts, [row])
    assert (episode.score.reward, episode.forks, trained(episode)) == (1, [], all_spelled(*scripts))
    [episode] = run_all(guide["run"], scripts, [row], max_turn_tokens=5)
    assert (episode.score.reward, episode.status) == (0, "length")


def harness_of(use_responses, stream):
    @agents.function_tool(strict_mode=False)
    def f(x: str) -> str:
        return "ok"

    async def harness(row, endpoint):
        provider = agents.OpenAIProvider(  # All of these share one HTTP client.
            base_url=endpoint.base_url, api_key=endpoint.api_key, use_responses=use_responses
        )
        agent, config = (
            agents.Agent("a", tools=[f], model=endpoint.model),
            agents.RunConfig(model_provider=provider),
        )
        if not stream:
            return (await agents.Runner.run(agent, "?", run_config=config)).final_output == "Done."
        result = agents.Runner.run_streamed(agent, "?", run_config=config)
        return bool([event async for event in result.stream_events()]) and result.final_output == "Done."

    return harness


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("use_responses", [False, True])
def test_its_tool_loop_is_one_branch_in_either_api_streamed_or_not(use_responses, stream):
    scripts = f"<think>\nHm.\n</think>\n\nWait.\n{CALL}", "Done."
    episode = run(harness_of(use_responses, stream), *scripts)
    assert (episode.score.reward, episode.forks, trained(episode)) == (1, [], all_spelled(*scripts))


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "llama3_1", "qwen_base"])
def test_its_tool_loop_is_one_branch_in_each_familys_format(name):
    scripts = written(chat := family_chat(name), "f", x="a"), "Done."
    episode = run(harness_of(True, True), *scripts, chat=chat)
    assert (episode.score.reward, episode.forks, trained(episode)) == (
        1,
        [],
        all_spelled(*scripts, chat=chat),
    )
    assert [(use.arguments, use.result) for use in episode.tool_uses] == [({"x": "a"}, "ok")]


def test_episodes_may_share_its_http_client():
    episodes = run_all(harness_of(True, False), itertools.repeat("Done."), [{}] * 16, env={"timeout": 60})
    assert [(episode.cause, episode.score.reward) for episode in episodes] == [("", 1)] * 16
