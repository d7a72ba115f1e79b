"""The one streaming reader: JSONL, JSON, CSV, TSV, Excel, Parquet or plain lines become numbered records."""

import contextlib
import dataclasses
import itertools
import os
import re
import reprlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError
from stagent_jax.files.json_values import stream_json
from stagent_jax.files.tables import (
    FENCE,
    HEADER_SEARCH,
    SEPARATORS,
    find_header,
    infer_header,
    is_parquet,
    stream_parquet,
    stream_table,
)
from stagent_jax.files.text import MAX_RECORD, OnFault, damage, read_lines, stop
from stagent_jax.files.workbooks import is_workbook, read_sheet

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"\]])')
_BARE_NAMES = re.compile(r'"?\w+"?((?P<separator>[,;|])"?\w+"?)+', re.ASCII)


class NoRecordsError(InputError):
    """The file is well formed, but has no records."""


class NoHeaderError(InputError):
    """The file is a table, and none of its first lines names a column that is needed."""


@dataclasses.dataclass(frozen=True)
class Record:
    """One object, row or line of a file."""

    path: Path
    line: int
    """In a workbook or a Parquet file, the row's number."""
    value: Any
    """As parsed: any JSON value, a row's cells by column, or a plain line."""
    in_table: bool = False
    """Whether it is a table's row, where every cell is text and JSON is still to be parsed."""

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}"

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """Puts the file and line before the message of an `InputError` raised inside."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None

    def fields(self, known: Collection[str]) -> dict[str, Any]:
        """The record's fields, with the `known` names in lower case however they were written."""
        if not isinstance(self.value, dict):
            raise InputError(f"{reprlib.repr(self.value)} is not a record. Write one JSON object a line.")
        fields = {}
        for written, value in self.value.items():
            name = folded if (folded := written.strip().lower()) in known else written
            if name in fields:
                raise InputError(f"two fields are named `{name}`. Rename one.")
            fields[name] = value
        return fields


def read_records(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    on_fault: OnFault = stop,
    *,
    nulls: bool = False,
) -> Iterator[Record]:
    """Streams the records of a file, which must have at least one.

    Args:
        path: A file, gzipped or not. Its first lines decide the format where its name does not.
        columns: A table's header is the first line with one of these names. With none, it is the first
            full row, and is refused where that is ambiguous.
        on_fault: Is told of each record that cannot be parsed. A fault of the whole file is always raised.
        nulls: Whether an object in a Parquet file keeps its null fields.
    """
    wanted = f"`{columns[0]}` in each record" if columns else "one or more records"
    if not os.fspath(path):
        raise InputError(f"No file is named. Give the path of a file with {wanted}.")
    file = Path(path).expanduser()
    is_sheet = is_workbook(file)
    lines = read_sheet(file, columns) if is_sheet else read_lines(file, checked=on_fault is stop)
    with contextlib.closing(lines):
        if is_parquet(file):
            records: Iterator[Record] = (Record(file, *row) for row in stream_parquet(file, nulls=nulls))
        else:
            records = _records(file, lines, columns, on_fault, is_sheet=is_sheet)
        if not (first := next(records, None)):
            raise NoRecordsError(f"{file} has no records. Give a file with {wanted}.")
        yield first
        yield from records


def _records(
    path: Path, lines: Iterator[str], columns: Sequence[str], on_fault: OnFault, *, is_sheet: bool
) -> Iterator[Record]:
    name = path.name.lower().removesuffix(".gz")
    head = _read_head(lines)
    lines = itertools.chain(head, lines)
    if not is_sheet and (name.endswith(_JSON_SUFFIXES) or _looks_like_json(name, head)):
        return (Record(path, line, value) for line, value in stream_json(path, lines, on_fault))

    lines = _whole_lines(path, lines, on_fault)
    named_as_table, separators = is_sheet or name.endswith(_TABLE_SUFFIXES), "," if is_sheet else SEPARATORS
    if columns:
        header = find_header(head if named_as_table else _possible_headers(head), columns, separators)
    else:
        header = infer_header(path, head, separators) if named_as_table or _looks_like_table(head) else None
    if header and (named_as_table or len(header.names) > 1):
        rows = stream_table(path, lines, header, on_fault)
        return (Record(path, line, row, in_table=True) for line, row in rows)
    first = next((line.strip() for line in head if line.strip()), "")
    if columns and first and not header and (named_as_table or any("\t" in line.strip() for line in head)):
        raise NoHeaderError(
            f"{path}:1: no header names a column {' or '.join(f'`{column}`' for column in columns)}; "
            f"the file begins {first[:80]!r}. Add a header, or rename the column."
        )
    body = itertools.islice(enumerate(lines, 1), header.line if header else 0, None)
    return _plain_lines(path, body, on_fault)


def _looks_like_json(name: str, head: Sequence[str]) -> bool:
    """Whether most lines are JSON. A log may open with a banner, or with half a record."""
    lines = [line for line in head if line.strip()]
    objects = 0 if name.endswith(_TABLE_SUFFIXES) else sum(bool(_JSON_START.match(line)) for line in lines)
    return bool(_JSON_START.match("".join(head))) or 0 < len(lines) <= 2 * objects


def _looks_like_table(head: Sequence[str]) -> bool:
    """Whether a line near the top has tabs, or is bare names over a row of cells."""
    return any(_possible_headers(["", *[line for line in head if line.strip()][:5]]))


def _possible_headers(head: Sequence[str]) -> list[str]:
    """`head` with the lines that cannot be a header blanked, for a file that may be plain lines.

    Below the first line, a header must have tabs, or be bare names such as `id,query` over a row of cells.
    """
    possible = list(head[:1])
    for line, below in itertools.pairwise([*head[1:], ""]):
        names = _BARE_NAMES.fullmatch(line.strip())
        possible.append(line if "\t" in line or (names and names["separator"] in below) else "")
    return possible


def _plain_lines(path: Path, lines: Iterator[tuple[int, str]], on_fault: OnFault) -> Iterator[Record]:
    for number, line in lines:
        if cause := damage(line):
            on_fault(path, number, cause)
        elif (text := line.strip()) and not FENCE.fullmatch(text):
            yield Record(path, number, text)


def _read_head(lines: Iterator[str]) -> list[str]:
    head = []
    for line in itertools.islice(lines, HEADER_SEARCH):
        head.append(line)
        if len(line) > MAX_RECORD:
            break
    return head


def _whole_lines(path: Path, lines: Iterator[str], on_fault: OnFault) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_RECORD:
            on_fault(path, number, f"the line is over {MAX_RECORD:,} characters. Split it.")
            while not line.endswith("\n"):
                line = next(lines, "\n")
            line = "\n"
        yield line
