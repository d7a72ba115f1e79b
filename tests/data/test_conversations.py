import json

import pytest

from stagent_jax.data import read_conversations
from stagent_jax.errors import InputError

USER = {"role": "user", "content": "Hi"}
REPLY = {"role": "assistant", "content": "Hello"}
SCHEMA = {"name": "search", "parameters": {"type": "object"}}
FIRST, SECOND = {"name": "search", "arguments": {"q": 7}}, {"name": "search", "arguments": {"q": "é"}}
WRITTEN = "\n".join(f"<tool_call>\n{json.dumps(each)}\n</tool_call>" for each in (FIRST, SECOND))


def wrapped(*texts):
    return "\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in texts)


def sharegpt(*turns):
    return [{"from": who, "value": text} for who, text in turns]


def call(id_, name="search", arguments="{}"):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(id_, content="ok", **fields):
    return {"role": "tool", "tool_call_id": id_, "content": content, **fields}


@pytest.fixture
def read(write):
    def run(*messages, **fields):
        record = ({"messages": messages} if messages else {}) | fields
        return read_conversations(write("c.jsonl", "\n" + json.dumps(record)))[0]

    return run


def test_a_conversation_has_messages_tools_and_its_source(read, tmp_path):
    assert read(USER, REPLY) == {"messages": [USER, REPLY], "tools": [], "source": f"{tmp_path}/c.jsonl:2"}


def test_a_table_holds_messages_as_json_text(write):
    cell = json.dumps([USER, REPLY]).replace('"', '""')
    assert read_conversations(write("c.csv", f'Messages;tools\n"{cell}";\n'))[0]["messages"] == [USER, REPLY]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": SCHEMA}]},
        {"tools": [{"type": "function"} | SCHEMA]},
        {"tools": json.dumps([SCHEMA])},
        {"functions": [SCHEMA]},
    ],
)
def test_tools_become_openai_schemas(read, fields):
    assert read(USER, REPLY, **fields)["tools"] == [{"type": "function", "function": SCHEMA}]


def test_content_is_always_a_string(read):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = read(
        {"role": "developer", "content": parts},
        calling(call("1"), call("2"), call("3")),
        result("1", parts),
        result("2", [{"type": "café", "n": 1}]),
        result("3", None),
        {"role": "assistant", "content": None, "refusal": "No"},
    )["messages"]
    assert messages[0]["role"] == "system"
    assert [m["content"] for m in messages] == ["a\nb", "", "a\nb", '[{"type": "café", "n": 1}]', "", "No"]


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm"},
        {"reasoning": "Hm", "reasoning_content": None},
        {"thinking": "Hm"},
        {"content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hello"}]},
        {"content": [{"type": "reasoning", "text": "Hm"}, {"type": "text", "text": "Hello"}]},
        {"content": [{"type": "reasoning", "value": "Hm"}, {"type": "text", "value": "Hello"}]},
        {"content": "<think>\nHm\n</think>\n\nHello"},
        {"content": "Hm\n</think>\n\nHello"},
    ],
)
def test_reasoning_moves_to_one_field(read, fields):
    assert read(USER, REPLY | fields)["messages"][1] == REPLY | {"reasoning_content": "Hm"}


def test_think_tags_elsewhere_are_text(read):
    messages = [USER | {"content": "<think>a</think>"}, REPLY | {"content": "Write <think>\n</think> first."}]
    assert read(*messages)["messages"] == messages


@pytest.mark.parametrize("store", [json.loads, str])
def test_arguments_keep_their_types_and_order_across_rows(write, store):
    texts = ['{"z": 1, "a": "1", "m": [1.0, true, null]}', '{"a": 2.5, "z": "北京"}']
    rows = [{"messages": [USER, calling(call("1", arguments=store(text)))]} for text in texts]
    conversations = read_conversations(write("c.json", json.dumps(rows)))
    arguments = [c["messages"][1]["tool_calls"][0]["function"]["arguments"] for c in conversations]
    assert [json.dumps(value, ensure_ascii=False) for value in arguments] == texts


@pytest.mark.parametrize(
    ("ids", "results"),
    [
        (["x", "y"], [result("y", "B"), result("x", "A")]),
        ([None, None], [result(None, "B", name="b"), result(None, "A", name="a")]),
        ([None, None], [result(None, "A"), result(None, "B")]),
        (["same", "same"], [result("same", "A"), result("same", "B")]),
    ],
)
def test_parallel_results_come_in_call_order(read, ids, results):
    _, asked, *answers, _ = read(USER, calling(*map(call, ids, "ab")), *results, REPLY)["messages"]
    assert answers == [result(c["id"], text) for c, text in zip(asked["tool_calls"], "AB", strict=True)]


def test_the_older_function_call_form_is_read(read):
    asked = {"role": "assistant", "function_call": {"name": "search", "arguments": ""}}
    messages = read(USER, asked, {"role": "function", "name": "search", "content": "ok"})["messages"]
    assert messages[1:] == [calling(call("call_2_0", arguments={})) | {"content": ""}, result("call_2_0")]


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([USER], "no assistant message"),
        ([{"who": "human", "value": "Hi"}], "message 1: .* has no role"),
        ([{"role": "bot", "content": "Hi"}], "message 1: the role 'bot'"),
        ([{"role": "user", "text": "Hi"}, REPLY], "message 1: there is no `content`"),
        ([USER | {"content": [{"type": "image_url", "image_url": {}}]}, REPLY], "message 1: .*Only text"),
        ([USER, REPLY | {"content": None}], "message 2: the assistant has no `content`"),
        ([USER, REPLY | {"weight": 0.5}], "message 2: `weight` is 0.5"),
        ([USER, REPLY | {"mask": 1}], "message 2: `mask` may say what to train on"),
        ([USER, REPLY | {"train_detail": [{"begin_offset": 0}]}], "message 2: `train_detail` may say"),
        ([USER, REPLY | {"content": [{"text": "a", "train": False}]}], "message 2: a part of it is left out"),
        ([USER, REPLY | {"thinking": "a", "reasoning": "b"}], "message 2: .*Keep one"),
        ([USER, REPLY | {"content": "<tool_call>{'name': 'f'}</tool_call>"}], "message 2: .*not valid JSON"),
        ([USER, calling(call("1")) | {"content": WRITTEN}], "message 2: it has different calls"),
        ([USER, REPLY | {"content": WRITTEN + wrapped("a")}], "message 2: .*a result stands among"),
        ([USER, calling({"name": "f", "depot": "Oslo"})], "message 2: the call of f has `depot`"),
        ([USER, calling(call("1") | {"args": {"a": 1}})], "message 2: the call of search has `args`"),
        ([USER, REPLY | {"content": "<think>cut"}], "message 2: its <think> block never ends"),
        ([USER, REPLY | {"content": "<think>a</think>b", "reasoning": "c"}], "message 2: .*Keep one"),
        ([USER, calling(call("1", name=""))], "message 2: .* has no name"),
        ([USER, calling(call("1", arguments='{"a": 1} x'))], "message 2: `arguments` is not valid JSON"),
        ([USER, calling(call("1", arguments="[1]"))], "message 2: .*Write a JSON object"),
        ([USER, calling({"name": "f", "args": {"a": 1}})], "message 2: .*has `args`"),
        ([USER, calling(call("1"), call("2")), result("1"), REPLY], "message 2: the call '2' .* no result"),
        ([USER, calling(call("1")), result("1"), result("1")], "message 2 .* answers none"),
        ([USER, result("1"), REPLY], "message 1 .* answers none"),
        ([result("1"), REPLY], "message 1 is a tool result"),
    ],
)
def test_a_wrong_conversation_is_refused_with_its_line_and_message(read, messages, problem):
    with pytest.raises(InputError, match=f"c.jsonl:2: .*{problem}"):
        read(*messages)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Hello there", "not a record"),
        ('{"query": "Hi"}', "no field is named `messages`"),
        (json.dumps({"messages": [REPLY], "tools": ["search"]}), "not a schema"),
    ],
)
def test_another_kind_of_file_is_refused(write, text, problem):
    with pytest.raises(InputError, match=f"c.txt:1: .*{problem}"):
        read_conversations(write("c.txt", text))


@pytest.mark.parametrize(
    "flag",
    [
        {"weight": 0},
        {"loss": False},
        {"loss": "False"},
        {"loss_mask": 0},
        {"loss_weight": 0.0},
        {"trainable": False},
        {"train": False},
        {"masked": True},
        {"step_loss_mask": 0},
    ],
)
def test_another_trainers_flag_leaves_a_turn_out_of_the_loss(read, flag, caplog):
    ((name, value),) = flag.items()
    trained, expected = int(name != "masked"), [USER, REPLY | {"weight": 0}, USER, REPLY]
    assert read(USER | flag, REPLY | flag, USER, REPLY | {name: trained})["messages"] == expected
    assert read(USER, REPLY, USER, REPLY, **{name: [value, value, value, trained]})["messages"] == expected
    assert read(USER, REPLY, **flag)["messages"] == expected[:2]
    assert read(USER, REPLY | {name: None})["messages"] == [USER, REPLY]
    assert read(*expected)["messages"] == expected  # The cascade stores what was read, and reads it again.
    assert not caplog.text


@pytest.mark.parametrize(("name", "trained"), [("label", True), ("ignore", False), ("skip", False)])
def test_a_name_with_other_meanings_is_a_flag_only_as_a_turns_boolean(read, name, trained):
    turns = USER, REPLY | {name: not trained}, USER, REPLY | {name: trained}, USER, REPLY | {name: "greeting"}
    found = read(*turns, **{name: not trained})["messages"]
    assert [each.get("weight", 1) for each in found[1::2]] == [0, 1, 1]


@pytest.mark.parametrize("flag", [{"mask": [0, 0, 0, 1]}, {"train_on_turns": [3]}])
def test_a_records_unknown_list_of_turns_to_train_is_refused(read, flag):
    with pytest.raises(InputError, match="may say what to train on"):
        read(USER, REPLY, USER, REPLY, **flag)
    assert read(USER, REPLY, mask="User", attention_mask=[1] * 9)["messages"] == [USER, REPLY]


def test_a_records_own_system_prompt_and_thinking_are_read(read):
    system = {"role": "system", "content": "In French"}
    expected = [system, USER, REPLY | {"reasoning_content": "Hm"}]
    assert read(USER, REPLY, system="In French", thinking="Hm")["messages"] == expected
    assert read(*expected, System_Prompt="In French")["messages"] == expected
    assert read(USER, REPLY, system="")["messages"] == [USER, REPLY]
    with pytest.raises(InputError, match="two system prompts"):
        read(*expected, system="In Greek")
    with pytest.raises(InputError, match="`thinking` is not the reasoning of one turn"):
        read(USER, REPLY, USER, REPLY, thinking="Hm")


def test_a_field_that_is_not_read_is_named(read, caplog):
    read(USER | {"name": "Ann", "weight": 1}, REPLY | {"audio": None, "channel": "final"}, id=7, topic="x")
    assert "play no part in training: channel, name, topic, weight." in caplog.text


ASKED = [("system", "Be brief"), ("human", "Hi")]
ANSWERED = [("observation", "A"), ("observation", "B"), ("gpt", "Hello")]
LAYOUTS = {
    "sharegpt": [*ASKED, ("function_call", json.dumps([FIRST, SECOND])), *ANSWERED],
    "a message for each call": [
        *ASKED,
        *[("tool_call", json.dumps(each)) for each in (FIRST, SECOND)],
        *ANSWERED,
    ],
    "hermes": [*ASKED, ("gpt", WRITTEN), ("tool", wrapped("A", "B") + "\n"), ANSWERED[-1]],
    "results from the user": [*ASKED, ("gpt", WRITTEN), ("human", wrapped("A", "B")), ANSWERED[-1]],
    "bare results": [*ASKED, ("gpt", WRITTEN), *ANSWERED],
    "parts": [
        *[(who, [{"type": "text", "value": text}]) for who, text in ASKED],
        ("gpt", [{"type": "tool_call", "value": json.dumps(each)} for each in (FIRST, SECOND)]),
        *ANSWERED,
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_layout_reads_as_openais_form_does(read, layout):
    twice = [call(None, arguments=json.dumps(json.dumps(each["arguments"]))) for each in (FIRST, SECOND)]
    expected = read(USER, calling(*twice), result(None, "A"), result(None, "B"), REPLY, system="Be brief")
    found = read(conversations=sharegpt(*LAYOUTS[layout]))
    assert [each["function"] for each in found["messages"][2]["tool_calls"]] == [FIRST, SECOND]
    assert json.dumps(found).replace("call_3", "call_2") == json.dumps(expected)


def test_only_the_completion_of_a_prompt_is_trained(read, write):
    assert read(prompt="Hi", completion="Hello")["messages"] == [USER, REPLY]
    assert read_conversations(write("c.csv", "Prompt,Response\nHi,Hello\n"))[0]["messages"] == [USER, REPLY]
    found = read(prompt=json.dumps([USER, REPLY, USER]), completion=[REPLY])["messages"]
    assert found == [USER, REPLY | {"weight": 0}, USER, REPLY]


def test_many_parallel_results_are_matched_in_one_pass(read):
    """In quadratic time this takes minutes."""
    ids = [str(number) for number in range(30_000)]
    found = read(USER, calling(*map(call, ids)), *(result(id_, id_) for id_ in reversed(ids)))["messages"]
    assert [message["content"] for message in found[2:]] == ids
