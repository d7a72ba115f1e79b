"""Splits what the model wrote into reasoning, text and tool calls, in Qwen3's format."""

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

THINK, END_THINK, CALL, END_CALL = "<think>", "</think>", "<tool_call>", "</tool_call>"

_OPENING = re.compile(f"{THINK}|{CALL}")
_STRING = r'"(?:[^"\\\n]|\\.)*+'
_MARK = rf'\\[\\"]|{END_CALL}|{CALL}'
"""Escapes are passed over outside strings too. Else each `\\"` of an unclosed string would start another."""
_IN_CALL = re.compile(rf'{_STRING}"|{_MARK}')
_IN_GROWING_CALL = re.compile(rf'{_STRING}(?:"|\\?\Z)|{_MARK}')
_MAX_DEPTH = 32
_TYPE = ("type", "function")


@dataclasses.dataclass(frozen=True)
class Call:
    name: str = ""
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    error: str = ""
    """Why the call cannot run, in words for the model; empty if it is well formed."""


@dataclasses.dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    calls: list[Call]

    @property
    def drafted_calls(self) -> int:
        """Calls written inside the reasoning. They are thoughts, and are not in `calls`."""
        return self.reasoning.count(CALL)


def parse_reply(
    text: str,
    *,
    in_reasoning: bool = False,
    partial: bool = False,
    is_call: Callable[[Call], bool] = lambda _: True,
) -> Reply:
    """Reads one turn, without its stop token. No text is an error: a bad call carries its own.

    Args:
        text: What the model wrote.
        in_reasoning: Whether the prompt ended in an open `<think>`.
        partial: Whether more text may follow. The result then holds only what more text cannot change.
        is_call: What it rejects stays in the content, as it was written.
    """
    reasoning, content, calls = list[str](), list[str](), list[Call]()
    text, at = THINK + text if in_reasoning else text, 0
    while opening := _OPENING.search(text, at):
        content.append(text[at : opening.start()])
        start = opening.end()
        if opening[0] == THINK:
            if (close := text.find(END_THINK, start)) < 0:
                reasoning.append(_without_open_tag(text[start:]) if partial else text[start:])
                break
            reasoning.append(text[start:close])
            at = close + len(END_THINK)
            continue
        marks = (_IN_GROWING_CALL if partial else _IN_CALL).finditer(text, start)
        end = next((mark for mark in marks if mark[0] in (CALL, END_CALL)), None)  # Not inside a string.
        if partial and not end:
            break
        if end and end[0] == END_CALL:
            call, at = _read_call(text[start : end.start()]), end.end()
        else:
            call = Call(error=f"the call does not end with {END_CALL}")
            at = end.start() if end else len(text)
        if is_call(call):
            calls.append(call)
        else:
            content.append(text[opening.start() : at])
    else:
        content.append(_without_open_tag(text[at:]) if partial else text[at:])
    return Reply("".join(reasoning).strip(), "".join(content).strip(), calls)


def _without_open_tag(text: str) -> str:
    before, bracket, after = text.rpartition("<")
    could_grow = bracket and any(tag.startswith(bracket + after) for tag in (THINK, END_THINK, CALL))
    return before if could_grow else text


def _read_call(body: str) -> Call:
    try:
        call = _read_json(body)
        if not isinstance(call, dict) or not isinstance(call.get("name"), str) or not call["name"]:
            return Call(error='the call needs a "name"')
        arguments = call.get("arguments", {})
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            arguments = _read_json(arguments)
    except (ValueError, RecursionError):
        return Call(error="the call is not valid JSON")
    if stray := [key for key in call if key not in ("name", "arguments") and (key, call[key]) != _TYPE]:
        return Call(call["name"], error=f'the call has "{stray[0][:80]}"; put every argument in "arguments"')
    if not isinstance(arguments, dict):
        return Call(call["name"], error='"arguments" must be an object')
    return Call(call["name"], arguments)


def _read_json(text: str) -> Any:
    """Refuses what Python reads but could not send on: NaN, half a surrogate pair, deep nesting."""
    value = json.loads(text, object_pairs_hook=_object)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    if _depth(value) > _MAX_DEPTH:
        raise ValueError("too deeply nested")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if any(value is not fields[key] and value != fields[key] for key, value in pairs):
        raise ValueError("a key has two values")
    return fields


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=0)
