"""The user's own texts, cut into passages short enough for a model's context."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tools_env.errors import DataError
from tools_env.text import clean
from tools_env.world.records import read_rows

_LONGEST = 500  # Characters of a passage.
_LONGEST_LABEL = 200  # Of a title or a source.
_TEXT = ("text", "content", "contents", "body", "passage")
_SOURCE = ("url", "source")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?= [^a-z])|(?<=[。！？])")


class Passage(NamedTuple):
    title: str
    text: str
    source: str
    names: tuple[str, ...] = ()  # What it is about. A query with one of these is likely to want it.
    keywords: str = ""  # Searched but not shown.
    weight: float = 1.0  # Multiplies its score, to put a large city before its small namesake.


def read_passages(path: Path) -> list[Passage]:
    def parse(fields: dict[str, Any] | str) -> list[Passage]:
        if isinstance(fields, str):
            fields = {"text": fields}
        if not any(name in fields for name in _TEXT):
            raise ValueError("the record has no `text`. Add it, or rename the field that holds it.")
        title, section = _field(fields, ["title"]), _field(fields, ["section"])
        heading = ": ".join(filter(None, [title, section]))[:_LONGEST_LABEL] or path.name
        source = _field(fields, _SOURCE)[:_LONGEST_LABEL] or path.name
        names, keywords = (title,) * bool(title), f"{title} {section} {section}"
        return [Passage(heading, piece, source, names, keywords) for piece in _pieces(_field(fields, _TEXT))]

    records = read_rows(path, _TEXT, {*_TEXT, *_SOURCE, "title", "section"}, parse)
    if not (passages := list(dict.fromkeys(passage for record in records for passage in record))):
        raise DataError(f"{path}: every `text` is empty. Give a file with texts to search.")
    return passages


def _field(fields: dict[str, Any], names: Sequence[str]) -> str:
    for name in names:
        value = fields.get(name)
        parts = value if isinstance(value, list) else [] if value is None else [value]
        if any(isinstance(part, dict | list) for part in parts):
            raise ValueError(f"`{name}` is not text. Make it a string.")
        # JSON can spell half of a surrogate pair, which no result can carry.
        if text := clean(" ".join(map(str, parts)).encode(errors="replace").decode()):
            return text
    return ""


def _pieces(text: str) -> list[str]:
    """Whole sentences where they fit."""
    pieces = [""]
    for sentence in _SENTENCE_END.split(text):
        if len(pieces[-1]) + len(sentence) <= _LONGEST:
            pieces[-1] += sentence
        else:
            pieces += textwrap.wrap(sentence, _LONGEST, break_on_hyphens=False)
    return [piece.strip() for piece in pieces if piece]
