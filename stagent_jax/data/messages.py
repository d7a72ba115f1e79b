"""Brings one OpenAI-format message, in any of the ways it gets stored, into one form."""

import json
import re
import reprlib
from typing import Any

from stagent_jax.errors import InputError
from stagent_jax.files.json_values import parse_json
from stagent_jax.trajectory import Message

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "video")


def parse_message(message: Any) -> Message:
    """A message whose `content` is a string.

    An assistant's may also have `reasoning_content`, and `tool_calls` whose `arguments` are objects.
    A tool's has the `tool_call_id` and `name` that say which call it answers, each "" if not given.
    """
    if not isinstance(message, dict) or "role" not in message:
        raise InputError(f'{reprlib.repr(message)} has no role. Write {{"role": ..., "content": ...}}.')
    role = _ROLES.get(str(message["role"]).strip().lower())
    if role is None:
        raise InputError(f"the role {message['role']!r} is unknown. Use one of {', '.join(_ROLES)}.")
    if role == "assistant":
        return _assistant(message)
    if "content" not in message:
        raise InputError(f"there is no `content` in {list(message)[:20]}. Put the text under that name.")
    if role == "tool":
        link = {key: _label(message.get(key)) for key in ("tool_call_id", "name")}
        return {"role": role, "content": _result(message["content"]), **link}
    return {"role": role, "content": _text(message["content"], "content")}


def _assistant(message: dict[str, Any]) -> Message:
    if message.get("weight") == 0:
        raise InputError("it has `weight` 0, but every assistant message is trained on. Remove the message.")
    content = message.get("content")
    inline, content = _split_reasoning(
        _text(message.get("refusal") if content is None else content, "content")
    )
    reasoning = _text(message.get("reasoning_content") or message.get("reasoning"), "reasoning_content")
    if inline and reasoning and inline.strip() != reasoning.strip():
        raise InputError("it has reasoning both in a field and in a <think> block. Keep one.")
    calls = message.get("tool_calls") or message.get("function_call") or []
    if isinstance(calls, str):
        calls = parse_json(calls, "tool_calls")

    parsed: Message = {"role": "assistant", "content": content}
    if reasoning or inline:
        parsed["reasoning_content"] = reasoning or inline
    if calls:
        parsed["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    if not content and len(parsed) == 2:
        raise InputError("the assistant has no `content`, reasoning or `tool_calls`. Remove the message.")
    return parsed


def _split_reasoning(content: str) -> tuple[str, str]:
    """A leading <think> block and the rest. Thinking models leave the opening tag to their prompt."""
    before, closed, after = content.partition("</think>")
    if opened := re.match(r"\s*<think>", before):
        if not closed:
            raise InputError("its <think> block never ends. Close it with </think>, or remove the message.")
        return before[opened.end() :].strip("\n"), after.lstrip("\n")
    if closed and before.endswith("\n") and "<think>" not in before:
        return before.strip("\n"), after.lstrip("\n")
    return "", content


def _call(call: Any) -> dict[str, Any]:
    match call:
        case {"function": {"name": str(name)} as function} | ({"name": str(name)} as function) if name:
            arguments = function.get("arguments")
        case _:
            raise InputError(
                f"the call {reprlib.repr(call)} has no name. "
                'Write {"id": ..., "function": {"name": ..., "arguments": ...}}.'
            )
    if unread := {"args", "input", "parameters"}.intersection(function) if arguments is None else None:
        raise InputError(f"the call of {name} has `{unread.pop()}`. Rename it to `arguments`.")
    if isinstance(arguments, str):
        arguments = parse_json(arguments, "arguments") if arguments.strip() else None
    if not isinstance(arguments, dict | None):
        raise InputError(f"the `arguments` of {name} are {reprlib.repr(arguments)}. Write a JSON object.")
    function = {"name": name, "arguments": arguments or {}}
    return {"id": _label(call.get("id")), "type": "function", "function": function}


def _label(value: Any) -> str:
    return "" if value is None else str(value)


def _text(content: Any, name: str) -> str:
    match content:
        case None:
            return ""
        case str(text) | {"text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case list(parts):
            return "\n".join(_text(part, name) for part in parts)
    raise InputError(f"`{name}` holds {reprlib.repr(content)}. Only text can be trained on: remove the rest.")


def _result(content: Any) -> str:
    """A tool's result is text, text parts, or any JSON value, which becomes its JSON text."""
    match content:
        case None | str():
            return content or ""
        case [{"type": kind}, *_] if kind == "text" or kind in _MEDIA:
            return _text(content, "content")
    return json.dumps(content, ensure_ascii=False)
