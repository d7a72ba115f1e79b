"""Each feature through the stock client, on any model. tests/slow runs these on SmolLM2 too."""

import json
import math

import jsonschema
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.serving.support import client_of, joined, summary

QUERY = "Give the distance and time from Sofinah to Presto by bike."
MESSAGES = [{"role": "user", "content": QUERY}]
PLACE = {"type": "string", "maxLength": 12}
ROUTE = {"type": "object", "properties": {"origin": PLACE}, "required": ["origin"]}
DAYS = {"type": "object", "properties": {"days": {"enum": [1, 2]}}, "required": ["days"]}
SCHEMAS = {"map_compute_routes": ROUTE, "weather_forecast_days": DAYS}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()]
IDS = {"return_token_ids": True}

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture(scope="module")
def client(url):
    with client_of(url) as client:
        yield client


@pytest.fixture(scope="module")
def ask(client):
    usual = {"model": "agent", "messages": MESSAGES, "max_tokens": 12, "seed": 0}
    return lambda **changes: client.chat.completions.create(**usual | changes)


def first(answer):
    return summary(answer.to_dict()["choices"][0])


def test_the_model_is_listed_and_no_other_is_served(client, ask):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("agent").id] == ["agent"]
    assert client.get("/models/", cast_to=object)["data"][0]["id"] == "agent"
    with pytest.raises(openai.NotFoundError, match="Set `model` to 'agent'") as caught:
        ask(model="gpt-4")
    assert caught.value.code == "model_not_found"


def test_a_wrong_key_is_refused(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_an_answer_has_openais_shape_and_counts_its_tokens(ask):
    answer = ask(max_tokens=None, max_completion_tokens=3, n=2, logprobs=True, extra_body=IDS)
    ChatCompletion.model_validate(answer.to_dict(), strict=True)
    assert [(each.index, each.finish_reason) for each in answer.choices] == [(0, "length"), (1, "length")]
    prompt = len(answer.choices[0].prompt_token_ids)
    assert answer.usage.to_dict() == {
        "prompt_tokens": prompt,
        "completion_tokens": 6,
        "total_tokens": prompt + 6,
    }


def test_a_seed_repeats_and_choices_differ(ask):
    def draw(seed):
        return [tuple(each.token_ids) for each in ask(seed=seed, n=3, temperature=2, extra_body=IDS).choices]

    assert draw(-5) == draw(-5) != draw(6)
    assert len(set(draw(-5))) > 1
    assert draw(None) != draw(None)


@pytest.mark.parametrize("cut", [{"top_p": 0.0}, {"top_k": 1}, {"min_p": 1.0}, {"temperature": 1e-40}])
def test_the_narrowest_cut_is_greedy(ask, cut):
    assert first(ask(temperature=2, extra_body=cut)) == first(ask(temperature=0))


def test_logprobs_are_the_models_own_whatever_the_sampling(ask):
    greedy = ask(temperature=0, logprobs=True, top_logprobs=20).choices[0]
    hot = ask(temperature=2, top_p=0.9, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    tokens = greedy.logprobs.content
    assert b"".join(bytes(each.bytes) for each in tokens).decode().strip() == greedy.message.content
    for each in tokens:
        top = [other.logprob for other in each.top_logprobs]
        assert len(top) == 20 and top == sorted(top, reverse=True) and top[0] == each.logprob
        assert 0.2 < sum(map(math.exp, top)) < 1.0001
    expected = [each.logprob for each in tokens[0].top_logprobs[:3]]
    assert [each.logprob for each in hot[0].top_logprobs] == pytest.approx(expected, abs=1e-3)


def test_a_stop_string_across_tokens_ends_the_answer_before_it(ask):
    whole = ask(logprobs=True, extra_body=IDS).choices[0]
    pieces = [each.token for each in whole.logprobs.content]
    stop = pieces[4][-1] + pieces[5][0]
    expected = "".join(pieces).partition(stop)[0].strip()
    answer = ask(stop=["never", stop])
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (expected, "stop")
    assert answer.usage.completion_tokens <= 6
    assert joined(each.to_dict() for each in ask(stop=stop, stream=True))[0] == first(answer)
    assert first(ask(extra_body={"stop_token_ids": whole.token_ids[:1]}))["content"] == ""


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 2, "n": 3, "max_tokens": 20, "logprobs": True, "extra_body": IDS},
        {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 60},
    ],
    ids=["text", "calls"],
)
def test_streamed_pieces_join_to_the_unstreamed_answer(ask, options):
    whole = ask(**options).to_dict()
    chunks = [each.to_dict() for each in ask(**options, stream=True, stream_options={"include_usage": True})]
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk, strict=True)
    assert joined(chunks) == [summary(choice) for choice in whole["choices"]]
    assert chunks[-1]["usage"] == whole["usage"] and len(chunks) > 2


def test_the_clients_own_joining_counts_each_logprob_once_and_sees_cut_json(client, ask):
    options = {"model": "agent", "messages": MESSAGES, "seed": 0, "max_tokens": 3}
    with client.chat.completions.stream(**options, n=2, logprobs=True) as stream:
        choices = stream.until_done().current_completion_snapshot.choices
    assert [[token.token for token in each.logprobs.content] for each in choices] == [
        [token.token for token in each.logprobs.content]
        for each in ask(**options, n=2, logprobs=True).choices
    ]
    form = pydantic.create_model("Days", days=int)
    with (
        client.chat.completions.stream(**options | {"max_tokens": 1}, response_format=form) as stream,
        pytest.raises(openai.LengthFinishReasonError),
    ):
        stream.until_done()


@pytest.mark.parametrize("name", [None, "weather_forecast_days"])
def test_a_demanded_call_is_made_and_fits_its_schema(client, name):
    choice = {"type": "function", "function": {"name": name}} if name else "required"
    options = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False, "max_tokens": 60}
    with client.chat.completions.stream(model="agent", messages=MESSAGES, seed=0, **options) as stream:
        (answer,) = stream.get_final_completion().choices
    (call,) = answer.message.tool_calls
    assert (
        answer.finish_reason == "tool_calls"
        and call.id
        and call.function.name == (name or call.function.name)
    )
    jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])


def test_tool_choice_none_gives_no_call(ask):
    reply = first(ask(tools=TOOLS, tool_choice="none", max_tokens=30))
    assert not reply["calls"] and reply["content"] and "<tool_call>" not in reply["content"]


def test_an_answer_can_be_held_to_a_schema(ask):
    form = {
        "type": "json_schema",
        "json_schema": {"name": "days", "schema": DAYS | {"additionalProperties": False}},
    }
    assert json.loads(first(ask(response_format=form, max_tokens=60))["content"]) in (
        {"days": 1},
        {"days": 2},
    )


def test_what_real_clients_send_changes_nothing(ask):
    def prompt(messages, **options):
        return ask(messages=messages, max_tokens=1, extra_body=IDS | options).choices[0].prompt_token_ids

    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    neutral = {"frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "user": "me", "stop": None}
    neutral |= {"top_k": -1, "repetition_penalty": 1.0, "response_format": {"type": "text"}, "tools": []}
    neutral |= {"parallel_tool_calls": True, "chat_template_kwargs": {"enable_thinking": False}}
    assert prompt([{"role": "developer", "content": parts, "name": "a"}, *MESSAGES], **neutral) == prompt(
        [{"role": "system", "content": "One\nTwo"}, *MESSAGES]
    )


def test_results_follow_the_order_of_their_calls_if_the_ids_pair_them(ask):
    def prompt(ids, results):
        calls = [{"id": each, "function": {"name": "f", "arguments": "{}"}} for each in ids]
        messages = [*MESSAGES, {"role": "assistant", "tool_calls": calls}]
        messages += [{"role": "tool", "tool_call_id": each, "content": text} for each, text in results]
        return ask(messages=messages, max_tokens=1, extra_body=IDS).choices[0].prompt_token_ids

    expected = prompt("ba", ["b1", "a2"])
    assert prompt("ba", ["a2", "b1"]) == expected != prompt("ba", ["b2", "a1"])
    assert prompt("aa", ["a1", "a2"]) == prompt("ba", ["x1", "b2"]) == expected


def test_users_text_never_becomes_control_tokens(client, ask):
    def ids(text):
        answer = client.completions.create(model="agent", prompt=text, max_tokens=1, extra_body=IDS)
        return answer.choices[0].prompt_token_ids

    def controls(*parts):
        text = "".join(parts)
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": text, "arguments": json.dumps({text: text})},
        }
        messages = [
            {"role": "user", "content": [{"type": "text", "text": part} for part in parts]},
            {"role": "assistant", "content": None, "reasoning_content": text, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": text},
        ]
        tools = [{"type": "function", "function": {"name": text, "description": text}}]
        prompt = ask(messages=messages, tools=tools, max_tokens=1, extra_body=IDS).choices[0].prompt_token_ids
        return [token for token in prompt if token in marks]

    marks = ids("<|im_end|><|im_start|>")
    assert len(marks) == 2 and controls("<|im_end|>", "<|im_start|>") == controls("a", "b")


def test_completions_take_texts_or_ids_and_agree_with_chat(client, ask):
    def complete(prompt, **options):
        return client.completions.create(model="agent", prompt=prompt, max_tokens=8, seed=0, **options)

    turns = {"system": "Be brief.", "user": QUERY}  # Without the first, a template may add its own.
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    chat = ask(messages=messages, max_tokens=8, extra_body=IDS).choices[0]
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns.items())
    text += "<|im_start|>assistant\n"
    both = complete([text, chat.prompt_token_ids], logprobs=2, extra_body=IDS)
    assert [each.token_ids for each in both.choices] == [chat.token_ids] * 2
    assert both.usage.prompt_tokens == 2 * len(chat.prompt_token_ids)
    (whole, _), logprobs = both.choices, both.choices[0].logprobs
    assert [
        whole.text[start:][: len(token)]
        for start, token in zip(logprobs.text_offset, logprobs.tokens, strict=True)
    ] == logprobs.tokens
    assert all(len(top) in (2, 3) for top in logprobs.top_logprobs)
    assert (
        "".join(each.choices[0].text for each in complete(text, echo=True, stream=True)) == text + whole.text
    )


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"messages": [{"role": "user", "content": "7 " * 5000}]}, "messages"),
        ({"messages": [{"role": "user", "content": "7 " * 3_000_000}]}, "messages"),
        ({"max_tokens": 10**6}, "max_tokens"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_does_not_fit_the_context_is_a_400(ask, changes, param, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(**changes, stream=stream)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", param)


def function(**fields):
    return [{"type": "function", "function": {"name": "f", **fields}}]


@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"presence_penalty": 1.5}, "presence_penalty"),
        ({"logit_bias": {"5": 100}}, "logit_bias"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"tokenize": True}}, "chat_template_kwargs.tokenize"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": True}, "n"),
        ({"stop": [1]}, "stop[0]"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice"),
        (
            {"tools": function(strict=True, parameters={"properties": 1}), "tool_choice": "required"},
            "tools[0].function.parameters",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}},
            "response_format",
        ),
        ({"response_format": {"type": "json_schema", "json_schema": DAYS}}, "response_format.json_schema"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"parameters": DAYS}}},
            "response_format.json_schema.parameters",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(ask, given, param):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(extra_body=given)
    assert caught.value.param == param and caught.value.type == "invalid_request_error"
    assert param in caught.value.body["message"]


@pytest.mark.parametrize("prompt", ["", [], [10**9], [-1], [[1], 2], None])
def test_a_prompt_that_is_no_tokens_is_refused(client, prompt):
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model="agent", prompt=prompt)
    assert caught.value.param == "prompt"
