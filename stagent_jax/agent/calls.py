"""How models write tool calls: what a format must provide, and the two that are JSON."""

import abc
import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

from stagent_jax.trajectory import Schemas

CALL, END_CALL = "<tool_call>", "</tool_call>"

_STRING = r'"(?:[^"\\\n]|\\.)*+'
_MARK = rf'\\[\\"]|{END_CALL}|{CALL}'
"""Escapes are passed over outside strings too. Else each `\\"` of an unclosed string would start another."""
_IN_CALL = re.compile(rf'{_STRING}"|{_MARK}')
_IN_GROWING_CALL = re.compile(rf'{_STRING}(?:"|\\?\Z)|{_MARK}')
_MAX_DEPTH = 32
_TYPE = ("type", "function")

type Schema = dict[str, Any]
type JsonRule = Callable[[Schema], str]
"""Gives the Lark expression for JSON that fits a schema."""


@dataclasses.dataclass(frozen=True)
class Call:
    name: str = ""
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    error: str = ""
    """Why the call cannot run, in words for the model; empty if it is well formed."""


class CallFormat(abc.ABC):
    """Reads the calls that a model writes. Writing them is the job of its chat template."""

    opening, closing = CALL, END_CALL
    """The tags around a call. Without a closing one, a call ends with its turn, which so has only one."""
    rules = ""
    """Any Lark rules that `grammar` refers to."""

    def is_bare(self, text: str, tools: Schemas, *, partial: bool) -> bool:
        """Whether a turn that is this text is a call without its opening tag, or may yet become one."""
        return False

    @abc.abstractmethod
    def read(self, text: str, start: int, tools: Schemas, *, partial: bool) -> tuple[Call, int] | None:
        """The call whose opening tag ends at `start`, and its end. None if more text could change it."""

    @abc.abstractmethod
    def grammar(self, name: str, schema: Schema, as_json: JsonRule, *, strict: bool) -> str:
        """A Lark expression for what stands between the tags in a call whose arguments fit `schema`.

        Raises:
            ValueError: It is to be `strict`, and the format cannot enforce all of the schema.
        """


class TaggedJson(CallFormat):
    """`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, as Qwen2.5 and Qwen3 write."""

    def read(self, text: str, start: int, tools: Schemas, *, partial: bool) -> tuple[Call, int] | None:
        marks = (_IN_GROWING_CALL if partial else _IN_CALL).finditer(text, start)
        end = next((mark for mark in marks if mark[0] in (CALL, END_CALL)), None)  # Not inside a string.
        if partial and not end:
            return None
        if end and end[0] == END_CALL:
            return _read_call(text[start : end.start()], "arguments"), end.end()
        return Call(error=f"the call does not end with {END_CALL}"), end.start() if end else len(text)

    def grammar(self, name: str, schema: Schema, as_json: JsonRule, *, strict: bool) -> str:
        return rf'"\n" {_head(name, "arguments")} {as_json(schema)} "}}\n"'


class BareJson(CallFormat):
    """A turn that is `{"name": ..., "parameters": {...}}`, as Llama 3.1 writes, with or without its tag."""

    opening, closing = "<|python_tag|>", ""

    def is_bare(self, text: str, tools: Schemas, *, partial: bool) -> bool:
        """An answer may be JSON too, so a call must have both keys, or begin with the name of a tool."""
        if not tools or not text.lstrip().startswith("{"):
            return False
        named = re.match(r'\s*\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"([^"]*)"', text)
        if partial or (named and any(named[1] == tool["function"]["name"] for tool in tools)):
            return True
        try:
            keys = read_json(text).keys()
        except ValueError:
            return bool(named and re.search(r'"(parameters|arguments)"\s*:', text))
        return keys - {"type"} in ({"name", "parameters"}, {"name", "arguments"})

    def read(self, text: str, start: int, tools: Schemas, *, partial: bool) -> tuple[Call, int] | None:
        if partial:
            return None
        call = _read_call(text[start:], "parameters")
        if call.error and re.search(r'\}[\s;,]*\{\s*"(name|type)"', text[start:]):
            call = Call(error="write one call in a turn, as valid JSON")
        return call, len(text)

    def grammar(self, name: str, schema: Schema, as_json: JsonRule, *, strict: bool) -> str:
        return f'{_head(name, "parameters")} {as_json(schema)} "}}"'


def literal(text: str) -> str:
    """The Lark expression for exactly this text."""
    return json.dumps(text, ensure_ascii=False)


def read_json(text: str) -> Any:
    """Refuses what Python reads but could not send on: NaN, half a surrogate pair, deep nesting."""
    try:
        value = json.loads(text, object_pairs_hook=_object)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        if _depth(value) <= _MAX_DEPTH:
            return value
    except RecursionError:
        pass
    raise ValueError("too deeply nested")


def _head(name: str, key: str) -> str:
    return literal(f'{{"name": {literal(name)}, "{key}": ')


def _read_call(body: str, key: str) -> Call:
    """`key` is the format's name for the arguments. "arguments" serves in any format."""
    try:
        call = read_json(body)
        if not isinstance(call, dict) or not isinstance(call.get("name"), str) or not call["name"]:
            return Call(error='the call needs a "name"')
        key = "arguments" if key not in call and "arguments" in call else key
        arguments = call.get(key, {})
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            arguments = read_json(arguments)
    except ValueError:
        return Call(error="the call is not valid JSON")
    if stray := [each for each in call if each not in ("name", key) and (each, call[each]) != _TYPE]:
        return Call(call["name"], error=f'the call has "{stray[0][:80]}"; put every argument in "{key}"')
    if not isinstance(arguments, dict):
        return Call(call["name"], error=f'"{key}" must be an object')
    return Call(call["name"], arguments)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if any(value is not fields[key] and value != fields[key] for key, value in pairs):
        raise ValueError("a key has two values")
    return fields


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=0)
