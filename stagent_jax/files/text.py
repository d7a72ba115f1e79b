"""Streams a file's text, whatever its compression, encoding and line ends, and reports damaged lines."""

import gzip
import io
import logging
import re
import zlib
from collections.abc import Callable, Generator
from pathlib import Path

from stagent_jax.errors import InputError
from stagent_jax.files.charsets import detect_encoding

MAX_RECORD = 2**24
"""The most characters in one line, table row or JSON record."""

PARQUET = b"PAR1"

_BINARY_FORMATS = {
    PARQUET: "a Parquet file with no rows, or a damaged one",
    b"PK\x03\x04": "a zip archive, a damaged workbook, or a spreadsheet other than .xlsx",
    b"\xd0\xcf\x11\xe0": "an .xls spreadsheet, or one with a password",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = "the line is damaged, or in another encoding than the rest. Mend it. Save the file as UTF-8."
type OnFault = Callable[[Path, int, str], None]
"""Takes the file, the line, and the cause with its remedy. If it returns, reading goes on."""


def stop(path: Path, line: int, cause: str) -> None:
    """The `OnFault` that raises an `InputError`."""
    raise InputError(f"{path}:{line}: {cause}") from None


def read_lines(path: Path, *, checked: bool = True) -> Generator[str]:
    """Each line with its `\\n`. A line over `MAX_RECORD` comes in pieces, each one over it but the last.

    If they are not `checked`, the caller must ask `damage` about each before using it.
    """
    number = 1
    try:
        with open_bytes(path) as stream:
            start = stream.read(len(PARQUET))
            if start in _BINARY_FORMATS:
                raise InputError(f"{path} is {_BINARY_FORMATS[start]}. Export it as JSONL or CSV.")
            if not (encoding := detect_encoding(stream)).startswith("utf"):
                logging.getLogger(__name__).warning(
                    "%s is read as %s. If it is not, save it as UTF-8.", path, encoding
                )
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
            while line := text.readline(MAX_RECORD + 1):
                if checked and (cause := damage(line)):
                    raise InputError(f"{path}:{number}: {cause}")
                yield line.removeprefix("\ufeff")  # Joining files leaves these marks on later lines too.
                number += line.endswith("\n")
    except UnicodeError:
        raise InputError(f"{path}:{number}: {_NOT_TEXT}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}:{number}: the gzip data is damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Give the path of a readable file.") from None


def damage(text: str) -> str:
    """What is wrong with the bytes that this text was read from, with the remedy; empty if nothing is."""
    if not text.isascii() and _UNDECODED.search(text):
        return _NOT_TEXT
    return "the line has a NUL byte. Remove it, or save as UTF-8." if "\0" in text else ""


def open_bytes(path: Path) -> gzip.GzipFile | io.BufferedReader:
    with path.open("rb") as stream:
        compressed = stream.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if compressed else path.open("rb")
