"""Brings one message, in any of the ways it gets stored, into one form of OpenAI's."""

import json
import re
import reprlib
from collections.abc import Iterable
from typing import Any

from stagent_jax.agent.parsing import CALL, END_CALL, END_THINK, THINK, parse_reply
from stagent_jax.errors import InputError
from stagent_jax.files.json_values import parse_json
from stagent_jax.trajectory import Message

CALL_ROLES = ("function_call", "tool_call")
"""Roles whose content is the JSON of the assistant's calls."""

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", *CALL_ROLES), "assistant"),
    **dict.fromkeys(
        ("tool", "function", "observation", "function_response", "tool_response", "ipython"), "tool"
    ),
}
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "video")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_TRAINED_IF = {
    **dict.fromkeys(("weight", "loss", "loss_mask", "loss_weight", "loss_scale", "step_loss_mask"), True),
    **dict.fromkeys(("train", "trainable", "training", "learn", "compute_loss", "calculate_loss"), True),
    **dict.fromkeys(("masked", "mask_loss", "no_loss", "skip_loss", "ignore_loss"), False),
}
"""Other trainers' flags, each with the value at which a turn is in the loss."""
LOSS_FLAGS = _TRAINED_IF.keys()
_IF_BOOLEAN = {"label": True, "ignore": False, "skip": False, "exclude": False}
"""Further flags. On a whole record, or with other values, these names mean other things."""
_LIKE_A_FLAG = re.compile(r"(?<![a-z])(loss|mask|weight|train)")
_JSON_MESSAGES = re.compile(r'\[\s*\{\s*"(role|from|content)"')
_PRINTED_MESSAGES = re.compile(r"\[\{'(role|from|content)': ")
_TRUTH = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def parse_message(message: Any, unread: set[str] | None = None) -> Message:
    """A message whose `content` is a string.

    An assistant's may also have `reasoning_content`, `tool_calls` whose `arguments` are objects, and a
    `weight` of 0, which leaves it out of the loss. A tool's has the `tool_call_id` and `name` that say which
    call it answers, each "" if not given.

    Args:
        unread: Is given the names of the message's other fields.
    """
    written = role_of(message)
    role = _ROLES.get(written)
    if role is None:
        raise InputError(f"the role {written[:80]!r} is unknown. Use one of {', '.join(_ROLES)}.")
    fields = dict(message)
    del fields["role" if "role" in fields else "from"]
    if fields.get("content") is None and "value" in fields:
        fields["content"] = fields.pop("value")
    if role == "assistant":
        parsed = _assistant(fields, is_call=written in CALL_ROLES)
    elif "content" not in fields:
        raise InputError(f"there is no `content` in {list(message)[:20]}. Put the text under that name.")
    elif role == "tool":
        link = {key: _label(fields.pop(key, None)) for key in ("tool_call_id", "name")}
        parsed = {"role": role, "content": _result(fields.pop("content")), **link}
    else:
        parsed = {"role": role, "content": _text(fields.pop("content"), "content")}
    if unread is not None:  # A flag that keeps this message out of the loss says what holds anyway.
        unread.update(
            name for name in filled(fields) if name not in LOSS_FLAGS or is_trained(name, fields[name])
        )
    return parsed


def as_messages(value: Any, role: str, name: str) -> list[Any]:
    """A prompt or completion: the text of one message of `role`, a list of messages, or their JSON."""
    if isinstance(value, str) and _JSON_MESSAGES.match(value):
        value = decoded(value, name)
    elif isinstance(value, str) and _PRINTED_MESSAGES.match(value):
        raise InputError("its messages are as Python prints them. Save the data as JSONL or Parquet.")
    elif type(value) is int and role == "assistant":
        value = str(value)
    if isinstance(value, list):
        return value
    return [value if isinstance(value, dict) else {"role": role, "content": value}]


def role_of(message: Any) -> str:
    """The role as written, in lower case."""
    if not isinstance(message, dict) or not message.keys() & {"role", "from"}:
        raise InputError(f'{reprlib.repr(message)} has no role. Write {{"role": ..., "content": ...}}.')
    return str(message.get("role", message.get("from"))).strip().lower()


def filled(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that hold something. Tables give each record every other's fields, empty."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def is_trained(flag: str, value: Any) -> bool:
    """Whether one of `LOSS_FLAGS` with this value has a turn in the loss."""
    if (truth := _TRUTH.get(str(value).strip().lower())) is None:
        raise InputError(
            f"`{flag}` is {reprlib.repr(value)}, but a turn is either trained in full or left out. "
            "Make it 0 or 1, or rename the field."
        )
    return truth == _TRAINED_IF[flag]


def refuse_unknown_flags(names: Iterable[str]) -> None:
    if unknown := [name for name in names if _LIKE_A_FLAG.search(name.lower())]:
        raise InputError(
            f"`{unknown[0]}` may say what to train on, in a way that is not known. "
            'Write "weight": 0 on the turns to leave out, and remove it.'
        )


def decoded(value: Any, name: str) -> Any:
    """A value that may be stored as JSON text, even twice over."""
    for _ in range(2):
        if isinstance(value, str):
            value = parse_json(value, name) if value.strip() else None
    return value


def _assistant(fields: dict[str, Any], *, is_call: bool) -> Message:
    """Takes what it reads out of `fields`."""
    content, thoughts, calls = _sort_parts(fields.pop("content", None) or fields.pop("refusal", None))
    inline, content = _split_reasoning(content)
    thoughts = [*(_text(fields.pop(name, None), name) for name in _REASONING), "\n".join(thoughts), inline]
    if len({thought.strip() for thought in thoughts} - {""}) > 1:
        raise InputError(
            "it has different reasoning in two fields, or in a field and a <think> block. Keep one."
        )
    if is_call and not content.lstrip().startswith(CALL):
        content, calls = "", calls + _as_list(decoded(content, "content"))
    content, in_text = _split_calls(content)
    stored = [_as_list(decoded(fields.pop(name, None), name)) for name in ("tool_calls", "function_call")]
    forms = [[_call(call) for call in form] for form in (*stored, calls, in_text) if form]
    if any([call["function"] for call in form] != [call["function"] for call in forms[0]] for form in forms):
        raise InputError("it has different calls in `tool_calls` and elsewhere. Keep them in `tool_calls`.")

    parsed: Message = {"role": "assistant", "content": content}
    if reasoning := next(filter(str.strip, thoughts), ""):
        parsed["reasoning_content"] = reasoning
    if forms:
        parsed["tool_calls"] = forms[0]
    if not content and len(parsed) == 2:
        raise InputError("the assistant has no `content`, reasoning or `tool_calls`. Remove the message.")
    return parsed if _take_flags(fields) else parsed | {"weight": 0}


def _take_flags(fields: dict[str, Any]) -> bool:
    """Whether the turn is in the loss."""
    flags = {name: fields.pop(name) for name in filled(fields) if name in LOSS_FLAGS}
    further = [
        fields.pop(name) == on for name, on in _IF_BOOLEAN.items() if isinstance(fields.get(name), bool)
    ]
    refuse_unknown_flags(filled(fields))
    return all(is_trained(name, value) for name, value in flags.items()) and all(further)


def _sort_parts(content: Any) -> tuple[str, list[str], list[Any]]:
    """The text, reasoning and calls among an assistant's content parts."""
    texts, thoughts, calls = [], [], []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and not _take_flags(dict(part)):
            raise InputError(
                'a part of it is left out of the loss. Write "weight": 0 on whole turns instead.'
            )
        match part:
            case {"type": "thinking" | "reasoning" as kind}:
                thoughts.append(_text(part.get(kind) or part | {"type": "text"}, kind))
            case {"type": "tool_call", "value": value}:
                calls += _as_list(decoded(value, "value"))
            case _:
                texts.append(part)
    return _text(texts, "content"), thoughts, calls


def _split_reasoning(content: str) -> tuple[str, str]:
    """A leading <think> block and the rest. Thinking models leave the opening tag to their prompt."""
    before, closed, after = content.partition(END_THINK)
    if opened := re.match(rf"\s*{THINK}", before):
        if not closed:
            raise InputError("its <think> block never ends. Close it with </think>, or remove the message.")
        return before[opened.end() :].strip("\n"), after.lstrip("\n")
    if closed and before.endswith("\n") and THINK not in before:
        return before.strip("\n"), after.lstrip("\n")
    return "", content


def _split_calls(content: str) -> tuple[str, list[dict[str, Any]]]:
    """The text, and the calls that are written in it, as a rollout would read them."""
    if CALL not in content or END_CALL not in content:
        return content, []
    reply = parse_reply(content)
    errors = [call.error for call in reply.calls if call.error]
    if reply.reasoning or "<tool_response>" in reply.content:
        errors.append("reasoning or a result stands among the calls")
    if errors:
        raise InputError(
            f"a call in its text cannot be read: {errors[0]}. Correct it, or write it in `tool_calls`."
        )
    return reply.content, [{"name": call.name, "arguments": call.arguments} for call in reply.calls]


def _call(call: Any) -> dict[str, Any]:
    match call := decoded(call, "tool_calls"):
        case {"function": {"name": str(name)} as function} | ({"name": str(name)} as function) if name:
            arguments = decoded(function.get("arguments"), "arguments")
        case _:
            raise InputError(
                f"the call {reprlib.repr(call)} has no name. "
                'Write {"id": ..., "function": {"name": ..., "arguments": ...}}.'
            )
    stray = filled(function).keys() - {"name", "arguments", "id", "call_id", "type", "index"}
    if not arguments:  # Then anything else beside the function may be its arguments.
        stray |= filled(call).keys() - {*function, "function", "id", "call_id", "type", "index"}
    if stray:
        raise InputError(
            f"the call of {name} has `{min(stray)}`. Put every argument in its function's `arguments`."
        )
    if not isinstance(arguments, dict | None):
        raise InputError(f"the `arguments` of {name} are {reprlib.repr(arguments)}. Write a JSON object.")
    function = {"name": name, "arguments": arguments or {}}
    return {"id": _label(call.get("id")), "type": "function", "function": function}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _label(value: Any) -> str:
    return "" if value is None else str(value)


def _text(content: Any, name: str) -> str:
    match content:
        case None:
            return ""
        case (
            str(text)
            | {"text": str(text)}
            | {"type": "text", "value": str(text)}
            | {"type": "text", "content": str(text)}
        ):
            return text
        case {"type": "refusal", "refusal": str(text)}:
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
