import pytest

from tests.llm.stand_in import Raw, calling, completion
from tests.llm.support import ask, served

pytestmark = pytest.mark.anyio


async def reply_to(response, folder):
    async with served(lambda _: response, folder) as (endpoint, _):
        return await endpoint.chat(ask())


async def test_a_request_has_only_what_was_configured(tmp_path):
    async with served(lambda _: "Hi", tmp_path) as (endpoint, requests):
        assert await endpoint.chat(ask(), sample=3) == {"role": "assistant", "content": "Hi"}
    assert requests == [{"model": "stand-in", "messages": ask()}]
    assert requests[0].path == "/v1/chat/completions"


async def test_settings_and_tools_reach_the_server(tmp_path):
    tools = [{"type": "function", "function": {"name": "search"}}]
    fields = {"temperature": 0.5, "max_tokens": 9, "extra_body": {"top_k": 2}}
    async with served(lambda _: "Hi", tmp_path, **fields) as (endpoint, requests):
        await endpoint.chat(ask("北京 \ud83d"), tools)
        await endpoint.chat(ask(), temperature=0)
    sent = {"temperature": 0.5, "max_tokens": 9, "top_k": 2, "tools": tools}
    assert requests[0] == {"model": "stand-in", "messages": ask("北京 ?"), **sent}
    assert requests[1]["temperature"] == 0


@pytest.mark.parametrize("resend", [True, False])
async def test_arguments_are_objects_here_and_text_on_the_wire(tmp_path, resend):
    response = calling(("search", {"city": "北京"}), reasoning_content="Look it up")
    async with served(lambda _: response, tmp_path, resend_reasoning=resend) as (endpoint, requests):
        message = await endpoint.chat(ask())
        await endpoint.chat([*ask(), message])
    assert message["tool_calls"][0]["function"] == {"name": "search", "arguments": {"city": "北京"}}
    sent = requests[1]["messages"][1]
    assert sent["tool_calls"][0]["function"]["arguments"] == '{"city": "北京"}'
    assert sent.get("reasoning_content") == ("Look it up" if resend else None)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Yes", "reasoning_content": "Hmm"},
        {"content": "Yes", "reasoning": "Hmm"},
        {"content": "<think>\nHmm\n</think>\n\nYes"},
        {"content": [{"type": "text", "text": "Y"}, {"type": "text", "text": "es"}], "reasoning": "Hmm"},
    ],
)
async def test_reasoning_is_kept_apart_however_a_server_sends_it(tmp_path, message):
    assert await reply_to(message, tmp_path) == {
        "role": "assistant",
        "content": "Yes",
        "reasoning_content": "Hmm",
    }


@pytest.mark.parametrize("call", [("search", '{"a": '), ("search", "[1]"), ("", "{}")])
async def test_a_call_that_the_model_wrote_wrongly_carries_an_error(tmp_path, call):
    bad, good = (await reply_to(calling(call, ("search", "")), tmp_path))["tool_calls"]
    assert bad["error"] and bad["function"]["arguments"] == {}
    assert "error" not in good


async def test_a_reply_that_ran_out_of_tokens_says_so(tmp_path):
    message = await reply_to(completion("<think>Hm", "length"), tmp_path)
    assert message == {"role": "assistant", "content": "", "reasoning_content": "Hm", "cut": True}


async def test_reasoning_tokens_that_are_only_in_the_total_are_counted(tmp_path):
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 57}
    async with served(lambda _: Raw(200, completion("Hi").body | {"usage": usage}), tmp_path) as (
        endpoint,
        _,
    ):
        await endpoint.chat(ask())
    assert endpoint.take_metrics()["output_tokens"] == 50
