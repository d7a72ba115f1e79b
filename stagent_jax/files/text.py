"""Streams a file's text, whatever its compression, encoding and line ends, and reports damaged lines."""

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Generator
from pathlib import Path

import chardet

from stagent_jax.errors import InputError

MAX_RECORD = 2**24
"""The most characters in one line, table row or JSON record."""

PARQUET = b"PAR1"

_SAMPLE = 2**16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp949", "cp932", "big5")
"""None has one byte to a character, since any damaged UTF-8 would pass for such a code page."""
_LEAST_CONFIDENCE = 0.02
_NO_EVIDENCE = re.compile(rb"(?<=\n)[\t -~]*\r?\n|(?<=[ -~]{2})(?:[ -~]{2}){8,}|(?:\0\0)+")
"""Lines and long runs of ASCII, and the NULs that a crash leaves. Runs go in pairs, as UTF-16 does."""
_BINARY_FORMATS = {
    PARQUET: "a Parquet file with no rows, or a damaged one",
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = "the text is not UTF-8, UTF-16 or in an East Asian encoding. Save the file as UTF-8."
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
    """chardet's verdict on the first text that is not ASCII."""
    sample = stream.read(_SAMPLE)
    for magic, name in _BINARY_FORMATS.items():
        if sample.startswith(magic):
            raise InputError(f"{path} is {name}. Export it as JSONL or CSV.")
    blocks = itertools.chain([sample], iter(lambda: stream.read(_SAMPLE), b""))
    sample = next((block for block in blocks if not block.isascii()), sample) + next(blocks, b"")
    sample = _NO_EVIDENCE.sub(b"", sample)
    found = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding=None, compat_names=False)
    return found["encoding"] if found["encoding"] and found["confidence"] >= _LEAST_CONFIDENCE else "utf-8"
