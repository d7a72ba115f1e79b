"""Each family's calls as the server gives them. `reply` also checks that streaming gives the same."""

import json

import pytest

from stagent_jax.serving.requests import ApiError
from tests.agent.family_tokenizers import PYTHON, family_chat, written
from tests.serving.test_replies import reply

PROPERTIES = {
    "q": {"type": "string"},
    "n": {"type": "integer"},
    "near": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]},
    "by": {"enum": ["bus", "tram"]},
}
PLACE = {"type": "object", "properties": {"id": {"type": "integer"}}, "additionalProperties": False}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["q", "by"], "$defs": {"Place": PLACE}}
ARGUMENTS = {"q": " 42\n", "n": 42, "near": {"id": 1}, "by": "bus"}
FAMILIES = ["qwen2_5", "qwen3_coder", "llama3_2"]


def tools(schema=SCHEMA, **options):
    return [{"type": "function", "function": {"name": "f", "parameters": schema, **options}}]


def arguments(answer):
    assert answer["finish"] == "tool_calls" and not answer["content"]
    return [json.loads(call["arguments"]) for call in answer["calls"]]


@pytest.mark.parametrize("options", [{}, {"tool_choice": "required"}, {"parallel_tool_calls": False}])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_call_comes_back_in_openais_form(name, options):
    chat = family_chat(name)
    assert arguments(reply(chat, written(chat, "f", **ARGUMENTS), 3, tools=tools(), **options)) == [ARGUMENTS]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_demanded_call_is_held_to_its_schema(name):
    chat, schema = family_chat(name), {"properties": {"x": {"const": 2}}, "required": ["x"]}
    options = {"tools": tools(schema, strict=True), "tool_choice": "required", "parallel_tool_calls": False}
    assert arguments(reply(chat, "No.", **options)) == [{"x": 2}]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_call_is_text_where_none_is_wanted(name):
    text = written(family_chat(name), "f", q="a")
    assert reply(family_chat(name), text)["content"] == text
    assert not reply(family_chat(name), text, tools=tools(), tool_choice="none")["calls"]


def test_llama_may_tag_its_call_or_answer_in_json_beside_tools():
    chat, answer = family_chat("llama3_1"), '{"age": 3, "name": "Bob"}'
    for options in ({}, {"response_format": {"type": "json_object"}}):
        tagged = reply(chat, PYTHON + written(chat, "f", **ARGUMENTS), tools=tools(), **options)
        assert arguments(tagged) == [ARGUMENTS]
        assert reply(chat, answer, tools=tools(), **options)["content"] == answer


def test_a_strict_xml_call_binds_once_it_begins():
    chat = family_chat("qwen3_coder")
    answer = reply(chat, "Looking.\n\n" + written(chat, "f", **ARGUMENTS), tools=tools(strict=True))
    assert answer["content"] == "Looking." and json.loads(answer["calls"][0]["arguments"]) == ARGUMENTS


def test_what_a_family_cannot_do_is_a_bad_request():
    patterned = {"properties": {"q": {"type": "string", "pattern": "a+"}}}
    with pytest.raises(ApiError, match="pattern"):
        reply(family_chat("qwen3_coder"), "", tools=tools(patterned, strict=True))
    with pytest.raises(ApiError, match="only if `tool_choice` demands a call"):
        reply(family_chat("llama3_1"), "", tools=tools(strict=True))
    for name, given in [("llama3_1", ["{}", "{}"]), ("qwen3_coder", ["not JSON"])]:
        calls = [{"function": {"name": "f", "arguments": each}} for each in given]
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "tool_calls": calls}]
        with pytest.raises(ApiError, match="template refuses"):
            reply(family_chat(name), "", messages=messages)


def test_a_base_model_continues_the_text():
    assert reply(family_chat("llama_base"), " Yes.")["content"] == "Yes."
