import contextlib
import json
import sqlite3

import pytest

from stagent_jax.llm.wire import read_message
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
    assert sent["tool_calls"][0]["function"]["arguments"] == json.dumps({"city": "北京"}, ensure_ascii=resend)
    assert sent.get("reasoning_content") == ("Look it up" if resend else None)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Yes", "reasoning_content": "Hmm"},
        {"content": "Yes", "reasoning": "Hmm"},
        {"content": "<think>\nHmm\n</think>\n\nYes"},
        {"content": "Hmm\n</think>\n\nYes", "reasoning_content": None},
        {"content": "Hmm</think>Yes"},
        {"content": [{"type": "text", "text": "Y"}, {"type": "text", "text": "es"}], "reasoning": "Hmm"},
    ],
)
async def test_reasoning_is_kept_apart_however_a_server_sends_it(tmp_path, message):
    reply = await reply_to(message, tmp_path)
    assert (reply["content"], reply["reasoning_content"]) == ("Yes", "Hmm")


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Use <think> and </think>."},
        {"content": "It is </think>.", "reasoning": "Hmm"},
        {"content": '{"a": "x </think>"}'},
    ],
)
async def test_an_answer_about_the_tags_is_left_whole(tmp_path, message):
    assert (await reply_to(message, tmp_path))["content"] == message["content"]


async def test_a_refusal_is_the_answer(tmp_path):
    assert (await reply_to({"content": None, "refusal": "I cannot."}, tmp_path))["content"] == "I cannot."


async def test_an_edited_reply_goes_back_as_edited(tmp_path):
    async with served(lambda _: " Hi ", tmp_path) as (endpoint, requests):
        await endpoint.chat([*ask(), await endpoint.chat(ask()) | {"content": "Bye"}])
    assert requests[1]["messages"][1] == {"role": "assistant", "content": "Bye"}


async def test_an_older_cache_with_reasoning_in_the_content_hits_and_is_read_rightly(tmp_path):
    stored = {"role": "assistant", "content": "Hmm\n</think>\n\nYes"}
    async with served(lambda _: "Next", tmp_path) as (endpoint, _):
        await endpoint.chat(ask())
        with contextlib.closing(sqlite3.connect(tmp_path / "endpoints.sqlite")) as database, database:
            database.execute("UPDATE replies SET message = ?", [json.dumps(stored)])
        await endpoint.chat([*ask(), stored])
    async with served(lambda _: "Other", tmp_path) as (endpoint, requests):
        reply = await endpoint.chat(ask())
        assert (reply["content"], reply["reasoning_content"]) == ("Yes", "Hmm")
        assert (await endpoint.chat([*ask(), reply]))["content"] == "Next" and not requests


async def test_a_turn_that_deepseek_did_not_write_is_given_an_empty_reasoning(tmp_path):
    def reply(body):
        has_it = "reasoning_content" in body["messages"][1]
        return "Hi" if has_it else Raw(400, "The reasoning_content in the thinking mode must be passed back.")

    turn = {"role": "assistant"} | calling(("search", {"city": "Oulu"}))
    async with served(reply, tmp_path, retries=0) as (endpoint, requests):
        assert (await endpoint.chat([*ask(), turn]))["content"] == "Hi"
    assert requests[-1]["messages"] == [*ask(), turn | {"reasoning_content": ""}]


async def test_a_server_that_refuses_max_tokens_gets_the_limit_by_its_other_name(tmp_path):
    refusal = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."

    def reply(body):
        return Raw(400, {"error": {"message": refusal}}) if "max_tokens" in body else "Hi"

    async with served(reply, tmp_path, max_tokens=9, retries=0) as (endpoint, requests):
        assert [(await endpoint.chat(ask(), sample=n))["content"] for n in (0, 1, 0)] == ["Hi"] * 3
    assert [request.get("max_completion_tokens") for request in requests] == [None, 9, 9]


@pytest.mark.parametrize("call", [("search", '{"a": '), ("search", "[1]"), ("", "{}")])
async def test_a_call_that_the_model_wrote_wrongly_carries_an_error(tmp_path, call):
    bad, good = (await reply_to(calling(call, ("search", "")), tmp_path))["tool_calls"]
    assert bad["error"] and bad["function"]["arguments"] == {}
    assert "error" not in good


async def test_a_call_without_an_id_or_with_broken_arguments_goes_back_mended(tmp_path):
    message = calling(("search", '{"a": '), ("search", '{"a":1}'), reasoning_content="")
    del message["tool_calls"][1]["id"]
    async with served(lambda _: message, tmp_path) as (endpoint, requests):
        await endpoint.chat([*ask(), await endpoint.chat(ask())])
    calls = requests[1]["messages"][1]["tool_calls"]
    assert [(call["id"], call["function"]["arguments"]) for call in calls] == [
        ("id0", "{}"),
        ("call_1", '{"a":1}'),
    ]


@pytest.mark.parametrize("finish", ["length", "MAX_TOKENS", "model_length"])
async def test_a_reply_that_ran_out_of_tokens_says_so(tmp_path, finish):
    message = await reply_to(completion("<think>Hm", finish), tmp_path)
    assert (message["content"], message["reasoning_content"], message["cut"]) == ("", "Hm", True)


async def test_reasoning_tokens_that_are_only_in_the_total_are_counted(tmp_path):
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 57}
    async with served(lambda _: Raw(200, completion("Hi").body | {"usage": usage}), tmp_path) as (
        endpoint,
        _,
    ):
        await endpoint.chat(ask())
    assert endpoint.take_metrics()["output_tokens"] == 50


def test_a_call_with_its_arguments_under_another_key_carries_an_error():
    message = {"tool_calls": [{"id": "a", "function": {"name": "parcels", "parameters": {"depot": "Oslo"}}}]}
    (call,) = read_message(json.dumps({"choices": [{"message": message}]}))["tool_calls"]
    assert 'has "parameters"' in call["error"]
