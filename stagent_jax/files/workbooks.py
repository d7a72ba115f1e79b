"""Reads a sheet of an Excel workbook as the lines of the CSV file that it stands for."""

import contextlib
import csv
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Generator
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError, describe
from stagent_jax.files.tables import HEADER_SEARCH, find_header
from stagent_jax.files.text import open_bytes

_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f])_")
"""How a control character, such as a carriage return, is stored."""


def is_workbook(path: Path) -> bool:
    """Whether the file is `.xlsx`. One that cannot be opened is left to the text reader, which says why."""
    try:
        with open_bytes(path) as stream:
            return stream.read(2) == b"PK" and "xl/workbook.xml" in zipfile.ZipFile(stream).namelist()
    except Exception:
        return False


def read_sheet(path: Path, columns: Collection[str]) -> Generator[str]:
    """A CSV line for each row of the one visible sheet that has cells, or a header with one of `columns`."""
    try:
        with contextlib.ExitStack() as stack:
            values, formulas = (_open(stack, path, data_only=flag) for flag in (True, False))
            sheets = {}
            for sheet in (sheet for sheet in values.worksheets if sheet.sheet_state == "visible"):
                rows = _rows(path, sheet, formulas[sheet.title])
                head = list(itertools.islice(rows, HEADER_SEARCH))
                width = max(map(len, head), default=0)
                if width:
                    sheets[sheet.title] = [_line(row + [""] * (width - len(row))) for row in head], rows
            names = [name for name, (head, _) in sheets.items() if find_header(head, columns, ",")]
            if len(names or sheets) > 1 and (names or not columns):
                raise InputError(
                    f"{path}: each of the sheets {names or list(sheets)} could be the table. "
                    "Hide all but one, or save each as a file."
                )
            for name in (names or list(sheets))[:1]:
                lines, rows = sheets[name]
                yield from itertools.chain(lines, map(_line, rows))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"{path}: the workbook cannot be read ({describe(error)}). Save it again.") from None


def _open(stack: contextlib.ExitStack, path: Path, *, data_only: bool) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
        return openpyxl.load_workbook(
            stack.enter_context(open_bytes(path)), read_only=True, data_only=data_only
        )


def _rows(path: Path, values: Any, formulas: Any) -> Generator[list[str]]:
    """Each row's cells, up to the last that is filled."""
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Some writers state a size that is too small.
    for cells, written in zip(values.rows, formulas.rows, strict=True):
        for cell, source in zip(cells, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise InputError(
                    f"{path}:{source.row}: the formula in {source.coordinate} has never been computed. "
                    "Open the file in a spreadsheet and save it, or store the cell as text."
                )
        texts = list(map(_text, cells))
        while texts and not texts[-1]:
            texts.pop()
        yield texts


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float() if float(value).is_integer():  # A postcode's zeros may be in its format alone.
            zeros = cell.number_format if re.fullmatch("0+", cell.number_format) else ""
            return str(int(value)).zfill(len(zeros))
        case float():
            return f"{value:.15g}"  # As many digits as Excel shows.
        case datetime.datetime() if value.time() == datetime.time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), str(value)).replace("\r\n", "\n")


def _line(cells: list[str]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue()
