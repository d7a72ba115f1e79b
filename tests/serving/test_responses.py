import asyncio
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from stagent_jax.serving import Service
from stagent_jax.serving.requests import ApiError, ChatRequest
from stagent_jax.serving.responses import ResponsesRequest
from tests.serving.scripted import ScriptedEngine
from tests.serving.support import client_of, running

CALL = '<tool_call>\n{"name": "f", "arguments": {"x": 1}}\n</tool_call>'
SAID = f"<think>\nHm, so.\n</think>\n\nOne moment.\n{CALL}"
FUNCTION = {"name": "f", "description": "Does.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", **FUNCTION}]


@pytest.fixture(scope="module")
def client(demo):
    with running(lambda: ScriptedEngine(demo.chat, SAID), demo.chat) as url, client_of(url) as client:
        yield client


def plan(chat, kind, **body):
    return Service(ScriptedEngine(chat, ""), chat, name="agent").read(kind, json.dumps(body).encode())


def contents(response):
    return [
        (item.type, item.arguments if item.type == "function_call" else item.content[0].text)
        for item in response.output
    ]


def test_a_response_is_the_same_streamed_or_not_and_fits_openais_types(client):
    whole = client.responses.create(model="agent", input="?", tools=TOOLS)
    wanted = [("reasoning", "Hm, so."), ("message", "One moment."), ("function_call", '{"x": 1}')]
    assert contents(Response.model_validate(whole.to_dict())) == wanted and whole.status == "completed"

    events = list(client.responses.create(model="agent", input="?", tools=TOOLS, stream=True))
    for number, event in enumerate(events):
        assert TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict()).sequence_number == number
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert len(deltas) > 1 and "".join(deltas) == "One moment."
    with client.responses.stream(model="agent", input="?", tools=TOOLS) as stream:
        streamed = stream.get_final_response()
    assert (contents(streamed), streamed.usage) == (wanted, whole.usage)


def test_a_response_that_runs_out_of_tokens_is_incomplete(client):
    *_, last = client.responses.create(model="agent", input="?", max_output_tokens=3, stream=True)
    assert (last.type, last.response.usage.output_tokens) == ("response.incomplete", 3)
    assert last.response.incomplete_details.reason == "max_output_tokens"


def test_items_give_the_prompt_of_the_chat_request_that_says_the_same(client, demo):
    first = client.responses.create(model="agent", input="?", instructions="Old.", tools=TOOLS)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "2"}
    items = [{"role": "user", "content": "?"}, *(item.to_dict() for item in first.output), result]
    call = {"function": {"name": "f", "arguments": '{"x": 1}'}}
    messages = [
        {"role": "system", "content": "New."},
        {"role": "user", "content": "?"},
        {"role": "assistant", "content": "One moment.", "reasoning_content": "Hm, so.", "tool_calls": [call]},
        {"role": "tool", "content": "2"},
    ]
    options = {"instructions": "New.", "tools": TOOLS}
    ours = plan(demo.chat, ResponsesRequest, input=items, **options).transcripts[0].job.prompt
    theirs = plan(demo.chat, ChatRequest, messages=messages, tools=[{"function": FUNCTION}])
    assert ours == theirs.transcripts[0].job.prompt
    later = client.responses.create(model="agent", input=[result], previous_response_id=first.id, **options)
    assert later.usage.input_tokens == len(ours)


def test_a_response_that_was_not_stored_cannot_be_continued(client):
    first = client.responses.create(model="agent", input="?", store=False)
    with pytest.raises(openai.BadRequestError, match="not stored"):
        client.responses.create(model="agent", input="?", previous_response_id=first.id)


def test_a_format_and_a_named_function_hold_the_reply(demo):
    async def reply(**options):
        service = Service(ScriptedEngine(demo.chat, "No."), demo.chat, name="agent")
        answer = service.plan(ResponsesRequest.of({"input": "?", **options}))
        with service.generating(answer) as generated:
            await generated
        return answer.whole()["output"][-1]

    schema = {"type": "json_schema", "name": "n", "strict": True, "schema": {"const": 7}}
    assert asyncio.run(reply(text={"format": schema}))["content"][0]["text"] == "7"
    named = {"type": "function", "name": "g"}
    assert asyncio.run(reply(tools=[*TOOLS, named], tool_choice=named))["name"] == "g"


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [{"content": "?"}]}, "input[0]"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0].type"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0].type"),
        ({"input": "7 " * 5000}, "input"),
        ({"max_output_tokens": 10**6}, "max_output_tokens"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"text": {"format": {"type": "xml"}}}, "text.format.type"),
        ({"background": True}, "background"),
        ({"conversation": "c"}, "conversation"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_its_own_name(demo, body, param):
    with pytest.raises(ApiError) as raised:
        plan(demo.chat, ResponsesRequest, **{"input": "?"} | body)
    assert (raised.value.status, raised.value.param) == (400, param)
