"""Replies that no small model can be made to write: reasoning, several calls, and broken ones."""

import asyncio
import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax.agent import ChatFormat
from stagent_jax.serving import Service
from stagent_jax.serving.requests import ApiError, ChatRequest
from tests.agent.conftest import shipped
from tests.agent.scripted import call
from tests.serving.scripted import ScriptedEngine
from tests.serving.support import joined, summary

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
FRAGMENTS = [
    *(
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "<tool",
        "<",
        '"',
        " ",
        "\n",
        "ab",
        "a",
        "北京",
        "🙂",
    ),
    *(call("f", x="a </tool_call> b"), '{"name": "f"}'),
]


def with_template(chat, name):
    tokenizer = copy.copy(chat.tokenizer)
    tokenizer.chat_template = shipped("trl", f"trl/chat_templates/{name}.jinja").read_text("utf-8")
    return ChatFormat(tokenizer)


def reply(chat, text, steps=1, **options):
    """The answer to a request, which must be the same when it is streamed."""

    async def ask(stream):
        service = Service(ScriptedEngine(chat, text, steps if stream else 1000), chat, name="agent")
        body = {"messages": [{"role": "user", "content": "?"}], "stream": stream, "return_token_ids": True}
        answer, chunks = service.plan(ChatRequest.read(json.dumps(body | options).encode())), []
        with service.generating(answer) as generated:
            while stream and not generated.done():
                chunks += answer.chunks()
                await asyncio.sleep(0)
            await generated
        return joined(chunks + answer.last_chunks())[0] if stream else summary(answer.whole()["choices"][0])

    whole = asyncio.run(ask(False))
    assert asyncio.run(ask(True)) == whole
    return whole


@given(
    fragments=st.lists(st.sampled_from(FRAGMENTS), max_size=10),
    stop=st.lists(st.sampled_from(["ba", "b a", "京🙂", "aab", ">a"]), max_size=2),
    steps=st.integers(1, 5),
    most=st.integers(1, 80),
    tools=st.sampled_from([[], TOOLS]),
)
def test_streamed_pieces_join_to_the_unstreamed_answer(demo, fragments, stop, steps, most, tools):
    answer = reply(demo.chat, "".join(fragments), steps, stop=stop, max_tokens=most, tools=tools)
    assert "\ufffd" not in answer["content"] or answer["finish"] == "length"


def test_a_stop_string_may_start_inside_a_character_and_a_false_start_is_released(demo):
    assert reply(demo.chat, "北京 北海🙂!", stop="北海🙂")["content"] == "北京"
    assert reply(demo.chat, "To 北海", stop="北海🙂")["content"] == "To 北海"


def test_reasoning_is_kept_apart_and_a_call_drafted_in_it_is_not_made(demo):
    text = f"<think>\nTry {call('g')}\n</think>\n\nLooking.\n{call('f', x='北京')}\n{call('f', y=1)}"
    answer = reply(demo.chat, text, tools=TOOLS)
    assert (answer["reasoning"], answer["content"]) == (f"Try {call('g')}", "Looking.")
    assert [each["arguments"] for each in answer["calls"]] == ['{"x": "北京"}', '{"y": 1}']
    assert answer["finish"] == "tool_calls"
    assert reply(demo.chat, text, 7, tools=TOOLS, parallel_tool_calls=False)["calls"] == answer["calls"][:1]


def test_one_call_is_one_though_its_end_could_begin_a_stop_string(demo):
    answer = reply(demo.chat, call("f") * 2, tools=TOOLS, parallel_tool_calls=False, stop=">>")
    assert len(answer["calls"]) == 1


@pytest.mark.parametrize("tools", [[], [{"function": {"name": "f", "strict": True}}]])
def test_a_model_whose_template_has_no_switch_is_kept_from_reasoning(demo, tools):
    think, text = demo.chat.encode("<think>")[0], "<think>Hm.</think>Yes."
    assert think in reply(demo.chat, text, tools=tools)["ids"]
    assert think not in reply(demo.chat, text, tools=tools, reasoning_effort="none")["ids"]


def test_a_call_that_is_broken_cut_or_unwanted_stays_in_the_content(demo):
    broken = '<tool_call>\n{"name": f}\n</tool_call>'
    assert reply(demo.chat, f"A {broken} B", tools=TOOLS)["content"] == f"A {broken} B"
    assert reply(demo.chat, call("f"))["content"] == call("f")
    cut = reply(demo.chat, call("f"), tools=TOOLS, max_tokens=3)
    assert cut["finish"] == "length" and cut["content"].startswith("<tool_call>") and not cut["calls"]


@pytest.mark.parametrize(("template", "opening"), [("qwen3", "<think>\n"), ("qwen3_thinking_2507", "")])
def test_a_model_reasons_freely_before_a_demanded_call_or_json(demo, template, opening):
    chat, thought = with_template(demo.chat, template), f"{opening}Hm.\n</think>\n\n"
    answer = reply(chat, thought + call("f", x=1), 4, tools=TOOLS, tool_choice="required")
    assert (answer["reasoning"], answer["calls"]) == ("Hm.", [{"name": "f", "arguments": '{"x": 1}'}])
    answer = reply(chat, thought + '{"a": "<b>"}', 4, response_format={"type": "json_object"})
    assert (answer["reasoning"], answer["content"]) == ("Hm.", '{"a": "<b>"}')
    assert (
        reply(chat, f"{opening}Hm.", tools=TOOLS, tool_choice="required", max_tokens=30)["finish"] == "length"
    )


def test_a_strict_function_binds_only_once_its_call_begins(demo):
    schema = {"properties": {"x": {"const": 2}}, "required": ["x"]}
    tools = [{"function": {"name": "f", "parameters": schema, "strict": True}}]
    assert reply(demo.chat, "No need.", tools=tools)["content"] == "No need."
    text = f"<think>{call('g')}</think>Looking.{call('f', x=1)}"
    answer = reply(demo.chat, text, 3, tools=tools, parallel_tool_calls=False)
    assert (answer["reasoning"], answer["content"]) == (call("g"), "Looking.")
    assert answer["calls"] == [{"name": "f", "arguments": '{"x": 2}'}]


def test_a_loose_schema_that_cannot_be_enforced_still_gives_a_call(demo):
    tools = [
        {"function": {"name": "f", "parameters": {"type": "dict", "properties": {"x": {"type": "float"}}}}}
    ]
    assert reply(demo.chat, call("f", x=1), tools=tools, tool_choice="required")["finish"] == "tool_calls"


def test_a_schema_nested_as_deeply_as_a_body_may_be_is_answered(demo):
    schema = json.loads('{"not": ' * 190 + "{}" + "}" * 190)
    tools = [{"function": {"name": "f", "parameters": schema}}]
    assert reply(demo.chat, call("f"), tools=tools, tool_choice="required")["finish"] == "tool_calls"


def test_thinking_is_switched_off_where_the_template_can(demo):
    def prompt(template, **options):
        chat = with_template(demo.chat, template)
        request = ChatRequest.model_validate({"messages": [{"role": "user", "content": "?"}], **options})
        answer = Service(ScriptedEngine(chat, ""), chat, name="agent").plan(request)
        return chat.decode(answer.transcripts[0].job.prompt)

    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert prompt("qwen3", **off) == prompt("qwen3", reasoning_effort="none")
    assert prompt("qwen3", **off) == prompt("qwen3") + "<think>\n\n</think>\n\n"
    with pytest.raises(ApiError, match="always reasons"):
        prompt("qwen3_thinking_2507", **off)
