"""Reads the tables of a GTFS feed, which is a zip archive or a folder."""

import contextlib
import csv
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stagent_jax.files.charsets import detect_encoding
from tools_env.errors import DataError

type Row = dict[str, str]

_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class Feed:
    def __init__(self, path: Path, members: dict[str, Path] | dict[str, zipfile.Path]) -> None:
        self._path, self._members = path, members

    def __contains__(self, member: str) -> bool:
        return member in self._members

    def error(self, member: str, cause: str) -> DataError:
        return DataError(f"{self._path}: {member}: {cause}")

    def visit(self, member: str, columns: Sequence[str], take: Callable[[Row], None]) -> None:
        """Gives `take` each row, which must have `columns`. It raises `ValueError` with the remedy."""
        if member not in self:
            raise self.error(member, "the feed has no such file. Give a whole GTFS feed.")
        line = 1
        try:
            with self._members[member].open("rb") as stream:
                rows = _rows(stream)
                header = [name.strip().lower() for name in next(filter(any, rows), [])]
                if not header:
                    return
                if missing := [column for column in columns if column not in header]:
                    raise ValueError(f"no column is named `{missing[0]}`. Name it in the first line.")
                needed = max(map(header.index, columns)) + 1
                line = rows.line_num + 1
                for cells in rows:
                    if any(cells := [cell.strip() for cell in cells]):
                        if len(cells) < needed or any(cells[len(header) :]):
                            raise ValueError(
                                f"the row has {len(cells)} cells and the header {len(header)}. If the file "
                                "is cut short, copy it again. Put double quotes around a cell with a comma."
                            )
                        take(dict(zip(header, cells, strict=False)))
                    line = rows.line_num + 1
        except UnicodeError:
            raise self.error(member, "the text is damaged, or in two encodings. Save it as UTF-8.") from None
        except csv.Error as error:
            raise self.error(f"{member}:{line}", f"the row is not CSV ({error}). Check its quotes.") from None
        except ValueError as error:
            raise self.error(f"{member}:{line}", str(error)) from None
        except _DAMAGE as error:
            raise self.error(member, f"it cannot be read ({error}). Copy the feed again.") from None


@contextlib.contextmanager
def open_feed(path: Path) -> Iterator[Feed]:
    if path.is_dir():
        yield Feed(path, _members(path, files_of(path)))
        return
    try:
        archive = zipfile.ZipFile(path)
    except (*_DAMAGE, ValueError) as error:
        raise DataError(
            f"{path}: it is not a zip archive, or is cut short ({error}). Copy the GTFS feed again."
        ) from None
    with archive:
        yield Feed(path, _members(path, [zipfile.Path(archive, name) for name in archive.namelist()]))


def whole_number(row: Row, column: str, blank: int | None = None) -> int:
    """`blank` is the value of an optional column's empty cell. A data frame writes 1 as "1.0"."""
    cell = row.get(column, "").removesuffix(".0")
    if cell.isdecimal() and len(cell) < 10:
        return int(cell)
    if cell or blank is None:
        raise ValueError(f"`{column}` is {cell[:40]!r}. Make it a whole number.")
    return blank


def files_of(path: Path) -> list[Path]:
    """Those whose change is a change of the feed."""
    if not path.is_dir():
        return [path]
    files = [*path.glob("*"), *path.glob("*/*")]
    return sorted(file for file in files if file.suffix.lower() == ".txt" and file.is_file())


def _members[P: (Path, zipfile.Path)](path: Path, files: list[P]) -> dict[str, P]:
    """The files beside stops.txt, which is often one folder down."""
    folders = {str(file.parent) for file in files if file.name.lower() == "stops.txt"}
    if len(folders) > 1:
        raise DataError(f"{path}: {len(folders)} folders have a stops.txt. Give one feed.")
    return {file.name.lower(): file for file in files if not folders or str(file.parent) in folders}


def _rows(stream: Any) -> Any:
    """A CSV reader. GTFS has commas and UTF-8, but a spreadsheet may have saved the file otherwise."""
    lines = io.TextIOWrapper(stream, detect_encoding(stream), newline="")
    first = lines.readline().removeprefix("\ufeff")
    mark = max(",;\t", key=first.count)
    return csv.reader(itertools.chain([first], lines), delimiter=mark, skipinitialspace=True, strict=True)
