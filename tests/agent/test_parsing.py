import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax.agent.parsing import Call, Reply, parse_reply


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def test_a_reply_is_split_into_reasoning_text_and_calls():
    reply = parse_reply(f"<think>\nhm\n</think>\n\nOne moment.\n{call('a', x=1)}\n{call('b')}")
    assert reply == Reply("hm", "One moment.", [Call("a", {"x": 1}), Call("b", {})])


@pytest.mark.parametrize(
    ("text", "in_reasoning"),
    [
        (f"<think>{call('a')}</think>No.", False),
        (f"{call('a')}</think>No.", True),
        (f"No.<think>{call('a')}", False),
    ],
)
def test_a_call_drafted_in_reasoning_is_counted_and_is_no_call(text, in_reasoning):
    reply = parse_reply(text, in_reasoning=in_reasoning)
    assert (reply.calls, reply.drafted_calls, reply.content) == ([], 1, "No.")


def test_an_argument_that_quotes_the_closing_tag_stays_intact_at_any_chunk_size():
    quoted = 'x </tool_call> y \\" <think> <tool_call>'
    text, expected = f"{call('a', q=quoted)}\n{call('b')}", [Call("a", {"q": quoted}), Call("b", {})]
    assert parse_reply(text).calls == expected
    seen = [parse_reply(text[:end], partial=True) for end in range(len(text) + 1)]
    assert all(reply.calls == expected[: len(reply.calls)] and not reply.content for reply in seen)
    assert seen[-1].calls == expected


PIECES = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    '{"name": "a"}',
    '"',
    "\\",
    "\n",
    " ",
    "<",
    "x",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_more_text_never_takes_back_what_a_partial_reading_gave(text, in_reasoning):
    whole = parse_reply(text, in_reasoning=in_reasoning)
    for end in range(len(text) + 1):
        part = parse_reply(text[:end], in_reasoning=in_reasoning, partial=True)
        assert whole.content.startswith(part.content) and whole.reasoning.startswith(part.reasoning)
        assert whole.calls[: len(part.calls)] == part.calls


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ('{"name": "a", "arguments": {"q": "unclosed}}\n', "not valid JSON"),
        ('{"name": "a", "arguments": {"q": NaN}}', "not valid JSON"),
        ('{"name": "a", "arguments": {"q": "\\ud800"}}', "not valid JSON"),
        ('{"name": "a", "arguments": {"q": ' + "[" * 99 + "]" * 99 + "}}", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"arguments": {}}', "name"),
        ("[1]", "name"),
        ('{"name": "a", "arguments": [1]}', "object"),
        ('{"name": "a"}<tool_call>', "does not end"),
        ('{"name": "a", "parameters": {"q": 1}}', 'has "parameters"'),
        ('{"name": "a", "q": 1}', 'has "q"'),
        ('{"name": "a", "id": 48213}', 'has "id"'),
        ('{"name": "a", "type": "cafe"}', 'has "type"'),
        ('{"name": "a", "arguments": {}, "args": {"q": 1}}', 'has "args"'),
        ('{"name": "a", "arguments": {"q": 1}, "limit": 2}', 'has "limit"'),
        ('{"name": "a", "arguments": {"q": 1}, "arguments": {}}', "not valid JSON"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_call_carries_its_error_and_spares_the_next(body, error):
    first, *_, last = parse_reply(f"<tool_call>{body}</tool_call>{call('b')}").calls
    assert error in first.error
    assert last == Call("b", {})


def test_arguments_may_be_json_text_or_absent():
    text = '<tool_call>{"name": "a", "arguments": "{\\"x\\": 1}"}</tool_call>'
    text += '<tool_call>{"type": "function", "name": "b"}</tool_call>'
    assert parse_reply(text).calls == [Call("a", {"x": 1}), Call("b", {})]


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("start", "piece", "times", "calls"),
    [
        ('<tool_call>{"name": "a", "arguments": "{', r"\"k\": \"v\", ", 50_000, 1),
        ('<tool_call>"', r"<tool_call>\"", 50_000, 50_001),
        ("", "<think>a</think>" + "b" * 200, 100_000, 0),
    ],
    ids=["escaped quotes", "open calls", "many blocks"],
)
def test_a_long_turn_is_read_in_one_pass(start, piece, times, calls, partial):
    """In quadratic time, each of these takes many minutes."""
    assert len(parse_reply(start + piece * times + "\n<tool_call>", partial=partial).calls) == calls + (
        not partial
    )
