"""Reads OpenAI-format conversations for supervised training."""

import os
import reprlib
from typing import Any

from stagent_jax.data.messages import parse_message
from stagent_jax.errors import InputError
from stagent_jax.files.json_values import parse_json
from stagent_jax.files.records import Record, read_records
from stagent_jax.trajectory import Message

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}'


def read_conversations(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The conversations of a JSONL, JSON, CSV, TSV or Parquet file.

    Each has its `messages` in one form (see `parse_message`), its `tools` as OpenAI schemas, and its
    `source` as `file:line`.

    Raises:
        InputError: The file or a conversation is wrong; the message gives the line and the remedy.
    """
    conversations = []
    for record in read_records(path, ["messages"]):
        with record.located():
            conversations.append(_conversation(record))
    return conversations


def _conversation(record: Record) -> dict[str, Any]:
    fields = record.fields({"messages", "tools", "functions"})
    if "messages" not in fields:
        raise InputError(f"no field is named `messages` in {list(fields)[:20]}. Write {_EXAMPLE}.")
    messages = []
    for number, message in enumerate(_list(fields["messages"], "messages"), 1):
        try:
            messages.append(parse_message(message))
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
    if not any(message["role"] == "assistant" for message in messages):
        raise InputError("there is no assistant message to train on. Add one, or remove the conversation.")
    tools = [_tool(tool) for tool in _list(fields.get("tools") or fields.get("functions"), "tools")]
    return {"messages": _with_results_in_call_order(messages), "tools": tools, "source": record.source}


def _list(value: Any, name: str) -> list[Any]:
    """A list, which tables and columnar data sets store as JSON text."""
    if value and isinstance(value, str):
        value = parse_json(value, name)
    if value and not isinstance(value, list):
        raise InputError(f"`{name}` is {reprlib.repr(value)}. Write it as a list.")
    return value or []


def _tool(tool: Any) -> dict[str, Any]:
    match tool:
        case {"type": "function", "function": {"name": str()}}:
            return tool
        case {"function": {"name": str()} as function} | ({"name": str()} as function):
            return {"type": "function", "function": {k: v for k, v in function.items() if k != "type"}}
    raise InputError(
        f"the tool {reprlib.repr(tool)} is not a schema. "
        'Write {"type": "function", "function": {"name": ..., "parameters": ...}}.'
    )


def _with_results_in_call_order(messages: list[Message]) -> list[Message]:
    """Pairs each result with its call. A chat template shows no ids, so only order can tell the model."""
    turns: list[tuple[int, Message, list[Message]]] = []
    for number, message in enumerate(messages, 1):
        if message["role"] == "tool" and turns:
            turns[-1][2].append(message)
        elif message["role"] == "tool":
            raise InputError("message 1 is a tool result without a call. Add the call, or remove it.")
        else:
            turns.append((number, message, []))

    ordered = []
    for number, message, results in turns:
        ordered.append(message)
        for index, call in enumerate(message.get("tool_calls", [])):
            result = next((result for result in results if _answers(result, call)), None)
            call["id"] = call["id"] or (result and result["tool_call_id"]) or f"call_{number}_{index}"
            if result:
                results.remove(result)
                ordered.append({"role": "tool", "tool_call_id": call["id"], "content": result["content"]})
            elif number < len(messages):  # A conversation may end on its calls.
                raise InputError(
                    f"message {number}: the call {call['id']!r} of {call['function']['name']} has no result. "
                    "Follow it with a `tool` message that has this `tool_call_id`."
                )
        if results:
            raise InputError(
                f"message {number} is followed by a tool result that answers none of its calls. "
                "Correct the result's `tool_call_id`, or remove it."
            )
    return ordered


def _answers(result: Message, call: dict[str, Any]) -> bool:
    """By id where both have one, else by the tool's name, else by order."""
    if result["tool_call_id"] and call["id"]:
        return result["tool_call_id"] == call["id"]
    return result["name"] in ("", call["function"]["name"])
