"""Reads conversations for supervised training: OpenAI's, ShareGPT's, Hermes's, or prompts and completions."""

import collections
import dataclasses
import logging
import re
import reprlib
from typing import Any

from stagent_jax.data.messages import (
    CALL_ROLES,
    LOSS_FLAGS,
    as_messages,
    decoded,
    filled,
    is_trained,
    parse_message,
    refuse_unknown_flags,
    role_of,
)
from stagent_jax.data.queries import Columns, column_of
from stagent_jax.data.sources import Source, records_of
from stagent_jax.errors import InputError
from stagent_jax.files.records import Record
from stagent_jax.trajectory import Message

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}'
_MESSAGES = ("messages", "conversations", "conversation")
_COMPLETION = ("completion", "response")
_SYSTEM = ("system", "system_prompt", "system_message")
_THINKING = ("thinking", "reasoning_content")
_TOOLS = ("tools", "functions")
_KNOWN = {*_MESSAGES, "prompt", *_COMPLETION, *_SYSTEM, *_THINKING, *_TOOLS, *LOSS_FLAGS}
ONLY_FOR_SFT = ("messages", *_COMPLETION)
_LABELS = {"id", "source", "teacher"}
"""They only name a record."""
_RESULT, _END_RESULT = "<tool_response>", "</tool_response>"


def read_conversations(path: Source, columns: Columns | None = None) -> list[dict[str, Any]]:
    """The conversations of a JSONL, JSON, CSV, TSV, Excel or Parquet file, or of a list of dicts.

    Each has its `messages` in one form (see `parse_message`), its `tools` as OpenAI schemas, and its
    `source` as `file:line`. A warning names any other fields.

    Args:
        columns: The column that holds each field. It applies only if it maps one of `ONLY_FOR_SFT`.

    Raises:
        InputError: The file or a conversation is wrong; the message gives the line and the remedy.
    """
    conversations, unread = [], set[str]()
    given = columns if columns and columns.keys() & ONLY_FOR_SFT else {}
    layout = {"prompt" if field == "query" else field: column for field, column in given.items()}
    header = [column.strip().lower() for column in layout.values()] or [*_MESSAGES, "prompt"]
    for record in records_of(path, header, "data.conversations"):
        with record.located():
            fields = filled((_mapped(record, layout, unread) if layout else record).fields(_KNOWN))
            branches = [{"messages": each} for each in _take_list(fields, ("other_branches",))]
            conversations += [_conversation(fields | each, record.source, unread) for each in (*branches, {})]
    if names := sorted(unread - _LABELS):
        logging.getLogger(__name__).warning(
            "%s: these fields play no part in training: %s.", record.path, ", ".join(names[:50])
        )
    return conversations


def _mapped(record: Record, layout: Columns, unread: set[str]) -> Record:
    cells, read = record.fields(()), {column.strip().lower() for column in layout.values()}
    read |= {column.partition(".")[0] for column in read}
    unread.update(name for name in filled(cells) if name.strip().lower() not in read)
    return dataclasses.replace(record, value={k: column_of(cells, k, column) for k, column in layout.items()})


def _conversation(fields: dict[str, Any], source: str, unread: set[str]) -> dict[str, Any]:
    """Each step takes what it reads out of `fields`."""
    written = _take_messages(fields)
    messages = []
    for number, message in enumerate(written, 1):
        try:
            messages.append(parse_message(message, unread))
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
    if not any(message["role"] == "assistant" for message in messages):
        raise InputError("there is no assistant message to train on. Add one, or remove the conversation.")
    _take_flags(fields, messages)
    _take_thinking(fields, messages)
    messages = _take_system(fields, messages[0]) + _with_results_in_call_order(_turns(messages, written))
    tools = [_tool(tool) for tool in _take_list(fields, _TOOLS)]
    unread.update(fields)
    return {"messages": messages, "tools": tools, "source": source}


def _take_messages(fields: dict[str, Any]) -> list[Any]:
    if fields.keys() & _MESSAGES:
        return _take_list(fields, _MESSAGES)
    if "prompt" in fields and (name := next((name for name in _COMPLETION if name in fields), None)):
        prompt = as_messages(fields.pop("prompt"), "user", "prompt")
        prompt = [each | {"weight": 0} if isinstance(each, dict) else each for each in prompt]
        return prompt + as_messages(fields.pop(name), "assistant", name)
    raise InputError(
        f"no field is named `messages` or `conversations`, and there is no `prompt` with a `completion`, "
        f"among the filled fields {list(fields)[:20]}. Write {_EXAMPLE}, or name the columns, as in "
        'data.columns = {"prompt": "question", "completion": "answer"} or {"messages": "dialogue"}.'
    )


def _take_list(fields: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    """The first of the fields `names`: a list, which tables and columnar data sets store as JSON text."""
    name = next((name for name in names if name in fields), "")
    value = decoded(fields.pop(name), name) if name else None
    if value and not isinstance(value, list):
        raise InputError(f"`{name}` is {reprlib.repr(value)}. Write it as a list.")
    return value or []


def _take_flags(fields: dict[str, Any], messages: list[Message]) -> None:
    """A record's flag holds for all its turns, or is a list with a value for each message."""
    for flag in [name for name in fields if name in LOSS_FLAGS]:
        value = fields.pop(flag)
        value = decoded(value, flag) if isinstance(value, str) and value.startswith("[") else value
        values = value if isinstance(value, list) else [value] * len(messages)
        if len(values) != len(messages):
            raise InputError(
                f"`{flag}` has {len(values)} values for {len(messages)} messages. Give one for each."
            )
        for message, each in zip(messages, values, strict=True):
            if message["role"] == "assistant" and not is_trained(flag, each):
                message["weight"] = 0
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    refuse_unknown_flags(name for name, value in lists.items() if len(value) <= len(messages))


def _take_thinking(fields: dict[str, Any], messages: list[Message]) -> None:
    for name in [name for name in _THINKING if isinstance(fields.get(name), str)]:
        thought: str = fields.pop(name)
        reply, *others = (message for message in messages if message["role"] == "assistant")
        if others or reply.setdefault("reasoning_content", thought).strip() != thought.strip():
            raise InputError(
                f"`{name}` is not the reasoning of one turn alone. Move it into that turn's message."
            )


def _take_system(fields: dict[str, Any], first: Message) -> list[Message]:
    """The system message to put before `first`, if the record has one in a field of its own."""
    given = [
        parse_message({"role": "system", "content": fields.pop(name)}) for name in _SYSTEM if name in fields
    ]
    own = [first] if first["role"] == "system" else []
    if given and len({message["content"].strip() for message in given + own}) > 1:
        raise InputError(
            "it has two system prompts, in `system` and in a message or another field. Keep one."
        )
    return [] if own else given[:1]


def _tool(tool: Any) -> dict[str, Any]:
    match decoded(tool, "tools") if isinstance(tool, str) and tool.startswith("{") else tool:
        case {"type": "function", "function": {"name": str()}} as schema:
            return schema
        case {"function": {"name": str()} as function} | ({"name": str()} as function):
            return {"type": "function", "function": {k: v for k, v in function.items() if k != "type"}}
    raise InputError(
        f"the tool {reprlib.repr(tool)} is not a schema. "
        'Write {"type": "function", "function": {"name": ..., "parameters": ...}}.'
    )


type _Turn = tuple[int, Message, list[Message]]
"""A message's number, the message, and the tool results that follow it."""


def _turns(messages: list[Message], written: list[Any]) -> list[_Turn]:
    """Joins a message of calls to the assistant's turn before it, and each result to its turn."""
    turns: list[_Turn] = []
    for number, (message, source) in enumerate(zip(messages, written, strict=True), 1):
        _, last, results = turns[-1] if turns else (0, {"role": ""}, [])
        if role_of(source) in CALL_ROLES and last["role"] == "assistant" and not results:
            if message.keys() - {"tool_calls", "weight"} != {"role", "content"} or message["content"]:
                raise InputError(f"message {number} has text amid a turn's calls. Move it before them.")
            if message.get("weight") != last.get("weight"):
                raise InputError(f"message {number} and the one before are one turn. Give them one `weight`.")
            last.setdefault("tool_calls", []).extend(message["tool_calls"])
        elif "tool_calls" in last and (wrapped := _wrapped_results(message)):
            results += wrapped
        elif message["role"] != "tool":
            turns.append((number, message, []))
        elif turns:
            results.append(message)
        else:
            raise InputError("message 1 is a tool result without a call. Add the call, or remove it.")
    return turns


def _wrapped_results(message: Message) -> list[Message]:
    """The results in a message that is all `<tool_response>` blocks, as Hermes writes them."""
    text = message["content"].strip()
    if message["role"] not in ("tool", "user") or not (
        text.startswith(_RESULT) and text.endswith(_END_RESULT)
    ):
        return []
    blocks = re.split(rf"{_END_RESULT}\s*{_RESULT}", text[len(_RESULT) : -len(_END_RESULT)])
    link = {key: message.get(key, "") if len(blocks) == 1 else "" for key in ("tool_call_id", "name")}
    return [
        {"role": "tool", "content": block.removeprefix("\n").removesuffix("\n"), **link} for block in blocks
    ]


def _with_results_in_call_order(turns: list[_Turn]) -> list[Message]:
    """Pairs each result with its call. A chat template shows no ids, so only order can tell the model."""
    ordered = []
    for turn in turns:
        number, message, results = turn
        ordered.append(message)
        calls = message.get("tool_calls", [])
        answers = _answers(calls, results)
        for index, (call, result) in enumerate(zip(calls, answers, strict=True)):
            call["id"] = call["id"] or (result and result["tool_call_id"]) or f"call_{number}_{index}"
            if result:
                ordered.append({"role": "tool", "tool_call_id": call["id"], "content": result["content"]})
            elif results or turn is not turns[-1]:  # A conversation may end on its calls.
                raise InputError(
                    f"message {number}: the call {call['id']!r} of {call['function']['name']} has no result. "
                    "Follow it with a `tool` message that has this `tool_call_id`."
                )
        if len(results) > len(calls):
            raise InputError(
                f"message {number} is followed by a tool result that answers none of its `tool_calls`. "
                "Correct the result's `tool_call_id`, or remove it."
            )
    return ordered


def _answers(calls: list[dict[str, Any]], results: list[Message]) -> list[Message | None]:
    """For each call, the first free result that fits: by id where both have one, else by name, else any."""
    queues = collections.defaultdict[tuple[str, str], collections.deque[int]](collections.deque)
    for index, result in enumerate(results):
        id_, name = result["tool_call_id"], result["name"]
        queues[("id", id_) if id_ else ("no id", name)].append(index)
        queues["any", name].append(index)
    free, answers = dict(enumerate(results)), []
    for call in calls:
        kind = "no id" if call["id"] else "any"
        fitting = [queues["id", call["id"]], queues[kind, call["function"]["name"]], queues[kind, ""]]
        for queue in fitting:
            while queue and queue[0] not in free:
                queue.popleft()
        answers.append(free.pop(min((queue[0] for queue in fitting if queue), default=-1), None))
    return answers
