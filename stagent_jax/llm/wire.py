"""Converts between this project's messages and the JSON of the chat completions and embeddings APIs."""

import contextlib
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import pydantic

from stagent_jax.files.json_values import parse_json
from stagent_jax.llm.config import EndpointConfig

type Message = dict[str, Any]
type Body = dict[str, Any]

CHAT, EMBEDDINGS = "/chat/completions", "/embeddings"

_THINK, _END_THINK = "<think>", "</think>"
_STRING_OR_END = re.compile(r'[:,\[]\s*"(?:[^"\\]|\\.)*+"|(</think>)')
_CUT = re.compile("length|max_tokens", re.IGNORECASE)
_BROKEN_OFF = re.compile(
    "filter|safety|recitation|prohibited|blocklist|sensitive|error|abort|insufficient", re.IGNORECASE
)
_BYTES_PER_TOKEN = 3


class _Function(pydantic.BaseModel, extra="allow"):
    name: str | None = None
    arguments: Any = None


class _Call(pydantic.BaseModel):
    id: str | None = None
    function: _Function
    extra_content: Any = None  # Gemini signs its calls here, and wants the signature back.


class _Part(pydantic.BaseModel):
    text: str = ""


class _Message(pydantic.BaseModel):
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(pydantic.BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(pydantic.BaseModel):
    choices: list[_Choice] = pydantic.Field(min_length=1)


class _Embedding(pydantic.BaseModel):
    index: int = 0
    embedding: list[pydantic.FiniteFloat]


class _Embeddings(pydantic.BaseModel):
    data: list[_Embedding]


class _Usage(pydantic.BaseModel):
    prompt_tokens: pydantic.PositiveInt
    completion_tokens: pydantic.NonNegativeInt
    total_tokens: int | None = None


def request_body(
    config: EndpointConfig, messages: Sequence[Message], tools: Sequence[Body], temperature: float | None
) -> Body:
    optional = {
        "tools": list(tools) or None,
        "temperature": config.temperature if temperature is None else float(temperature),
        "max_tokens": config.max_tokens,
    }
    body = {
        **config.extra_body,
        "model": config.model,
        "messages": [_outgoing(message, config.resend_reasoning) for message in messages],
        **{field: value for field, value in optional.items() if value is not None},
    }
    return json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace"))  # No lone surrogates.


def _rename_limit(body: Body) -> Body:
    """OpenAI's reasoning models refuse `max_tokens`, and some other servers ignore its newer name."""
    rest = {field: value for field, value in body.items() if field != "max_tokens"}
    return rest | {"max_completion_tokens": body["max_tokens"]} if "max_tokens" in body else body


def _fill_reasoning(body: Body) -> Body:
    """DeepSeek wants the field in turns that it did not write too, and older caches dropped an empty one."""
    blank = {"assistant": {"reasoning_content": ""}}
    messages = [blank.get(message["role"], {}) | message for message in body.get("messages", ())]
    return body | {"messages": messages} if messages else body


MENDS = {"max_completion_tokens": _rename_limit, "reasoning_content": _fill_reasoning}
"""How to rewrite a request for a server whose refusal names one of these fields."""


def quote(value: Any) -> str:
    """Data for a prompt, as JSON. It has no `<`, so a server cannot read a control token or a tag in it."""
    return json.dumps(value, ensure_ascii=False, default=str).replace("<", r"\u003c")


def prompt(instructions: str, data: Any) -> list[Message]:
    """A system message of `instructions`, then `data` quoted so that it cannot pass for instructions."""
    return [{"role": "system", "content": instructions}, {"role": "user", "content": quote(data)}]


def read_message(text: str) -> Message:
    """The assistant's message in a response. `ValueError` means that there is none."""
    try:
        choice = _Completion.model_validate_json(text).choices[0]
    except pydantic.ValidationError:
        raise ValueError(f"it is not a chat completion: {text[:200]!r}") from None
    if _BROKEN_OFF.search(finish := choice.finish_reason or ""):
        raise ValueError(f"the server broke it off ({finish})")
    original = {"role": "assistant"} | json.loads(text)["choices"][0]["message"]
    return _with_original(original) | ({"cut": True} if _CUT.search(finish) else {})


def reread(stored: Message) -> Message:
    """A cached reply as it is read today. Older caches hold reasoning with no opening tag as content."""
    if stored.keys() & {"original", "reasoning_content"} or _END_THINK not in stored.get("content", ""):
        return stored
    calls = {field: stored[field] for field in ("tool_calls", "cut") if field in stored}
    return _with_original(_outgoing(stored, with_reasoning=True)) | calls


def read_embeddings(text: str) -> Message:
    """The `vectors` in a response, in the order of the request. `ValueError` means that there are none."""
    try:
        data = _Embeddings.model_validate_json(text).data
    except pydantic.ValidationError:
        raise ValueError(f"it is not a list of embeddings: {text[:200]!r}") from None
    return {"vectors": [each.embedding for each in sorted(data, key=lambda each: each.index)]}


def count_tokens(body: Body, text: str) -> tuple[int, int]:
    """Input and output tokens. Where a server gives no counts they are estimated, so that caps still hold."""
    writes = "messages" in body  # An embedding has no output tokens.
    try:
        usage = _Usage.model_validate(
            json.loads(text)["usage"] | ({} if writes else {"completion_tokens": 0})
        )
    except (ValueError, LookupError, TypeError, RecursionError):
        sent, received = size(body), len(text.encode())
        return math.ceil(sent / _BYTES_PER_TOKEN), math.ceil(received / _BYTES_PER_TOKEN) if writes else 0
    with_reasoning = (usage.total_tokens or 0) - usage.prompt_tokens  # Some count it only in the total.
    return usage.prompt_tokens, max(usage.completion_tokens, with_reasoning)


def size(body: Body) -> int:
    """A request's length in bytes."""
    return len(json.dumps(body, ensure_ascii=False).encode())


def _with_original(original: Message) -> Message:
    """A server's message in our form. It keeps the `original` if our form would not give that back."""
    message = _read(original)
    return (
        message if _outgoing(message, with_reasoning=True) == original else message | {"original": original}
    )


def _read(original: Message) -> Message:
    given = _Message.model_validate(original)
    parts = given.content or given.refusal or ""
    content = parts if isinstance(parts, str) else "".join(part.text for part in parts)
    reasoning = given.reasoning_content or given.reasoning or ""
    if not reasoning:
        reasoning, content = _split_reasoning(content.lstrip())
    optional = {
        "reasoning_content": reasoning.strip(),
        "tool_calls": [_incoming(call, index) for index, call in enumerate(given.tool_calls or ())],
    }
    return {"role": "assistant", "content": content.strip()} | {k: v for k, v in optional.items() if v}


def _split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning, and the answer. A thinking template writes the opening tag itself, in the prompt."""
    if text.startswith(_THINK):
        return text.removeprefix(_THINK).partition(_END_THINK)[::2]
    unquoted = (match.start() for match in _STRING_OR_END.finditer(text) if match[1])  # A judge may quote it.
    end = text.find(f"\n{_END_THINK}") + 1 or next(unquoted, None)
    if end is None or _THINK in text[:end]:
        return "", text
    return text[:end], text[end + len(_END_THINK) :]


def _outgoing(message: Message, with_reasoning: bool) -> Message:
    """A message for the server. One of its own goes back as it came, unless the caller has edited it."""
    sent, original = _written(message, with_reasoning), message.get("original")
    if not (with_reasoning and original and _written(_read(original), with_reasoning) == sent):
        return sent
    if "tool_calls" not in sent:
        return original
    calls = [  # A server refuses a call of its own that has no id, or arguments that it cannot parse.
        theirs | ours if "error" in read else theirs | {"id": ours["id"]}
        for theirs, ours, read in zip(
            original["tool_calls"], sent["tool_calls"], message["tool_calls"], strict=True
        )
    ]
    return original | {"tool_calls": calls}


def _written(message: Message, with_reasoning: bool) -> Message:
    fields = ["role", "content", "name", "tool_call_id", *["reasoning_content"] * with_reasoning]
    sent = {field: message[field] for field in fields if field in message}
    for call in message.get("tool_calls") or ():
        given = call["function"]["arguments"]
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        kept = {field: value for field, value in call.items() if field != "error"}
        sent.setdefault("tool_calls", []).append(
            kept | {"function": call["function"] | {"arguments": arguments}}
        )
    return sent


def _incoming(call: _Call, index: int) -> Body:
    """Converts a tool call. A malformed one is the model's mistake, so it is kept with an `error`."""
    arguments = _read_object(call.function.arguments)
    function = {"name": call.function.name or "", "arguments": arguments or {}}
    read: Body = {"id": call.id or f"call_{index}", "type": "function", "function": function}
    if call.extra_content:
        read["extra_content"] = call.extra_content
    if not call.function.name:
        read["error"] = 'the call needs a "name"'
    elif arguments is None:
        read["error"] = '"arguments" must be a JSON object'
    elif not arguments and (
        stray := [key for key, value in (call.function.model_extra or {}).items() if value]
    ):
        read["error"] = f'the call has "{stray[0][:80]}"; put every argument in "arguments"'
    return read


def _read_object(arguments: Any) -> Body | None:
    if arguments in (None, ""):
        return {}
    with contextlib.suppress(ValueError):
        value = parse_json(arguments if isinstance(arguments, str) else json.dumps(arguments), "arguments")
        return value if isinstance(value, dict) else None
    return None
