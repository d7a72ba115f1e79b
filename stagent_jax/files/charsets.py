"""Tells a file's encoding: chardet's verdict, kept from taking a damaged text for one in a code page.

Any bytes pass for some code page, and chardet rules out an encoding at its first invalid byte. Left to
itself, it would turn a whole file into mojibake for one damaged line.
"""

import codecs
import io
import itertools
import re
from collections.abc import Sequence
from typing import IO

import chardet

type Stream = IO[bytes] | io.BufferedIOBase

_SAMPLE, _MOST_LINES = 2**16, 1000
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
_EAST_ASIAN = ("gb18030", "big5hkscs", "cp949", "cp932", "euc_jis_2004")
_CODE_PAGES = (
    *(f"cp{number}" for number in (850, 866, 874, *range(1250, 1258))),
    "iso8859-2",
    "koi8-r",
    "mac-roman",
)
_WEIGHT = {
    "cp1252": 1.25,
    "iso8859-2": 0.99,
    "cp1257": 0.85,
    "mac-roman": 0.85,
    "cp850": 0.85,
    "euc_jis_2004": 0.85,
}
_HEAD_START = {"cp1252": 0.01, "iso8859-2": -0.002, "mac-roman": -0.015, "cp850": -0.015}
"""These favour the commoner encoding, since a few letters fit several alike."""

_WORD = re.compile(rb"[A-Za-z]{0,20}+[\x80-\xff][0-9@-\xff]*")
_REMNANT = re.compile(rb"[ -~]*(?:[\xc2\xc3](?![A-Z])|\xe2\x80|\xff\xfe?)[ -~]*")
"""What is left of one cut character, or junk. No language has these in a word."""
_KANA = re.compile(rb"(?:[\x82\x83][\x40-\xfc]){3}")
"""In Shift-JIS, which chardet rules out for a text with few kanji."""


def detect_encoding(stream: Stream) -> str:
    """The encoding of a stream, which is left at its start."""
    stream.seek(0)
    if not (head := stream.read(_SAMPLE)).startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        head = head.replace(b"\0\0", b"")  # A crash leaves runs of NULs.
    wide = [name for name, score in _scores(head, _WIDE).items() if score > 0.5] if b"\0" in head else []
    lines = [] if wide else _lines_beyond_ascii(stream)
    stream.seek(0)
    if wide:
        return wide[0]
    words = [word for line in lines for word in _WORD.findall(line)]
    sample = b" ".join(words)
    text = sample.decode(errors="ignore")
    valid, invalid = len(text) - len(text.encode("ascii", "ignore")), len(sample) - len(text.encode())
    if valid >= invalid or _REMNANT.fullmatch(sample):
        return "utf-8"
    if _KANA.search(sample):
        return "cp932"

    scores = {"cp1252" if _decodes(sample, "cp1252") else "utf-8": 0.0}  # For a sign, which is in no word.
    scores |= _scores(sample, (*_EAST_ASIAN, *_CODE_PAGES))
    for name in _EAST_ASIAN:
        whole = [word for word in words if _decodes(word, name)]
        if len(words) > len(whole) >= max(2, len(words) * 3 // 4):
            scores |= _scores(b" ".join(whole), [name])
    best = max(scores, key=scores.__getitem__)
    is_mixed = best in _CODE_PAGES and any(_decodes(line, "utf-8") for line in lines)
    return "utf-8" if is_mixed else best


def _scores(sample: bytes, encodings: Sequence[str]) -> dict[str, float]:
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=encodings, no_match_encoding=None, compat_names=False
    )
    return {
        name: guess["confidence"] * _WEIGHT.get(name, 1) + _HEAD_START.get(name, 0)
        for guess in guesses
        if (name := guess["encoding"])
    }


def _lines_beyond_ascii(stream: Stream) -> list[bytes]:
    """The first lines that are not all ASCII, however far apart they are."""
    stream.seek(0)
    lines, size = list[bytes](), 0
    while (
        size < _SAMPLE
        and len(lines) < _MOST_LINES
        and (block := stream.read(_SAMPLE) + stream.readline(_SAMPLE))
    ):
        if not block.isascii():
            lines += itertools.filterfalse(bytes.isascii, block.splitlines())
            size += len(block) - len(block.decode("ascii", "ignore"))
    return lines


def _decodes(data: bytes, encoding: str) -> bool:
    return "\ufffd" not in data.decode(encoding, "replace")
