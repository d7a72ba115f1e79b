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

_THOUGHTS = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_BYTES_PER_TOKEN = 3


class _Function(pydantic.BaseModel):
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
    given, cut = choice.message, choice.finish_reason == "length"
    parts = given.content or ""
    content = parts if isinstance(parts, str) else "".join(part.text for part in parts)
    reasoning = given.reasoning_content or given.reasoning or ""
    if not reasoning and (thoughts := _THOUGHTS.match(content)):
        reasoning, content = thoughts[1], content[thoughts.end() :]
    if choice.finish_reason in ("content_filter", "error", "abort", "insufficient_system_resource"):
        raise ValueError(f"the server broke it off ({choice.finish_reason})")
    optional = {
        "reasoning_content": reasoning.strip(),
        "tool_calls": [_incoming(call, index) for index, call in enumerate(given.tool_calls or ())],
        "cut": cut,
    }
    return {"role": "assistant", "content": content.strip()} | {k: v for k, v in optional.items() if v}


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
        sent, received = (len(side.encode()) for side in (json.dumps(body, ensure_ascii=False), text))
        return math.ceil(sent / _BYTES_PER_TOKEN), math.ceil(received / _BYTES_PER_TOKEN) if writes else 0
    with_reasoning = (usage.total_tokens or 0) - usage.prompt_tokens  # Some count it only in the total.
    return usage.prompt_tokens, max(usage.completion_tokens, with_reasoning)


def _outgoing(message: Message, with_reasoning: bool) -> Message:
    fields = ["role", "content", "name", "tool_call_id", *["reasoning_content"] * with_reasoning]
    sent = {field: message[field] for field in fields if field in message}
    for call in message.get("tool_calls") or ():
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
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
    return read


def _read_object(arguments: Any) -> Body | None:
    if arguments in (None, ""):
        return {}
    with contextlib.suppress(ValueError):
        value = parse_json(arguments if isinstance(arguments, str) else json.dumps(arguments), "arguments")
        return value if isinstance(value, dict) else None
    return None
