"""What an answer claims, and whether the episode supports it."""

import contextlib
import dataclasses
import datetime
import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Self

from stagent_jax.trajectory import Row, Trajectory
from tools_env.judge.facts.chinese_names import find_chinese_names
from tools_env.judge.facts.figures import Figure, find_figures, split_figures
from tools_env.judge.facts.lexicon import MONTHS, WEEKDAYS
from tools_env.judge.facts.names import find_names, normalise, phrase, words

_LIST_NUMBER = re.compile(r"^[ #*]*\d\d?[.)] ", re.MULTILINE)
_TABLE_HEADER = re.compile(r"^(?=.*\|).*\n(?=[ |:]*-{3})", re.MULTILINE)
_LONGEST_NAME = 80
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Texts that an answer may draw on, ready for look-up."""

    figures: tuple[Figure, ...]
    phrases: str
    capitalised: frozenset[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        parts = [_index(text) for text in texts]
        return cls(
            tuple(figure for part in parts for figure in part.figures),
            "|".join(part.phrases for part in parts),
            frozenset().union(*(part.capitalised for part in parts)),
        )

    def has_figure(self, figure: Figure, rounding: float) -> bool:
        """Whether the texts support this figure.

        A number without a unit needs only to appear; one with a unit must agree in kind and size.
        """
        bare = figure.kind in ("number", "field")
        return any(
            figure.restates(source, rounding) or (bare and figure.amount == source.amount)
            for source in self.figures
        )

    def has_name(self, name: str) -> bool:
        return phrase(name) in self.phrases


@dataclasses.dataclass(frozen=True)
class Claims:
    """The distinct figures and names in an answer."""

    text: str
    figures: list[Figure]
    names: list[str]
    phrases: str

    @classmethod
    def of(cls, answer: str, evidence: Evidence) -> Self:
        answer = _LIST_NUMBER.sub("", normalise(answer))
        figures, prose = split_figures(answer)
        names = find_names(_TABLE_HEADER.sub("", prose), evidence.capitalised)
        return cls(answer, list(dict.fromkeys(figures)), list(dict.fromkeys(names)), phrase(answer))

    def unsupported_names(self, evidence: Evidence) -> list[str]:
        names = dict.fromkeys([*self.names, *find_chinese_names(self.text), *self._numbered_names(evidence)])
        return [name for name in names if not evidence.has_name(name)]

    def _numbered_names(self, evidence: Evidence) -> Iterator[str]:
        """Finds names such as "Oulu Charger 4", where the sources know that name only with a number."""
        text, spans = find_figures(self.text)
        for start, _, figure in spans:
            if figure.kind == "number":
                before = text[max(0, start - _LONGEST_NAME) : start]
                name = max((name for name in self.names if before.endswith(f"{name} ")), key=len, default="")
                if name and re.search(rf"{re.escape(phrase(name))}\d", evidence.phrases):
                    yield f"{name} {figure.text}"


def user_texts(row: Row, trajectory: Trajectory) -> list[str]:
    """All that the user gave: the query, its circumstances, and any later turn."""
    fields = [str(row[key]) for key in ("query", "time", "position", "context") if row.get(key)]
    return fields + user_turns(trajectory)


def user_turns(trajectory: Trajectory) -> list[str]:
    return [message["content"] for message in trajectory.messages if message["role"] == "user"]


def today(row: Row) -> datetime.date | None:
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(str(row.get("time"))[:10])
    return None


def tool_texts(trajectory: Trajectory) -> list[str]:
    """The results of successful calls. An error often repeats the model's own words, so it is no evidence."""
    return [use.result for use in trajectory.tool_uses if use.ok]


@functools.lru_cache(maxsize=512)  # The episodes of a group share their query and most of their results.
def _index(text: str) -> Evidence:
    text = normalise(_unescape(text))
    figures, _ = split_figures(text)
    capitalised = frozenset(word for word in words(text) if word[0].isupper())
    return Evidence(tuple(figures), "|".join([phrase(text), *_calendar_words(text)]), capitalised)


def _unescape(text: str) -> str:
    """A JSON result with its `\\u00e4` and `\\n` spelled as an answer would spell them."""
    if "\\" in text:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), ensure_ascii=False).replace("\\n", "\n")
    return text


def _calendar_words(text: str) -> Iterator[str]:
    """The names of the weekday and the month of each date in `text`, which the date supports too."""
    for written in _ISO_DATE.findall(text):
        with contextlib.suppress(ValueError):
            date = datetime.date.fromisoformat(written)
            yield f" {WEEKDAYS[date.weekday()]} {MONTHS[date.month - 1]} "
