"""Reads query rows, and brings the fields that the library uses into one form each."""

import collections
import contextlib
import dataclasses
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

from stagent_jax.data.messages import as_messages, parse_message
from stagent_jax.data.sources import Source, records_of
from stagent_jax.envs.users import Script
from stagent_jax.errors import InputError
from stagent_jax.files.json_values import parse_json
from stagent_jax.files.records import Record
from stagent_jax.trajectory import CARRIED, DATASET, HISTORY, Row

type Fields = Mapping[str, Callable[[Any], Any]]
"""Names of a row's fields, each with a function that returns its value in one form or raises `InputError`."""

type Columns = Mapping[str, str]

QUERY_COLUMNS = ("query", "text", "prompt")

_SYSTEM = ("system", "system_prompt")
_ALSO_READ = ("system", "scenario", "check", "user_profile", CARRIED, DATASET, HISTORY)
_LIKELY = ("question", "problem", "instruction", "messages", "input", "task")
_SQL = re.compile(r"\s*select\s.*\sfrom\s", re.IGNORECASE | re.DOTALL)
_FREE_TEXT = ("query", "text", "id", "context", "system")
_JSON_CELL = re.compile(r'\{\s*["}]|\[\s*[\["{\]]|\[[\d\s.,-]+\]$')


def read_queries(
    source: Source, fields: Fields | None = None, columns: Columns | None = None, name: str = "data.queries"
) -> list[Row]:
    """The rows of a file or of a list of dicts, each with a `query` and a distinct `id`.

    Of a row that `columns` maps, or that has a `prompt` as verl's and TRL's do, the other columns are only
    carried: `whole_row` gives them back.

    Args:
        fields: A domain's own fields, which are checked as the library's are.
        columns: The column that holds each field.
        name: What messages call a list.

    Raises:
        InputError: The file or one of its rows is wrong; the message gives the line and the remedy.
    """
    if columns and "prompt" in columns and "query" not in columns:  # As other trainers call it.
        columns = {"query" if field == "prompt" else field: each for field, each in columns.items()}
    column = (columns or {}).get("query", "").strip().lower()
    header = list(dict.fromkeys([column, column.partition(".")[0]])) if column else QUERY_COLUMNS
    first = next(records_of(source, header, name))
    with first.located():
        is_mapped = bool(_layout(first, columns))

    def parse(record: Record) -> Row:
        layout = _layout(record, columns)
        return _parse_mapped(record, layout, fields) if layout else parse_query(record, fields)

    return _with_ids(records_of(source, header, name, nulls=is_mapped), parse)


def read_rows(source: Source, columns: Columns | None = None, name: str = "data.queries") -> list[Row]:
    """The rows as they stand, for a user's `Env`, with the fields that `columns` adds.

    One without an `id` is given its line's.
    """

    def parse(record: Record) -> Row:
        row = _parse_row(record)
        added = {field: column_of(row, field, column) for field, column in (columns or {}).items()}
        _refuse_overwriting(row, added)
        return row | added

    return _with_ids(records_of(source, (), name, nulls=True), parse)


def parse_query(record: Record, fields: Fields | None = None) -> Row:
    """One record as a row. A field that the library or `fields` names is left out if it is null or blank."""
    normalisers = {**_NORMALISERS, **(fields or {})}
    known = {*normalisers, *QUERY_COLUMNS, "intent", "scenario", "check"}
    values = {"query": record.value} if isinstance(record.value, str) else record.fields({*known, "system"})
    if not values.keys() & QUERY_COLUMNS:
        raise InputError(f"no field is named `query`, `text` or `prompt` in {list(values)[:20]}. Rename one.")
    if "query" not in values and "text" in values:
        values["query"] = values.pop("text")
    elif "query" not in values:
        values = _with_prompt(values, values["prompt"], "prompt")
    if isinstance(query := values["query"], list) and query and isinstance(query[0], dict):
        values = _with_prompt(values, query, "query") | {CARRIED: {"query": query}}

    row = {}
    for name, value in values.items():
        if _is_blank(value) and (record.in_table or name in known):
            continue
        value = _from_cell(record, name, value)
        row[name] = normalisers[name](value) if name in normalisers else value
    if "query" not in row:
        raise InputError("the query is empty. Fill it in, or remove the row.")
    if row.get(HISTORY) and row.get("followups"):
        raise InputError("it has both `followups` and earlier turns in its prompt. Keep one.")
    return row


def _layout(record: Record, columns: Columns | None) -> Columns:
    """The column of each field, or nothing if the record is in the library's own layout."""
    if isinstance(record.value, str) and not columns:
        return {}
    values = record.fields({*QUERY_COLUMNS, "question", *_SYSTEM})
    found = next((name for name in QUERY_COLUMNS if name in values), None)
    is_sql = found == "query" and bool(_SQL.match(str(values["query"])))
    if (is_sql or found == "text") and _is_beside_its_answer(values.get("prompt"), values.get("text")):
        found = "prompt"
    elif is_sql and "question" in values:
        found = None
    if columns and (found or "query" in columns):
        layout = {"query": found or "", **columns}
        column_of(record.value, "query", layout["query"])
        return layout
    if found == "prompt":
        system = next((name for name in _SYSTEM if not _is_blank(values.get(name))), None)
        return {"query": found} | ({"system": system} if system else {})
    if found:
        return {}
    likely = next((each for name in _LIKELY for each in values if each.lower() == name), "COLUMN")
    cause = "`query` holds SQL, and not the prompt," if is_sql else "no column is `query`, `text` or `prompt`"
    raise InputError(
        f"{cause} among {list(values)[:20]}. Name the prompt's column, as in "
        f"data.columns = {json.dumps({'query': likely}, ensure_ascii=False)}."
    )


def _is_beside_its_answer(prompt: Any, text: Any) -> bool:
    """Whether `prompt` is surely the query: it is messages, or `text` goes on from it."""
    if isinstance(prompt, str) and prompt:
        return bool(_JSON_CELL.match(prompt)) or str(text).startswith(prompt)
    return isinstance(prompt, list)


def column_of(values: Row, field: str, column: str) -> Any:
    """A column's value. Its name may be in any case, or a dotted path into an object or a list."""
    names = {name.strip().lower(): name for name in values}
    if (name := column if column in values else names.get(column.strip().lower())) is not None:
        return values[name]
    outer, _, inner = column.partition(".")
    if isinstance(nested := values.get(outer), str) and _JSON_CELL.match(nested):
        nested = parse_json(nested, outer)
    if isinstance(nested, list):
        nested = {str(index): each for index, each in enumerate(nested)}
    if isinstance(nested, dict):
        return column_of(nested, field, inner)
    raise InputError(
        f"data.columns takes `{field}` from `{column}`, which is not among {list(values)[:20]}. "
        'Write it as {"FIELD": "COLUMN"}, with one of those.'
    )


def _refuse_overwriting(cells: Row, added: Row) -> None:
    if taken := [field for field, value in added.items() if cells.get(field, value) != value]:
        raise InputError(f"data.columns would overwrite the column `{taken[0]}`. Choose another name.")


def _parse_mapped(record: Record, layout: Columns, fields: Fields | None) -> Row:
    cells = record.fields(())
    values = {field: column_of(cells, field, column) for field, column in layout.items()}
    library = {*_NORMALISERS, *(fields or {}), *_ALSO_READ}
    _refuse_overwriting(cells, {field: value for field, value in values.items() if field not in library})
    if not isinstance(values.get("system") or "", str):
        raise wrong_value(layout["system"], values["system"], "text")
    values = _with_prompt(values, values["query"], layout["query"])
    row = parse_query(dataclasses.replace(record, value=values), fields)
    row["query"] = values["query"]  # Its last space may matter to a base model.
    for name in cells.keys() - {"system"} if record.in_table else ():
        with contextlib.suppress(InputError):  # It only looks like JSON.
            cells[name] = _from_cell(record, "", cells[name])
    carried = {name: cells.pop(name) for name in list(cells) if name in library or name in row}
    return cells | row | ({CARRIED: carried} if carried else {})


def _with_prompt(values: Row, prompt: Any, name: str) -> Row:
    """Adds the `query`, `system` and history that are in a prompt, which is text or a list of messages."""
    try:
        messages = [parse_message(message) for message in as_messages(prompt, "user", name)]
    except InputError as error:
        raise InputError(f"`{name}`: {error}") from None
    if (roles := [message["role"] for message in messages])[-1:] != ["user"]:
        raise InputError(f"`{name}` has the roles {roles[-20:]}. End a prompt with the user's message.")
    parts = {"query": messages.pop()["content"]}
    if roles[0] == "system":
        parts["system"] = messages.pop(0)["content"]
        if not _is_blank(own := values.get("system")) and str(own).strip() != parts["system"].strip():
            raise InputError(f"it has two system prompts, in `{name}` and in a column. Keep one.")
    return values | parts | ({HISTORY: messages} if messages else {})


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
    is_json = (
        record.in_table and name not in _FREE_TEXT and isinstance(value, str) and _JSON_CELL.match(value)
    )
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
    raise wrong_value(
        "difficulty",
        value,
        'a whole number from -1 up, or set data.columns = {"query": "query"} to carry the other columns',
    )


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
