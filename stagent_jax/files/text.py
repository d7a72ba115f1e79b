"""Streams a file's text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Generator
from pathlib import Path

from stagent_jax.errors import InputError

MAX_RECORD = 2**24
"""The most characters in one line, table row or JSON record."""

PARQUET = b"PAR1"

_SAMPLE = 2**16
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, which it begins with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    "\ufeff".encode("gb18030"): "gb18030",
}
_BINARY_FORMATS = {
    PARQUET: "a Parquet file with no rows, or a damaged one",
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = "the text is not UTF-8, UTF-16 or GB18030. Save the file as UTF-8."
_COMMON_CHINESE = re.compile(rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]")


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
    sample = stream.read(_SAMPLE)
    for magic, name in _BINARY_FORMATS.items():
        if sample.startswith(magic):
            raise InputError(f"{path} is {name}. Export it as JSONL or CSV.")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if sample.startswith(mark):
            return encoding
    even_zeros, odd_zeros = sample[::2].count(0), sample[1::2].count(0)
    if abs(even_zeros - odd_zeros) > 1 + len(sample) / 50:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"

    while sample and sample.isascii():  # ASCII reads the same in both of the remaining encodings.
        sample = stream.read(_SAMPLE)
    return "gb18030" if _is_gb18030(sample + stream.read(_SAMPLE)) else "utf-8"


def _is_gb18030(sample: bytes) -> bool:
    """Whether `sample` is mostly not UTF-8, and mostly everyday Chinese when read as GB18030.

    Decoding without error proves little: "Hämeentie" in Windows-1252 is valid GB18030 too.
    """
    as_utf8 = [char for char in sample.decode("utf-8", "replace") if not char.isascii()]
    if as_utf8.count("\ufffd") * 4 <= len(as_utf8):
        return False
    as_gb = [char for char in sample.decode("gb18030", "replace") if not char.isascii()]
    common = sum(bool(_COMMON_CHINESE.fullmatch(char.encode("gb18030"))) for char in as_gb)
    return common * 2 > len(as_gb)
