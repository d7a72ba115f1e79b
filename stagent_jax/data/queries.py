"""Reads query rows, and brings the fields that the library uses into one form each."""

import collections
import contextlib
import json
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

from stagent_jax.data.messages import as_messages, parse_message
from stagent_jax.envs.users import Script
from stagent_jax.errors import InputError
from stagent_jax.files.json_values import parse_json
from stagent_jax.files.records import Record, read_records
from stagent_jax.trajectory import Row

type Fields = Mapping[str, Callable[[Any], Any]]
"""Names of a row's fields, each with a function that returns its value in one form or raises `InputError`."""

QUERY_COLUMNS = ("query", "text", "prompt")

_FREE_TEXT = ("query", "text", "id", "context")
_JSON_CELL = re.compile(r'\{\s*["}]|\[\s*[\["{\]]|\[[\d\s.,-]+\]$')


def read_queries(path: str | os.PathLike[str], fields: Fields | None = None) -> list[Row]:
    """The rows of a table, or of a JSONL, JSON or text file, each with a `query` and a distinct `id`.

    Args:
        fields: A domain's own fields, which are checked as the library's are.

    Raises:
        InputError: The file or one of its rows is wrong; the message gives the line and the remedy.
    """
    return _with_ids(read_records(path, QUERY_COLUMNS), lambda record: parse_query(record, fields))


def read_rows(path: str | os.PathLike[str]) -> list[Row]:
    """The rows of a file as they stand, for a user's `Env`. One without an `id` is given its line's."""
    return _with_ids(read_records(path, ()), _parse_row)


def parse_query(record: Record, fields: Fields | None = None) -> Row:
    """One record as a row. A field that the library or `fields` names is left out if it is null or blank."""
    normalisers = {**_NORMALISERS, **(fields or {})}
    known = {*normalisers, *QUERY_COLUMNS, "intent", "scenario", "check"}
    values = {"query": record.value} if isinstance(record.value, str) else record.fields(known)
    if not values.keys() & QUERY_COLUMNS:
        raise InputError(f"no field is named `query`, `text` or `prompt` in {list(values)[:20]}. Rename one.")
    if "query" not in values:
        values["query"] = values.pop("text") if "text" in values else _query_in(values["prompt"])

    row = {}
    for name, value in values.items():
        if _is_blank(value) and (record.in_table or name in known):
            continue
        value = _from_cell(record, name, value)
        row[name] = normalisers[name](value) if name in normalisers else value
    if "query" not in row:
        raise InputError("the query is empty. Fill it in, or remove the row.")
    return row


def _query_in(prompt: Any) -> str:
    """The query in a `prompt` as verl and TRL store it."""
    messages = [parse_message(message) for message in as_messages(prompt, "user", "prompt")]
    if (roles := [message["role"] for message in messages]) != ["user"]:
        raise InputError(
            f"`prompt`, in verl's or TRL's layout, has the roles {roles[:20]}, and a query is one user's "
            "message. Move a system message to agent.prompt.system, or read the rows with your own `Env`."
        )
    return messages[0]["content"]


def _parse_row(record: Record) -> Row:
    values = {"query": record.value} if isinstance(record.value, str) else record.fields({"id"})
    if _is_blank(values.get("id")):
        values.pop("id", None)
    else:
        _id(values["id"])
    return {name: _from_cell(record, name, value) for name, value in values.items()}


def _with_ids(records: Iterable[Record], parse: Callable[[Record], Row]) -> list[Row]:
    rows = []
    line_of_id: dict[str, int] = {}
    records_on_line = collections.Counter[int]()
    for record in records:
        records_on_line[record.line] += 1
        nth = records_on_line[record.line]
        with record.located():
            row = {"id": f"line-{record.line}" + (f".{nth}" if nth > 1 else "")} | parse(record)
            if earlier := line_of_id.get(row["id"]):
                raise InputError(f"the id {row['id']!r} is on line {earlier} too. Make the ids distinct.")
        line_of_id[row["id"]] = record.line
        rows.append(row)
    return rows


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _from_cell(record: Record, name: str, value: Any) -> Any:
    """A table's cell is text, unless it holds a JSON list or object."""
    is_json = record.in_table and name not in _FREE_TEXT and _JSON_CELL.match(value)
    return parse_json(value, name) if is_json else value


def wrong_value(name: str, value: Any, remedy: str) -> InputError:
    """The error for a field whose value cannot be read."""
    return InputError(f"`{name}` is {reprlib.repr(value)}. Write it as {remedy}.")


def _query(value: Any) -> str:
    if not isinstance(value, str):
        raise wrong_value("query", value, "text")
    return value.strip()


def _id(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        raise wrong_value("id", value, "text or a number")
    return str(value).strip()


def _tools(value: Any) -> list[str]:
    names = re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value
    if not isinstance(names, list) or not all(
        isinstance(n, str) and re.fullmatch(r"[\w./:-]+", n) for n in names
    ):
        raise wrong_value("tools", value, 'a list of names, such as ["web_search"]')
    return names


def _context(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _difficulty(value: Any) -> int:
    with contextlib.suppress(ValueError):
        if (number := float(str(value))).is_integer() and number >= -1:
            return int(number)
    raise wrong_value("difficulty", value, "a whole number from -1 up, or give the field another name")


def _followups(value: Any) -> list[dict[str, Any]]:
    with contextlib.suppress(pydantic.ValidationError):
        if isinstance(value, list):
            turns = [{"text": turn} if isinstance(turn, str) else turn for turn in value]
            return Script.model_validate({"followups": turns}).model_dump()["followups"]
    raise wrong_value(
        "followups", value, 'a list of the user\'s turns: [{"cues": ["when"], "text": "At noon."}]'
    )


_NORMALISERS: Fields = {
    "query": _query,
    "id": _id,
    "tools": _tools,
    "context": _context,
    "difficulty": _difficulty,
    "followups": _followups,
}
