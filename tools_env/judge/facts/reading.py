"""An answer as the veto reads it: its clauses, their subjects, and what it may draw on."""

import collections
import dataclasses
import datetime
import itertools

from tools_env.judge.facts.catalogue import Catalogue
from tools_env.judge.facts.clauses import split_clauses
from tools_env.judge.facts.evidence import Evidence
from tools_env.judge.facts.records import Cell
from tools_env.judge.facts.subjects import Calendar, follow

_REACH = 5
"""How far the reading looks: back over stated figures, and ahead over clauses."""


@dataclasses.dataclass(frozen=True)
class Sources:
    catalogue: Catalogue
    results: Evidence
    given: Evidence
    """What the user gave, which is true of whatever it is said."""
    asked: Evidence
    """The user's own turns."""
    today: datetime.date | None


class Reading:
    def __init__(self, answer: str, sources: Sources) -> None:
        self.sources = sources
        self.clauses = split_clauses(answer, sources.catalogue)
        calendar, asked = Calendar(sources.today, sources.catalogue), sources.asked
        unspaced = asked.phrases.replace(" ", "")  # Chinese words are spaced out in `phrases`.
        asked_days = calendar.days(unspaced + asked.phrases, asked.figures, frozenset())
        self.subjects = follow(self.clauses, calendar, asked_days)
        self.stated = collections.defaultdict[str, list[float]](list)
        """For each kind, the exact values of the last figures that were accepted."""

    def accept(self, kind: str, value: float) -> None:
        self.stated[kind] = [*self.stated[kind], value][-_REACH:]

    def cells(self, at: int, kind: str) -> list[Cell]:
        """The figures of this kind that belong to a clause's subject."""
        return self.subjects[at].select(self.sources.catalogue.by_kind[kind])

    def given(self, kind: str) -> list[float]:
        return list(dict.fromkeys(each.value for each in self.sources.given.figures if each.kind == kind))

    def named_in_sentence(self, at: int) -> set[Cell]:
        """The cells of the records that this clause, or the rest of its sentence, calls by title."""
        ahead = self.clauses[at + 1 : at + _REACH]
        clauses = [self.clauses[at], *itertools.takewhile(lambda each: each.opening != "sentence", ahead)]
        return {cell for clause in clauses for mention in clause.mentions for cell in mention.own}

    def wording(self, at: int) -> str:
        """The text of a clause, after that of one that leads into it: "in all, 2 km and 25 min"."""
        if not at:
            return self.clauses[0].text
        clause, before = self.clauses[at], self.clauses[at - 1]
        is_lead_in = clause.opening != "sentence" and not (before.figures or before.mentions)
        return (
            f"{before.text} {clause.text}" if is_lead_in or clause.opening == "conjunction" else clause.text
        )
