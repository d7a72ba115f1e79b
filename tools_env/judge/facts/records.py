"""Splits a tool's result into records, and notes what each of their figures is said of."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from stagent_jax.trajectory import ToolUse
from tools_env.judge.facts import cues
from tools_env.judge.facts.figures import Figure, Span, find_figures, with_unit
from tools_env.judge.facts.lexicon import UNITS
from tools_env.judge.facts.names import capitalised_runs, is_name, is_ordinary, normalise, words

type Field = tuple[str, str]
"""A key, which may be empty, and its value."""

_BULLET = re.compile(r"^\s*(?:\d+[.)]|[-*•]) ")
_KEY_AND_VALUE = re.compile(r"([^\W\d][^:|\t]{0,30}):(?: |(?<!\d:))([^|\t]+)")
_COLUMN = re.compile(r"[|\t]")
_PAUSE = re.compile(r", | [-–—] |: | \(")
_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_a-zA-Z]+")
_RIDE = re.compile(r"\bfrom ([^;|]{1,80}?) to ([^;|]{1,80})")
_POINT = re.compile(r"-?\d+\.\d{3,}, ?-?\d+\.\d{3,}")
_LONGEST_NAME = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """One figure of a record."""

    figure: Figure
    record: "Record"
    role: str = ""
    """One of `cues.ROLES`, such as `leaves` or `high`."""
    mode: str = ""
    """How one travels. It differs from the record's in one step of a trip."""
    name: str = ""
    """Whose it is, where the call listed several places and the record has a figure for each."""

    @property
    def is_step(self) -> bool:
        return bool(self.record.mode) and self.mode != self.record.mode


@dataclasses.dataclass(eq=False)
class Record:
    """A row of a table, a block of lines, or a JSON object."""

    table: tuple[str, int]
    """The tool and the number of fields, which records of one sort share."""
    title: str = ""
    names: list[str] = dataclasses.field(default_factory=list)
    """The other names and the coordinates in it, and those in the call's arguments."""
    point: str = ""
    mode: str = ""
    day: float | None = None
    rides: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """Each "from A to B" in it."""
    cells: list[Cell] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def modes(self) -> set[str]:
        return {cell.mode for cell in self.cells}


def read_records(use: ToolUse) -> list[Record]:
    named, lists = list[str](), list[tuple[str, ...]]()
    for value in use.arguments.values():
        items = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
        items = [
            _plain_point(item) or normalise(item) for item in items if is_name(item) or _plain_point(item)
        ]
        if len(items) > 1:
            lists.append(tuple(items))
        else:
            named += items
    return _read(use.name, use.result, tuple(named), tuple(lists))


@functools.lru_cache(maxsize=512)  # The episodes of a group share most of their results.
def _read(tool: str, result: str, named: tuple[str, ...], lists: tuple[tuple[str, ...], ...]) -> list[Record]:
    rows = None
    if result.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            rows = list(_objects(json.loads(result), ()))
    if rows is None:
        rows = [(fields, ()) for fields in _blocks(normalise(result))]
    return [_record(tool, fields, [*named, *above], lists) for fields, above in rows if fields]


def _objects(value: Any, above: tuple[str, ...]) -> Iterator[tuple[list[Field], tuple[str, ...]]]:
    """The fields of each object in a list, with the names in the objects around it."""
    fields, children = list[Field](), list[Any]()

    def flatten(key: str, item: Any) -> None:
        if isinstance(item, dict):
            for inner, each in item.items():
                flatten(f"{key} {inner}", each)
        elif not isinstance(item, list):
            fields.append((key, normalise(str(item))))
        else:
            for each in item:
                if isinstance(each, dict):
                    children.append(each)
                else:
                    flatten(key, each)

    flatten("", value)
    yield fields, above
    for child in children:
        yield from _objects(child, (*above, *(text for _, text in fields if is_name(text))))


def _blocks(text: str) -> Iterator[list[Field]]:
    """Splits text into records: a line each, with the indented or `key: value` lines that follow it."""
    fields: list[Field] = []
    for line in text.splitlines():
        bare = _BULLET.sub("", line).strip()
        if _COLUMN.search(bare):
            new, continues = [("", part.strip()) for part in _COLUMN.split(bare) if part.strip()], False
        elif (pair := _KEY_AND_VALUE.fullmatch(bare)) and not _PAUSE.search(pair[2]):
            new, continues = [(pair[1], pair[2])], all(key != pair[1] for key, _ in fields)
        else:
            new, continues = [("", part) for part in _PAUSE.split(bare) if part], line.startswith(" ")
        if not continues:
            yield fields
            fields = []
        fields += new
    yield fields


def _record(tool: str, fields: list[Field], names: list[str], lists: tuple[tuple[str, ...], ...]) -> Record:
    record = Record((tool, len(fields)), names=names)
    for position, (key, value) in enumerate(fields):
        key_words = " ".join(_KEY_WORD.findall(key)).lower()
        text, found = find_figures(value)
        modes = cues.MODES.meanings(value.lower())
        is_term = len(value.split()) <= 2 and value[1:] == value[1:].lower() and not found
        if modes and is_term and not (record.mode or record.title):
            record.mode = modes[0]
        elif point := _plain_point(value):
            record.point = point
            continue
        elif not record.title and len(fields) > 1 and _is_title(value, found, position):
            record.title = value
        else:
            record.names += capitalised_runs(value)
            record.rides += _RIDE.findall(value)
        record.day = record.day or next((each.value for *_, each in found if each.kind == "date"), None)
        record.cells += _cells(record, key_words, text, found)
    record.names += [stop for ride in record.rides for stop in ride]
    _infer_roles(record)
    for items in lists:
        _assign_distances(record, items)
    return record


def _is_title(value: str, found: Sequence[Span], position: int) -> bool:
    quantities = any(figure.kind != "number" or end - start == len(value) for start, end, figure in found)
    leads = position == 0 and not all(map(is_ordinary, words(value)))  # Some names have no capital.
    return (
        position < 3 and not quantities and (leads or is_name(value)) and len(words(value)) <= _LONGEST_NAME
    )


def _cells(record: Record, key: str, text: str, found: Sequence[Span]) -> Iterator[Cell]:
    unit = next((word for word in reversed(key.split()) if word in UNITS), None)
    for i, (start, end, figure) in enumerate(found):
        if figure.kind == "number" and key and end - start == len(text):
            if unit:
                yield Cell(with_unit(figure, unit), record, _role(UNITS[unit].kind, key))
            # The key's unit is a guess: "min" may be a minimum.
            yield Cell(
                figure._replace(kind="field"), record, _role("temperature", key) or _role("distance", key)
            )
            continue
        before = text[found[i - 1][1] if i else 0 : start].rpartition(";")[2].lower()
        after = text[end:].lower() if i == len(found) - 1 else ""
        role = _role(figure.kind, f"{key} {before}#{after}")
        if not role and figure.kind == "time" and len(found) > 1:  # Hours such as 08:00-14:30.
            if i + 1 < len(found) and cues.RANGE.fullmatch(text[end : found[i + 1][0]]):
                role = "opens"
            elif i and cues.RANGE.fullmatch(before):
                role = "closes"
        if not role and figure.kind == "time" and i and found[i - 1][2].kind in ("date", "year"):
            role = _role("time", text[: found[0][0]].lower())
        modes = cues.MODES.meanings(f"{key} {before}") if figure.kind in ("distance", "duration") else []
        yield Cell(figure, record, role, modes[-1] if modes else "")


def _role(kind: str, text: str) -> str:
    roles = cues.ROLES[kind].meanings(text) if kind in cues.ROLES else []
    return roles[0] if len(roles) == 1 and roles[0] in cues.OPPOSITES else ""


def _infer_roles(record: Record) -> None:
    """Labels two bare times as departure and arrival, and a range of temperatures as low and high."""
    roles: dict[Cell, str] = {}
    for kind, pair in [("time", ("leaves", "arrives")), ("temperature", ("low", "high"))]:
        cells = [cell for cell in record.cells if cell.figure.kind == kind]
        is_pair = len(cells) == 2 and not any(cell.role for cell in cells)
        if is_pair and (kind == "time" or cells[0].figure.value <= cells[1].figure.value):
            roles |= dict(zip(cells, pair, strict=True))
    record.cells = [
        dataclasses.replace(cell, role=roles.get(cell, cell.role), mode=cell.mode or record.mode)
        for cell in record.cells
    ]


def _assign_distances(record: Record, items: tuple[str, ...]) -> None:
    """Assigns a record's distances to the places that the call listed, one to each, if they are as many."""
    cells = [cell for cell in record.cells if cell.figure.kind == "distance"]
    if len(cells) != len(items):
        record.names += items
        return
    owners = dict(zip(cells, items, strict=True))
    record.cells = [dataclasses.replace(cell, name=owners.get(cell, cell.name)) for cell in record.cells]


def _plain_point(text: str) -> str:
    return text.replace(" ", "") if _POINT.fullmatch(text) else ""
