"""CSV and TSV as spreadsheets save them: any usual separator, a title above the header, empty rows."""

import collections
import csv
import itertools
import re
import reprlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stagent_jax.errors import InputError
from stagent_jax.files.faults import OnFault
from stagent_jax.files.text import MAX_RECORD, damage

HEADER_SEARCH = 50
"""The header is looked for in this many lines."""

_SEPARATORS = ",\t;|"
_FIGURE = re.compile(r"\d[\d.:/T -]*")


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(lines: Sequence[str], columns: Collection[str]) -> Header | None:
    """The first line that has one of `columns` as a cell, in any case, and is not a row of another table."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD + 1))
    for number, line in enumerate(lines, 1):
        headers = [Header(number, separator, _names(line, separator)) for separator in _SEPARATORS]
        if found := [header for header in headers if any(name.lower() in columns for name in header.names)]:
            header = max(found, key=lambda header: len(header.names))
            if not _is_data(header, lines, columns):
                return header
    return None


def stream_table(
    path: Path, lines: Iterator[str], header: Header, on_fault: OnFault
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below `header`, with the line it starts on."""
    named = [name.lower() for name in header.names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}:{header.line}: two columns are named `{repeated[0]}`. Rename one.")
    # A data frame's index is a first column without a name.
    index_columns = 0 if header.names[0] else 1

    for line, cells in _rows(path, lines, header, on_fault):
        if not any(cells) or cells == header.names:  # Joining files repeats the header.
            continue
        pairs = list(itertools.zip_longest(header.names, cells, fillvalue=""))
        if stray := [cell for name, cell in pairs[index_columns:] if cell and not name]:
            on_fault(
                path,
                line,
                f"the cell {reprlib.repr(stray[0])} has no column name above it. Name its column, or put "
                f"double quotes around text that contains {header.separator!r}.",
            )
        else:
            yield line, {name: cell for name, cell in pairs if name}


def _is_data(header: Header, lines: Sequence[str], columns: Collection[str]) -> bool:
    """As `1,text,Hello` is under `id,type,question`: it has a figure, or other rows have its word."""
    rows = [_names(line, header.separator) for line in lines]
    alike = [row for row in rows if len(row) == len(header.names) and row != header.names]
    if len(header.names) < 2 or not any(row in alike and all(row[1:]) for row in rows[: header.line]):
        return False
    place = next(place for place, name in enumerate(header.names) if name.lower() in columns)
    recurs = any(row[place] == header.names[place] for row in alike)
    return recurs or any(map(_FIGURE.fullmatch, header.names))


def _names(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _rows(
    path: Path, lines: Iterator[str], header: Header, on_fault: OnFault
) -> Iterator[tuple[int, list[str]]]:
    body = itertools.islice(lines, header.line, None)
    taken: list[str] = []
    again = collections.deque[str]()

    def feed() -> Iterator[str]:
        while (text := again.popleft() if again else next(body, None)) is not None:
            taken.append(text)
            yield text

    line = header.line + 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=header.separator, skipinitialspace=True, strict=True):
                if len(taken) > 1 and _are_whole_rows(taken, header):
                    raise csv.Error("one is closed in a later row")
                if cause := damage("".join(taken)):
                    on_fault(path, line, cause)
                else:
                    yield line, [cell.strip() for cell in cells]
                line += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            on_fault(
                path,
                line,
                f"the row's quotes do not pair up ({error}). Put double quotes around the whole cell, and "
                'write a quote inside it as "".',
            )
            again.extendleft(reversed(taken[1:]))  # An open quote has swallowed the rows below it.
            line += 1
            taken.clear()


def _are_whole_rows(lines: Sequence[str], header: Header) -> bool:
    """Logs in TSV quote nothing, so one user's opening quote can meet a later one's closing quote."""
    tabs = [line.count("\t") for line in lines if line.strip()]
    return header.separator == "\t" and len(tabs) > 2 and set(tabs) == {len(header.names) - 1}
