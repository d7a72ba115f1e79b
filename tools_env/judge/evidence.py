"""What an episode gives an answer to draw on: the user's words, and the records in the tools' results."""

import contextlib
import dataclasses
import datetime
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stagent_jax.trajectory import Row, ToolUse, Trajectory
from tools_env.judge.figures import UNITS, Figure, with_unit
from tools_env.judge.reading import HAN, Phrase, Token, is_plain, phrase, read, stems

type Field = tuple[str, str]
"""A key, which may be empty, and its value."""

ROLES = {
    "time": [("leaves", "arrives"), ("opens", "closes")],
    "temperature": [("low", "high")],
    "distance": [("along", "off"), ("along", "total"), ("walking", "total"), ("straight", "route")],
    "EUR": [("each", "total")],
}
"""For each kind of figure, the pairs of roles that exclude each other."""
MODES = frozenset(["walking", "bicycling", "driving", "transit", "train", "flight"])
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_BULLET = re.compile(r"^\s*(?:\d+[.)]|[-*•]) ")
_KEY_AND_VALUE = re.compile(r"([^\W\d][^:|\t]{0,30}):(?: |(?<!\d:))([^|\t]+)")
_PAUSE = re.compile(r", | [-–—] |: | \(")
_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_a-zA-Z]+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_RIDE = re.compile(r" from ([^;|]{1,60}) to ([^;|]{1,60});|\| ([A-Z]{3}) \d\d:\d\d \| ([A-Z]{3}) \d\d:\d\d")
_LONGEST_NAME = 12  # words


@dataclasses.dataclass(eq=False)
class Record:
    """A row of a table, a block of lines, or a JSON object."""

    tool: str
    title: Phrase = ()
    names: frozenset[Phrase] = frozenset()
    """Its title, and the names in its call's arguments."""
    tags: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    day: datetime.date | None = None
    ends: tuple[Phrase, ...] = ()
    """The stops or airports at which its ride starts and ends, if it has one ride."""
    cells: list["Cell"] = dataclasses.field(default_factory=list)

    def holds(self, figure: Figure) -> bool:
        return any(figure.restates(cell.figure, 0) for cell in self.cells)


class Cell(NamedTuple):
    """One figure of a record."""

    figure: Figure
    record: Record
    roles: frozenset[str] = frozenset()
    owner: Phrase = ()
    """Whose it is, where the call listed several places and the record has a distance for each."""


class Text(NamedTuple):
    """Some texts, ready for look-up."""

    figures: list[Figure]
    words: set[str]
    pairs: set[tuple[str, str]]
    tags: set[str]
    days: set[datetime.date]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Text":
        whole = cls([], set(), set(), set(), set())
        for part in map(_index, dict.fromkeys(texts)):
            whole.figures.extend(part.figures)
            whole.words.update(part.words)
            whole.pairs.update(part.pairs)
            whole.tags.update(part.tags)
            whole.days.update(part.days)
        return whole

    def has_phrase(self, words: Phrase) -> bool:
        return words[0] in self.words and self.pairs.issuperset(itertools.pairwise(words))


class Evidence:
    """An error often repeats the model's own words, so only successful calls count."""

    def __init__(self, row: Row, trajectory: Trajectory) -> None:
        uses = [use for use in trajectory.tool_uses if use.ok]
        turns = [message["content"] for message in trajectory.messages if message["role"] == "user"]
        given = [str(row[key]) for key in ("query", "time", "position", "context") if row.get(key)]
        self.given, self.results = Text.of(given + turns), Text.of(_unescaped(use.result) for use in uses)
        self.today = next(_days(str(row.get("time"))), None)
        self.records = list(dict.fromkeys(record for use in uses for record in _records(use)))
        self.cells = [cell for record in self.records for cell in record.cells]
        if any(
            record.tags & MODES and not record.title for record in self.records
        ):  # So there are two sorts.
            self.cells = [_as_straight_or_route(cell) for cell in self.cells]
        self.owners = {cell.owner for cell in self.cells if cell.owner}
        self.names = self.owners.union(*(record.names for record in self.records))
        self.own_words: set[str] = set()
        """Further words that the task gives: its cues', and the teacher's."""
        self.numbered = {name[-2] for name in self.names if len(name) > 1 and name[-1].isdigit()}
        """The words that a number follows in a name."""

    def has_word(self, word: str) -> bool:
        """Whether the episode or the task has this word, in any inflection."""
        forms = {f"{word}s", *stems(word)}
        return any(
            not words.isdisjoint(forms) for words in (self.given.words, self.results.words, self.own_words)
        )

    def has_phrase(self, words: Phrase) -> bool:
        return self.given.has_phrase(words) or self.results.has_phrase(words)

    def add(self, figures: Iterable[Figure], roles: frozenset[str]) -> None:
        """Takes figures that need no tool as one more record."""
        self.records.append(record := Record(""))
        record.cells += [Cell(figure, record, roles) for figure in figures]
        self.cells += record.cells


@functools.lru_cache(maxsize=512)  # The episodes of a group share their query and most of their results.
def _index(text: str) -> Text:
    tokens, words = read(text), phrase(text)
    figures = [token.figure for token in tokens if token.figure]
    days = set(_days(text))
    if "(+1 day)" in text:
        days |= {day + datetime.timedelta(1) for day in days}
    figures += [Figure("", "date", day.month * 100 + day.day) for day in days]
    figures += [Figure("", "day", day.day, amount=day.day) for day in days]  # As in "the 18th".
    tags = {tag for token in tokens for tag in token.tags}
    return Text(figures, set(words), set(itertools.pairwise(words)), tags, days)


def _as_straight_or_route(cell: Cell) -> Cell:
    if cell.figure.kind != "distance" or cell.roles:
        return cell
    return cell._replace(roles=frozenset(["straight" if cell.record.title else "route"]))


def _days(text: str) -> Iterator[datetime.date]:
    for written in _DATE.findall(text.replace("/", "-")):
        with contextlib.suppress(ValueError):
            yield min(datetime.date.fromisoformat(written), datetime.date(9000, 1, 1))


def _unescaped(text: str) -> str:
    """A JSON result with its `\\u00e4` and `\\n` spelled as an answer would spell them."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text), ensure_ascii=False).replace("\\n", "\n") if "\\" in text else text
    return text


def _is_name(text: str) -> bool:
    has_capital = text != text.lower() or re.search(f"[{HAN}]", text)
    return bool(has_capital) and 0 < len(phrase(text)) <= _LONGEST_NAME and not _DATE.match(text)


def _records(use: ToolUse) -> list[Record]:
    values = [each if isinstance(each, list) else [each] for each in use.arguments.values()]
    named = [
        tuple(phrase(item) for item in items if isinstance(item, str) and _is_name(item)) for items in values
    ]
    alone = frozenset(name for names in named if len(names) == 1 for name in names)
    return _parse(use.name, use.result, alone, max(named, key=len, default=()))


@functools.lru_cache(maxsize=512)
def _parse(tool: str, result: str, names: frozenset[Phrase], listed: tuple[Phrase, ...]) -> list[Record]:
    rows: Iterable[list[Field]] = _blocks(result)
    if result.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            rows = list(_objects(json.loads(result)))
    return [_record(tool, fields, names, listed) for fields in rows if fields]


def _objects(value: Any) -> Iterator[list[Field]]:
    """The fields of a JSON value, and of each object in its lists."""
    fields, pending = list[Field](), [("", value, False)]
    for key, item, is_listed in pending:
        if isinstance(item, dict) and is_listed:
            yield from _objects(item)
        elif isinstance(item, dict):
            pending += [(f"{key} {inner}", each, False) for inner, each in item.items()]
        elif isinstance(item, list):
            pending += [(key, each, True) for each in item]
        else:
            fields.append((key, str(item)))
    yield fields


def _blocks(text: str) -> Iterator[list[Field]]:
    """Splits text into records: a line each, with the indented or `key: value` lines that follow it."""
    fields, keys = list[Field](), set[str]()
    for line in text.splitlines():
        bare = _BULLET.sub("", line).strip()
        if len(columns := re.split(r"[|\t]", bare)) > 1:
            new, continues = [("", part.strip()) for part in columns if part.strip()], False
        elif (pair := _KEY_AND_VALUE.fullmatch(bare)) and not _PAUSE.search(pair[2]):
            new, continues = [(pair[1], pair[2])], pair[1] not in keys
        else:
            new, continues = [("", part) for part in _PAUSE.split(bare) if part], line.startswith(" ")
        if not continues:
            yield fields
            fields, keys = [], set()
        fields += new
        keys.update(key for key, _ in new)
    yield fields


def _record(tool: str, fields: Sequence[Field], names: frozenset[Phrase], listed: Sequence[Phrase]) -> Record:
    record, tags = Record(tool), _index(tool.replace("_", " ")).tags & MODES
    for position, (key, value) in enumerate(fields):
        tokens = read(value)
        if not record.title and position < 3 and len(fields) > 1 and _is_title(value, tokens, position):
            record.title = phrase(value)
            continue
        tags = tags.union(*(token.tags for token in tokens))
        record.day = record.day or next(_days(value), None)
        record.cells += _cells(record, " ".join(_KEY_WORD.findall(key)).lower(), tokens)
    text = " | ".join(value for _, value in fields)
    if len(rides := _RIDE.findall(text)) == 1:
        record.ends = tuple(phrase(end) for end in rides[0] if end)
    record.words = frozenset(phrase(text))
    record.names = names | ({record.title} - {()})
    record.tags = frozenset(tags | ({"walking", "train"} if "transit" in tags else set()))
    _infer_roles(record, listed)
    return record


def _infer_roles(record: Record, listed: Sequence[Phrase]) -> None:
    cells = record.cells
    for kind, pair in [("time", ("leaves", "arrives")), ("temperature", ("low", "high"))]:
        found = [i for i, cell in enumerate(cells) if cell.figure.kind == kind]
        if len(found) == 2 and not any(cells[i].roles for i in found):  # Two bare figures are the two ends.
            if kind == "temperature":
                found.sort(key=lambda i: cells[i].figure.value)
            for i, role in zip(found, pair, strict=True):
                cells[i] = cells[i]._replace(roles=frozenset([role]))
    distances = [i for i, cell in enumerate(cells) if cell.figure.kind == "distance"]
    if "transit" in record.tags and distances:  # The rest are its steps.
        cells[distances[0]] = cells[distances[0]]._replace(roles=frozenset(["total"]))
    if len(distances) == len(listed) > 1:
        for i, owner in zip(distances, listed, strict=True):
            cells[i] = cells[i]._replace(owner=owner)


def _is_title(value: str, tokens: Sequence[Token], position: int) -> bool:
    if any(each.figure and (each.kind != "number" or len(tokens) == 1) for each in tokens):
        return False
    leads = not position and any(each.is_word and not is_plain(each.key) for each in tokens)
    return _is_name(value) or (leads and len(tokens) <= _LONGEST_NAME)  # Some names have no capital.


def _cells(record: Record, key: str, tokens: Sequence[Token]) -> Iterator[Cell]:
    unit, key_tags = next((word for word in reversed(key.split()) if word in UNITS), None), _index(key).tags
    for token in tokens:
        if not (figure := token.figure):
            continue
        tags = key_tags | token.clause.tags
        for side, role in [(1, "opens"), (-1, "closes")]:  # Hours such as 08:00-14:30.
            if any(each.kind == figure.kind == "time" for each in token.neighbours(side)):
                tags = {role}
        readings = [figure]
        if figure.kind == "number" and key and len(tokens) == 1:  # Its unit is in the key, or not told.
            readings = [figure._replace(kind="field"), *([with_unit(figure, unit)] if unit else [])]
        for each in readings:
            pairs = [tags.intersection(pair) for pair in ROLES.get(each.kind, ())]
            yield Cell(each, record, frozenset(role for pair in pairs if len(pair) == 1 for role in pair))
