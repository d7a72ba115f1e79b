"""Keeps settings that may be secret out of stored configs, messages and logs.

A key can go by any name, so a value is shown only if it is evidently no secret. Data, which must not be
garbled, loses only what is evidently a key.
"""

import contextlib
import functools
import logging
import os
import re
import shutil
import sys
import threading
import traceback
import urllib.parse
from collections.abc import Container, Iterator, Mapping
from typing import Any, TextIO

HIDDEN = "<hidden>"

_SHORTEST_SECRET = 6
"""Anything shorter could be found from its digest at once."""
_FLAG = re.compile(r"--[a-z]+(-[a-z]+)*(=|$)")
_PART = re.compile(r"""[^\s=:/@?&#,;"']+""")
_FILE_NAME = re.compile(r"[^:@=\s]*\.[a-z]{2,7}")
_CUT_INPUT = re.compile(r"input_value=.{0,30}\.\.\..{0,30}, (?=input_type=)")
"""Pydantic quotes both ends of a long value."""
_NAMED_KEY = re.compile(
    r"(?:key|token|secret|pass|password|pwd|auth|authorization)"
    r"""["':=, ]+(?:bearer |basic |token )?([\w.~+/%=-]+)"""
    r"|://[^/:@]*:([^/@]+)@",
    re.IGNORECASE,
)
_WORDS_OR_NUMBER = re.compile(r"[A-Z]?[a-z_]+|\d+")
_active: list["Redactor"] = []


def is_harmless(value: Any, folder: str = "") -> bool:
    """Whether a value is very short, a flag, a program or a file (from `folder`), or holds only such."""
    if isinstance(value, Mapping):
        return is_harmless([*value, *value.values()], folder)
    if isinstance(value, list | tuple):
        return all(is_harmless(each, folder) for each in value)
    if not isinstance(value, str | int | float | os.PathLike | None):
        return False
    text = str(value)[flag.end() :] if (flag := _FLAG.match(str(value))) else str(value)
    path = os.path.join(folder, os.path.expanduser(text))  # noqa: PTH111, PTH118, as these never raise.
    return len(text) < _SHORTEST_SECRET or os.path.exists(path) or bool(shutil.which(text))  # noqa: PTH110


def evident_keys(value: Any) -> list[str]:
    """What a setting names as a key or has as a URL's password, unless it is plain words or a number."""
    return [key for key in _named_keys(value) if not _WORDS_OR_NUMBER.fullmatch(key)]


def plain_words(value: Any) -> set[str]:
    """The strings in a setting that are one ordinary word, and are not named as a key."""
    words = re.findall(r"'([^\W\d_]{1,12})'", str(value))
    return {word for word in words if word[1:].islower()} - set(_named_keys(value))


def public_url(url: str) -> str:
    """An address with no login, no query, and no part of its path that is long enough to be a key."""
    parts = re.sub(r"(?<=//).*@|[?#].*", "", url).split("/")
    return "/".join([*parts[:3], *(HIDDEN if len(part) >= _SHORTEST_SECRET else part for part in parts[3:])])


class Redactor:
    """Replaces in a text each of these values, and each part of one, by its `<name>`, unless `shown`."""

    def __init__(self, values: Mapping[str, Any], folder: str = "", shown: Container[str] = ()) -> None:
        found = ((secret, name) for name, value in values.items() for secret in _secrets(value, folder))
        names = {secret: name for secret, name in found if secret not in shown}
        self.names = dict(sorted(names.items(), key=lambda item: -len(item[0])))
        """The name of each secret, the longest first."""

    def __call__(self, text: str, known: str = "") -> str:
        """What the reader has written, in `known`, is left as it is."""
        for secret, name in self.names.items():
            if secret in text and secret not in known:
                text = (
                    re.sub(rf"\b{secret}\b", f"<{name}>", text)
                    if secret.isalpha()
                    else text.replace(secret, f"<{name}>")
                )
        return _CUT_INPUT.sub("", text) if self.names else text

    @contextlib.contextmanager
    def in_logs(self) -> Iterator[None]:
        """Redacts every logger's records in the block, since HTTP and MCP clients log their addresses."""
        if self.names:
            _redact_log_records()
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)

    @contextlib.contextmanager
    def stderr(self) -> Iterator[TextIO]:
        """A file for child processes to write to, whose lines go redacted to this process's stderr."""
        source, sink = os.pipe()

        def forward() -> None:
            with os.fdopen(source, errors="replace") as lines:
                for line in lines:
                    with contextlib.suppress(OSError, ValueError):  # The child must never be left blocked.
                        print(self(line), end="", file=sys.stderr, flush=True)

        (thread := threading.Thread(target=forward, name="stderr", daemon=True)).start()
        with os.fdopen(sink, "w") as file:
            yield file
        thread.join(1)


def _named_keys(value: Any) -> list[str]:
    return [named or password for named, password in _NAMED_KEY.findall(str(value))]


def _secrets(value: Any, folder: str) -> Iterator[str]:
    """A value and its parts, such as a URL's password, as they are and as a URL spells them."""
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _secrets(each, folder)
    elif not (is_harmless(value, folder) or _FILE_NAME.fullmatch(text := str(value))):  # It may be missing.
        text = _FLAG.sub("", text) if _FLAG.match(text) else text
        for part in (text, *(each for each in _PART.findall(text) if not (each.isalpha() and " " in text))):
            if len(part) >= _SHORTEST_SECRET:
                yield from (part, urllib.parse.unquote(part), urllib.parse.quote(part, "", errors="replace"))


@functools.cache
def _redact_log_records() -> None:
    make = logging.getLogRecordFactory()

    def redacted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        with contextlib.suppress(TypeError, ValueError):  # Logging itself reports a malformed record.
            trace = traceback.format_exception(*record.exc_info) if record.exc_info else []
            text = "\n".join([record.getMessage(), "".join(trace)]).rstrip()
            if (clean := functools.reduce(lambda text, redact: redact(text), list(_active), text)) != text:
                record.msg, record.args, record.exc_info = clean, (), None
        return record

    logging.setLogRecordFactory(redacted)
