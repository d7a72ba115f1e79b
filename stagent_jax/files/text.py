"""Streams a file's text, whatever its compression, encoding and line ends, and reports damaged lines."""

import collections
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Callable, Generator
from pathlib import Path

import chardet

from stagent_jax.errors import InputError

MAX_RECORD = 2**24
"""The most characters in one line, table row or JSON record."""

PARQUET = b"PAR1"
TABLE_SUFFIXES = (".csv", ".tsv")

_SAMPLE = 2**16
_SAMPLED_LINES = 32
_NON_ASCII_LINE = re.compile(rb'([\x80-\xfd][^\r\n"]{0,255})[^\r\n]*')
_NUL_RUN = re.compile(rb"(?<=[^\0]{4})\0\0+")  # As a crash leaves in a log. It would pass for UTF-16.
_GB18030_BOM = "\ufeff".encode("gb18030")  # The one byte order mark that chardet does not know.
_BINARY_FORMATS = {
    PARQUET: "a Parquet file with no rows, or a damaged one",
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = "the text is not UTF-8, UTF-16 or GB18030. Save the file as UTF-8."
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
            encoding = _detect_encoding(path, stream)
            stream.seek(0)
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


def _detect_encoding(path: Path, stream: io.BufferedIOBase) -> str:
    """chardet's verdict on the first text that is not ASCII.

    One bad byte rules an encoding out for chardet, so it is also shown single lines, which together count as
    much as the whole sample. Otherwise one damaged line would turn a UTF-8 log into Windows-1252.
    """
    sample = stream.read(_SAMPLE)
    for magic, name in _BINARY_FORMATS.items():
        if sample.startswith(magic):
            raise InputError(f"{path} is {name}. Export it as JSONL or CSV.")
    if sample.startswith(_GB18030_BOM):
        return "gb18030"
    blocks = itertools.chain([sample], iter(lambda: stream.read(_SAMPLE), b""))
    sample = next((block for block in blocks if not block.isascii()), sample) + next(blocks, b"")
    lines = [line[1] for line in _NON_ASCII_LINE.finditer(sample) if b"\0" not in line[0]][:_SAMPLED_LINES]
    sample = _NUL_RUN.sub(lambda run: b" " * len(run[0]), sample)

    scores = collections.defaultdict[str, float](float)
    for piece, weight in [(sample, len(lines) or 1), *((line, 1) for line in lines)]:
        for guess in chardet.detect_all(
            piece, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False
        ):
            scores[guess["encoding"] or "ascii"] += weight * guess["confidence"]
    scores["gb18030"] *= 3  # A few Chinese characters are as likely in Korean or Japanese encodings.
    scores["ascii"] = 0
    encoding = max(scores, key=scores.__getitem__)
    if not scores[encoding]:
        return "utf-8"
    if encoding.startswith(("utf", "gb18030")):
        return encoding
    if not path.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES):
        return "utf-8"  # Only spreadsheets save in a code page. Elsewhere such bytes are damage.
    logging.getLogger(__name__).warning(
        "%s is read as %s. If that is wrong, save it as UTF-8.", path, encoding
    )
    return encoding
