"""Reads tables: CSV and TSV as spreadsheets save them, with titles and empty rows, and Parquet."""

import collections
import contextlib
import csv
import datetime
import decimal
import itertools
import math
import re
import reprlib
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stagent_jax.errors import InputError, describe
from stagent_jax.files.text import MAX_RECORD, PARQUET, OnFault, damage, open_bytes

HEADER_SEARCH = 50
"""The header is looked for in this many lines."""

SEPARATORS = ",\t;|"
FENCE = re.compile(r"```\w*\s*")
"""The lines around text that was copied from Markdown."""
_NUMBER = re.compile(r"\d[\d.:/T -]*")
_NAME = re.compile(r"[^\W\d][\w./()%#-]*( [\w./()%#-]+){0,2}(?<!\.)")
_SEPARATOR_HINT = re.compile(r'"?sep=.?"?\s*')  # Excel's.
_BATCH = 4096
_MOST_PADDED = 1000
"""A short row gets empty cells up to this column. With no limit, time would grow as rows × columns."""


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(
    lines: Sequence[str], columns: Collection[str], separators: str = SEPARATORS
) -> Header | None:
    """The first line that has one of `columns` as a cell, in any case, and is not a row of another table."""
    _allow_long_cells()
    for number, line in enumerate(lines, 1):
        headers = [Header(number, separator, _names(line, separator)) for separator in separators]
        if found := [header for header in headers if any(name.lower() in columns for name in header.names)]:
            header = max(found, key=lambda header: len(header.names))
            if not _is_data(header, lines, columns):
                return header
    return None


def infer_header(path: Path, lines: Sequence[str], separators: str = SEPARATORS) -> Header | None:
    """The first full row of a table whose column names are not known, or None if `lines` have no row.

    The separator is the one that gives the most rows of the header's width. With none, there is one column.

    Raises:
        InputError: Another row or separator would do as well, or the row looks like data.
    """
    _allow_long_cells()
    lines = ["" if _SEPARATOR_HINT.fullmatch(line) or FENCE.fullmatch(line) else line for line in lines]
    usual = "\t" if ".tsv" in path.name.lower() and "\t" in separators else ","
    tables = {separator: _split(lines, separator) for separator in sorted(separators)}
    scores: dict[str, tuple[int, Header]] = {}
    for separator, rows in tables.items():
        if full := _first_full_row(rows):
            alike = [row for row in rows if row.line >= full.line and len(row.names) == len(full.names)]
            scores[separator] = len(alike), full
    top = max((score for score, _ in scores.values()), default=0)
    best = [full for score, full in scores.values() if score == top] or tables[usual][:1]
    if not best:
        return None
    header = best[0]
    if len(best) > 1 and header.separator != "\t":  # Text seldom contains a tab.
        raise InputError(
            f"{path}:{best[0].line}: the separator could be {best[0].separator!r} or {best[1].separator!r}. "
            "Put double quotes around the cells that contain the other one."
        )
    if numbers := [name for name in header.names if _NUMBER.fullmatch(name)]:
        raise InputError(
            f"{path}:{header.line}: the first full row has the number {numbers[0]!r}, so it may not be a "
            "header. Begin the file with a row of column names that are not numbers."
        )
    if rival := _rival_header(header, tables[header.separator], lines):
        first, second = sorted([header.line, rival.line])
        raise InputError(
            f"{path}:{first}: the header could be this line or line {second}. Begin the file with the "
            f"header, name every column, leave no empty row below it, and put double quotes around text that "
            f"contains {header.separator!r}."
        )
    return header


def stream_table(
    path: Path, lines: Iterator[str], header: Header, on_fault: OnFault
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below `header`, with the line it starts on."""
    _check_distinct(f"{path}:{header.line}", (name.lower() for name in header.names if name))
    empty = dict.fromkeys(filter(None, header.names[:_MOST_PADDED]), "")
    # A data frame's index is a first column without a name.
    index_columns = 0 if header.names[0] else 1

    for line, cells in _rows(path, lines, header, on_fault):
        if not any(cells) or cells in (header.names, ["```"]):  # Joining files repeats the header.
            continue
        pairs = list(itertools.zip_longest(header.names[: len(cells)], cells, fillvalue=""))
        if stray := [cell for name, cell in pairs[index_columns:] if cell and not name]:
            on_fault(
                path,
                line,
                f"the cell {reprlib.repr(stray[0])} has no column name above it. Name its column, or put "
                f"double quotes around text that contains {header.separator!r}.",
            )
        else:
            yield line, empty | {name: cell for name, cell in pairs if name}


def _check_distinct(where: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise InputError(f"{where}: two columns are named `{repeated[0]}`. Rename one.")


def _allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD + 1))


def _split(lines: Sequence[str], separator: str) -> list[Header]:
    """Each row that is not empty, as the header that it would be."""
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 1
    with contextlib.suppress(csv.Error):  # A cell that is too long. `stream_table` reports it.
        for cells in reader:
            if any(names := [cell.strip() for cell in cells]):
                rows.append(Header(line, separator, names))
            line = reader.line_num + 1
    return rows


def _first_full_row(rows: Sequence[Header]) -> Header | None:
    """The first row with a cell in every column in use, if this separator splits most rows below it too."""
    if not (widths := [len(row.names) for row in rows if len(row.names) > 1]):
        return None
    width = statistics.mode(widths)
    usual = [row.names for row in rows if len(row.names) == width]
    used = {index for names in usual for index, name in enumerate(names) if name}
    needed = used - {0} or used  # A data frame's index has no name.
    for row in rows:
        if len(row.names) > max(needed) and all(row.names[index] for index in needed):
            below = [len(other.names) > 1 for other in rows if other.line > row.line]
            is_table = 2 * sum(below) > len(below) if below else row is rows[0]
            return row if is_table and len(row.names) > 1 else None
    return None


def _rival_header(header: Header, rows: Sequence[Header], lines: Sequence[str]) -> Header | None:
    """Another row that could be the header: one that was skipped as a title, or the one below a title."""

    def has_names(row: Header) -> bool:
        return all(_NAME.fullmatch(name) for name in row.names if name)

    def is_prose(row: Header) -> bool:
        return f"{row.separator} " in lines[row.line - 1]

    at = rows.index(header)
    above, below = rows[:at], rows[at + 1 : at + 3]
    for row in above:
        if len(row.names) == 1:  # It may head a single column, of text that contains the separator.
            if is_prose(header) or not has_names(header):
                return row
        elif sum(map(bool, row.names)) > 1 and has_names(row) and not is_prose(row):
            return row
    if len(below) == 2 and has_names(below[0]):
        stands_apart = below[0].line > header.line + 1 and below[1].line == below[0].line + 1
        if stands_apart or (is_prose(header) and not is_prose(below[0])):
            return below[0]
    return None


def _is_data(header: Header, lines: Sequence[str], columns: Collection[str]) -> bool:
    """Whether a supposed header is a data row, as `1,text,Hello` is under `id,type,question`."""
    rows = [_names(line, header.separator) for line in lines]
    alike = [row for row in rows if len(row) == len(header.names) and row != header.names]
    if len(header.names) < 2 or not any(row in alike and all(row[1:]) for row in rows[: header.line]):
        return False
    index = next(index for index, name in enumerate(header.names) if name.lower() in columns)
    recurs = any(row[index] == header.names[index] for row in alike)
    return recurs or any(map(_NUMBER.fullmatch, header.names))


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
        # A line that is read again may not swallow the others again: that would take quadratic time.
        while not (taken and again) and (text := again.popleft() if again else next(body, None)) is not None:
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
    """Whether a quoted cell spans whole TSV rows. Logs quote nothing, so two users' quotes can pair up."""
    tabs = [line.count("\t") for line in lines if line.strip()]
    return header.separator == "\t" and len(tabs) > 2 and set(tabs) == {len(header.names) - 1}


def is_parquet(path: Path) -> bool:
    """Whether the file is Parquet. One that cannot be opened is left to the text reader, which says why."""
    try:
        with open_bytes(path) as stream:
            return stream.read(len(PARQUET) + 1) == PARQUET + b"\x15"  # Every page header begins so.
    except Exception:
        return False


def stream_parquet(path: Path, *, nulls: bool = False) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row, with its number from 1. An object's null fields are left out, unless `nulls`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open_bytes(path) as stream, pq.ParquetFile(stream) as file:
            names = file.schema_arrow.names
            _check_distinct(str(path), names)
            kept = [name for name in names if not name.startswith("__index_level_")]  # A data frame's index.
            batches = file.iter_batches(_BATCH, columns=kept)
            rows = (
                row for batch in batches for row in _in_microseconds(batch).to_pylist(maps_as_pydicts="lossy")
            )
            for number, row in enumerate(rows, 1):
                yield number, {name: _plain(value, nulls) for name, value in row.items()}
    except InputError:
        raise
    except (pa.ArrowException, OSError, EOFError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: the Parquet data cannot be read ({describe(error)}). Copy or export it again."
        ) from None


def _in_microseconds(batch: Any) -> Any:
    """Casts timestamps to microseconds, since Python's have no nanoseconds."""
    import pyarrow as pa

    fields = [
        field.with_type(pa.timestamp("us", field.type.tz)) if pa.types.is_timestamp(field.type) else field
        for field in batch.schema
    ]
    return batch.cast(pa.schema(fields), safe=False)


def _plain(value: Any, nulls: bool) -> Any:
    match value:
        case None | str() | int():
            return value
        case float() | decimal.Decimal():
            return float(value) if math.isfinite(value) else None
        case dict():  # A column of objects gives each of them every other's keys, as nulls.
            return {
                str(name): _plain(item, nulls) for name, item in value.items() if nulls or item is not None
            }
        case list() | tuple():
            return [_plain(item, nulls) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():  # Some writers store text without saying that it is.
            return value.decode(errors="backslashreplace")
    return str(value)
