"""Strict JSON, from one text or streamed from a file of any size."""

import collections
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError
from stagent_jax.files.text import MAX_RECORD

MAX_DEPTH = 100
"""The deepest that lists and objects may nest in one record."""

_TOO_DEEP = f"the JSON nests deeper than {MAX_DEPTH} levels. Flatten it."
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NEXT_VALUE = re.compile(r"[^\s,]")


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


def stream_json(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each value of a JSONL file or item of a JSON array, however indented, with the line it starts on."""
    window, in_array = _Window(path, lines), False
    while char := window.peek():
        if char == ("]" if in_array else "["):
            in_array = not in_array
            window.advance(window.start + 1)
        else:
            yield window.line, window.take_value()
    if in_array:
        raise window.fault("the file ends before the array's closing `]`. Copy or export it again.")


class _Window:
    """The part of a file that has been read and not yet parsed."""

    def __init__(self, path: Path, lines: Iterator[str]) -> None:
        self.path, self.lines = path, lines
        self.text, self.start, self.line = "", 0, 1

    def peek(self) -> str:
        """Moves to the next value and returns its first character, or "" at the end of the file."""
        while not (found := _NEXT_VALUE.search(self.text, self.start)):
            self.advance(len(self.text))
            if not self._read_more():
                return ""
        self.advance(found.start())
        return found[0]

    def advance(self, end: int) -> None:
        self.line += self.text.count("\n", self.start, end)
        self.start = end

    def take_value(self) -> Any:
        while True:
            try:
                value, end = _decode(self.text, self.start)
            except InputError as error:
                raise self.fault(str(error)) from None
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so more text cannot mend a fault on a finished line.
                if self.text.find("\n", error.pos) < 0:
                    self._check_size(len(self.text))
                    if self._read_more():
                        continue
                line = self.line + self.text.count("\n", self.start, error.pos)
                raise self.fault(
                    f"the record is not valid JSON ({error.msg}: line {line}). Correct or remove it."
                ) from None
            self._check_size(end)
            self.advance(end)
            return value

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {message}")

    def _check_size(self, end: int) -> None:
        if end - self.start > MAX_RECORD:
            raise self.fault(f"the record is over {MAX_RECORD:,} characters. Split or shorten it.")

    def _read_more(self) -> bool:
        """Doubles the window, so that a record of many lines is parsed only a few times."""
        pieces = [self.text[self.start :]]
        wanted = len(pieces[0])
        for line in self.lines:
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
        raise InputError(f"the key `{repeated}` appears twice in one object. Keep one.")
    return fields


def _constant(name: str) -> None:
    if name != "NaN":  # Data frames write NaN for a missing value.
        raise InputError(f"{name} is not a JSON value. Write a number or null.")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (json.JSONDecodeError, InputError):
        raise
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError:
        raise InputError("a number has thousands of digits. Put it in quotes.") from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH:
        _check_depth(value, MAX_DEPTH)
    if _SURROGATE_ESCAPE.search(text, start, end):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InputError(r"a \ud800-\udfff escape is half of a character. Remove it.") from None
    return value, end


def _check_depth(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise InputError(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)
