"""Strict JSON, from one text or streamed from a file of any size."""

import collections
import contextlib
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError
from stagent_jax.files.text import MAX_RECORD, OnFault, damage, stop

MAX_DEPTH = 100
"""The deepest that lists and objects may nest in one record."""

_WIDE = 2**16
_TOO_DEEP = f"the JSON nests deeper than {MAX_DEPTH} levels. Flatten it."
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NEXT_VALUE = re.compile(r"[^\s,]")
_ARRAY_START = re.compile(r'\[\s*([{"\]]|$)')
_LONE_TEXT = r'"([^"\\\n]|\\.)*",?\s*$'
_VALUE_END = re.compile(r"[^\S\n]*([,\]\n]|$)")


def parse_json(text: str, name: str) -> Any:
    """The JSON held as text in the field `name`."""
    text = text.strip()
    try:
        value, end = _decode(text, 0)
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except json.JSONDecodeError as error:
        raise InputError(
            f"`{name}` is not valid JSON ({error.msg}: character {error.pos + 1}). Correct it."
        ) from None
    return value


def stream_json(path: Path, lines: Iterator[str], on_fault: OnFault) -> Iterator[tuple[int, Any]]:
    """Each value of a JSONL file or item of a JSON array, however indented, with the line it starts on."""
    window, in_array = _Window(lines), False
    while char := window.peek():
        line = window.line
        is_bracket = (char == "]") if in_array else window.opens_array()
        if is_bracket:
            in_array = not in_array
            window.advance(window.start + 1)
            continue
        try:
            value = window.take_value()
        except _RecordError as error:
            if not window.can_skip(in_array):
                stop(path, line, str(error))
            on_fault(path, line, str(error))
            window.skip(in_array)
        else:
            yield line, value
    if in_array:
        stop(path, window.line, "the file ends before the array's closing `]`. Copy or export it again.")


class _RecordError(InputError):
    """A fault in the value at hand, and not in the file around it."""


class _Window:
    """The part of a file that has been read and not yet parsed."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._unread = collections.deque[str]()  # Lines that were read and given back.
        self._lines = lines
        self.text, self.start, self.line = "", 0, 1
        self._indent: str | None = ""  # What is before `start` on its line, if that is only space.
        self._end: int | None = None  # Of the last value tried, if it has one.

    def peek(self) -> str:
        """Moves to the next value and returns its first character, or "" at the end of the file."""
        while not (found := _NEXT_VALUE.search(self.text, self.start)):
            self.advance(len(self.text))
            if not self._read_more():
                return ""
        self.advance(found.start())
        return found[0]

    def advance(self, end: int) -> None:
        _, newline, passed = self.text[self.start : end].rpartition("\n")
        self.line += self.text.count("\n", self.start, end)
        if newline:
            self._indent = ""
        if self._indent is not None:
            self._indent = None if passed.strip() else self._indent + passed
        self.start = end

    def opens_array(self) -> bool:
        """Whether a JSON array starts here, and not a line of a log such as `[INFO] started`."""
        return bool(_ARRAY_START.match(self.text, self.start))

    def take_value(self) -> Any:
        self._end = None
        while True:
            try:
                value, end = _decode(self.text, self.start)
                if not isinstance(value, dict) and not _VALUE_END.match(self.text, end):
                    raise json.JSONDecodeError("Extra data", self.text, end)
            except _RecordError:
                with contextlib.suppress(ValueError, RecursionError):
                    self._end = json.JSONDecoder().raw_decode(self.text, self.start)[1]
                raise
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so more text cannot mend a fault on a finished line.
                if self.text.find("\n", error.pos) < 0:
                    self._check(len(self.text))
                    if self._read_more():
                        continue
                self._check(error.pos + 1)
                line = self.line + self.text.count("\n", self.start, error.pos)
                raise _RecordError(
                    f"the record is not valid JSON ({error.msg}: line {line}). Correct or remove it."
                ) from None
            self._end = end
            self._check(end)
            self.advance(end)
            return value

    def can_skip(self, in_array: bool) -> bool:
        """Whether the record after a broken one can be found. In an array on one line it cannot."""
        return self._end is not None or not in_array or self._indent is not None

    def skip(self, in_array: bool) -> None:
        """Passes a bad record. If its end is unknown, the next one is on a line that is indented alike."""
        if self._end is not None:
            return self.advance(self._end)
        other = r"\]\s*$" if in_array else r"[^\s}]"
        following = re.compile(rf"\n(?={self._indent or ''}(\{{|{_LONE_TEXT})|{other})", re.MULTILINE)
        while not (found := following.search(self.text, self.start)):
            self.advance(max(self.start, len(self.text) - 1))
            if not self._read_more():
                return self.advance(len(self.text))
        self.advance(found.end())
        if self.start > _WIDE:  # A `JSONDecodeError` counts the lines before it, so each fault would be slow.
            self._unread.extendleft(reversed(io.StringIO(self.text[self.start :]).readlines()))
            self.text, self.start = "", 0
        return None

    def _check(self, end: int) -> None:
        if end - self.start > MAX_RECORD:
            raise _RecordError(f"the record is over {MAX_RECORD:,} characters. Split or shorten it.")
        if cause := damage(self.text[self.start : end]):
            raise _RecordError(cause)

    def _read_more(self) -> bool:
        """Doubles the window, so that a record of many lines is parsed only a few times."""
        pieces = [self.text[self.start :]]
        wanted = len(pieces[0])
        while (line := self._unread.popleft() if self._unread else next(self._lines, None)) is not None:
            pieces.append(line)
            if (wanted := wanted - len(line)) <= 0:
                break
        if len(pieces) == 1:
            return False
        self.text, self.start = "".join(pieces), 0
        return True


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(repeated, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise _RecordError(f"the key `{repeated}` appears twice in one object. Keep one.")
    return fields


def _constant(name: str) -> None:
    if name != "NaN":  # Data frames write NaN for a missing value.
        raise _RecordError(f"{name} is not a JSON value. Write a number or null.")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (json.JSONDecodeError, InputError):
        raise
    except RecursionError:
        raise _RecordError(_TOO_DEEP) from None
    except ValueError:
        raise _RecordError("a number has thousands of digits. Put it in quotes.") from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH:
        _check_depth(value, MAX_DEPTH)
    if _SURROGATE_ESCAPE.search(text, start, end):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise _RecordError(r"a \ud800-\udfff escape is half of a character. Remove it.") from None
    return value, end


def _check_depth(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise _RecordError(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)
