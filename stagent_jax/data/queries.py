"""Reads query rows, and brings the fields that the library uses into one form each."""

import collections
import contextlib
import datetime
import json
import os
import re
import reprlib
from collections.abc import Callable
from typing import Any

import pydantic

from stagent_jax.envs.users import Script
from stagent_jax.errors import InputError
from stagent_jax.files.json_values import parse_json
from stagent_jax.files.records import Record, read_records
from stagent_jax.trajectory import Row

QUERY_COLUMNS = ("query", "text")

_FREE_TEXT = (*QUERY_COLUMNS, "id", "context")
_JSON_CELL = re.compile(r'\{\s*["}]|\[\s*[\["{\]]|\[[\d\s.,-]+\]$')
_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ]+(\d\d?)(:.*))?")
_DEGREES = r"\s*\+?(-?\d+(?:\.\d+)?)\s*"
_POSITION = re.compile(rf"\(?{_DEGREES}[,，]{_DEGREES}\)?", re.ASCII)


def read_queries(path: str | os.PathLike[str]) -> list[Row]:
    """The rows of a JSONL, JSON, CSV, TSV, Parquet or text file, each with a `query` and a distinct `id`.

    Raises:
        InputError: The file or one of its rows is wrong; the message gives the line and the remedy.
    """
    rows = []
    line_of_id: dict[str, int] = {}
    records_on_line = collections.Counter[int]()
    for record in read_records(path, QUERY_COLUMNS):
        records_on_line[record.line] += 1
        nth = records_on_line[record.line]
        with record.located():
            row = {"id": f"line-{record.line}" + (f".{nth}" if nth > 1 else "")} | parse_query(record)
            if earlier := line_of_id.get(row["id"]):
                raise InputError(f"the id {row['id']!r} is on line {earlier} too. Make the ids distinct.")
        line_of_id[row["id"]] = record.line
        rows.append(row)
    return rows


def parse_query(record: Record) -> Row:
    """One record as a row. A field that the library uses is left out if it is null or blank."""
    fields = {"query": record.value} if isinstance(record.value, str) else record.fields(_KNOWN_FIELDS)
    if "query" not in fields:
        if "text" not in fields:
            raise InputError(f"no field is named `query` or `text` in {list(fields)[:20]}. Rename one.")
        fields["query"] = fields.pop("text")

    row = {}
    for name, value in fields.items():
        blank = value is None or (isinstance(value, str) and not value.strip())
        if blank and (record.in_table or name in _KNOWN_FIELDS):
            continue
        if record.in_table and name not in _FREE_TEXT and _JSON_CELL.match(value):
            value = parse_json(value, name)
        row[name] = _NORMALISERS[name](value) if name in _NORMALISERS else value
    if "query" not in row:
        raise InputError("the query is empty. Fill it in, or remove the row.")
    return row


def _wrong(name: str, value: Any, remedy: str) -> InputError:
    return InputError(f"`{name}` is {reprlib.repr(value)}. Write it as {remedy}.")


def _query(value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong("query", value, "text")
    return value.strip()


def _id(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        raise _wrong("id", value, "text or a number")
    return str(value).strip()


def _time(value: Any) -> str:
    """Only a date that puts the year first has one reading."""
    with contextlib.suppress(ValueError):
        if date := _DATE.fullmatch(str(value).strip().upper()):
            year, month, day, hour, rest = date.groups("")
            iso = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest.replace(' UTC', 'Z').replace(' ', '')}"
            return datetime.datetime.fromisoformat(iso).isoformat()
        if re.match(r"\d{8}T", str(value)):
            return datetime.datetime.fromisoformat(value).isoformat()
    raise _wrong("time", value, "ISO 8601, such as 2026-06-01T09:30")


def _position(value: Any) -> str:
    match value:
        case [lat, lon] | {"lat": lat, "lon": lon} | {"lat": lat, "lng": lon}:
            written = f"{lat},{lon}"
        case {"latitude": lat, "longitude": lon}:
            written = f"{lat},{lon}"
        case _:
            written = str(value).strip()
    point = _POSITION.fullmatch(written)
    # With no decimal point at all, "60,17" is more likely one number with a decimal comma.
    if not point or (isinstance(value, str) and "." not in value):
        raise _wrong("position", value, '"lat,lon" in decimal degrees, such as "60.1690,24.9316"')
    if abs(float(point[1])) > 90 or abs(float(point[2])) > 180:
        raise _wrong("position", value, '"lat,lon" with the latitude first, within ±90 and ±180')
    return f"{point[1]},{point[2]}" if "." in written else f"{point[1]}.0,{point[2]}.0"


def _tools(value: Any) -> list[str]:
    names = re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value
    if not isinstance(names, list) or not all(
        isinstance(n, str) and re.fullmatch(r"[\w./:-]+", n) for n in names
    ):
        raise _wrong("tools", value, 'a list of names, such as ["web_search"]')
    return names


def _context(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _difficulty(value: Any) -> int:
    with contextlib.suppress(ValueError):
        if (number := float(str(value))).is_integer() and number >= -1:
            return int(number)
    raise _wrong("difficulty", value, "a whole number from -1 up, or give the field another name")


def _followups(value: Any) -> list[dict[str, Any]]:
    with contextlib.suppress(pydantic.ValidationError):
        if isinstance(value, list):
            turns = [{"text": turn} if isinstance(turn, str) else turn for turn in value]
            return Script.model_validate({"followups": turns}).model_dump()["followups"]
    raise _wrong("followups", value, 'a list of the user\'s turns: [{"cues": ["when"], "text": "At noon."}]')


_NORMALISERS: dict[str, Callable[[Any], Any]] = {
    "query": _query,
    "id": _id,
    "time": _time,
    "position": _position,
    "tools": _tools,
    "context": _context,
    "difficulty": _difficulty,
    "followups": _followups,
}
_KNOWN_FIELDS = {*_NORMALISERS, "text", "intent", "scenario", "check"}
