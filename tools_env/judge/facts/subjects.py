"""Follows what an answer is speaking of from clause to clause: which records, way of travel and day."""

import dataclasses
import datetime
import itertools
import re
from collections.abc import Iterator, Sequence

from tools_env.judge.facts import cues
from tools_env.judge.facts.catalogue import Catalogue, Cells, Mention
from tools_env.judge.facts.clauses import Clause
from tools_env.judge.facts.figures import Figure, Span
from tools_env.judge.facts.lexicon import WEEKDAYS
from tools_env.judge.facts.records import Cell

_REMEMBERED = 6
"""How many earlier names may still narrow a subject."""
_OF_THE_LAST_NAME = re.compile(r"\(|\W*(?:which|whose|where|后者)")
_OF_EITHER_NAME = re.compile(r"\(|\W*(?:at |#|which)")
_OF_A_BOUND = re.compile("than|over|比")
_FIGURE_FIRST = re.compile(r"[a-z ]+#")


@dataclasses.dataclass(frozen=True)
class Subject:
    """What a clause speaks of. An empty set leaves that side open."""

    cells: Cells = frozenset()
    modes: frozenset[str] = frozenset()
    days: frozenset[float] = frozenset()

    def __or__(self, other: "Subject") -> "Subject":
        def either[T](first: frozenset[T], second: frozenset[T]) -> frozenset[T]:
            return first | second if first and second else frozenset()

        return Subject(
            either(self.cells, other.cells), either(self.modes, other.modes), either(self.days, other.days)
        )

    def select(self, cells: Sequence[Cell]) -> list[Cell]:
        """Those of `cells`, which are of one kind, that are not something else's."""
        if self.cells:
            has_kind = not self.cells.isdisjoint(cells)
            tables = {cell.record.table for cell in self.cells}

            def is_anothers(cell: Cell) -> bool:
                titled, alike = bool(cell.record.title), cell.record.table in tables
                return (titled or alike) if has_kind else (titled and alike)

            cells = [cell for cell in cells if cell in self.cells or not is_anothers(cell)]
        if any(cell.mode in self.modes for cell in cells):
            cells = [cell for cell in cells if not cell.mode or self.modes & cell.record.modes]
        if any(cell.record.day in self.days for cell in cells):
            cells = [cell for cell in cells if not cell.record.day or cell.record.day in self.days]
        return list(cells)


class Calendar:
    """Reads the days that a text names, as the values of date figures."""

    def __init__(self, today: datetime.date | None, catalogue: Catalogue) -> None:
        self._today = today
        self._listed = frozenset(record.day for record in catalogue.records if record.day)
        self._years = {int(cell.figure.value) for cell in catalogue.by_kind["year"]} or {
            today.year if today else 0
        }

    def days(self, text: str, figures: Sequence[Figure], current: frozenset[float]) -> frozenset[float]:
        days = {figure.value for figure in figures if figure.kind == "date"}
        if len(self._listed) < 2:
            return frozenset()
        if cues.DAY_OF_MONTH.search(text):
            numbers = {figure.value for figure in figures if figure.kind == "number"}
            days |= {day for day in self._listed if day % 100 in numbers}
        for word in cues.DAYS.meanings(text):
            offset = {"today": 0, "tomorrow": 1, "after_tomorrow": 2}.get(word)
            if word in WEEKDAYS:
                days |= {day for day in self._listed if WEEKDAYS.index(word) in self._weekdays(day)}
            elif word == "next" and current:
                days.add(min((day for day in self._listed if day > max(current)), default=max(current)))
            elif offset is not None and self._today and self._today.year < datetime.MAXYEAR:
                date = self._today + datetime.timedelta(offset)
                days.add(date.month * 100 + date.day)
            elif not days:
                days |= self._listed
        return frozenset(days)

    def _weekdays(self, day: float) -> Iterator[int]:
        for year in self._years:
            try:
                yield datetime.date(year, *divmod(int(day), 100)).weekday()
            except ValueError:
                continue


def follow(clauses: Sequence[Clause], calendar: Calendar, asked_days: frozenset[float]) -> list[Subject]:
    """The subject of each clause."""
    thread = _Thread(calendar, Subject(days=asked_days))
    subjects = [thread.advance(*pair) for pair in itertools.zip_longest(clauses, clauses[1:])]
    _apply_trailing_days(clauses, subjects, calendar)
    _apply_the_only_name(clauses, subjects)
    return subjects


def _apply_trailing_days(clauses: Sequence[Clause], subjects: list[Subject], calendar: Calendar) -> None:
    """Applies a day that is named late in a sentence to the clauses before it.

    In "a high of 9°C, and a low of 4°C on Friday", the day may be that of the whole sentence.
    """
    waiting: list[int] | None = []
    for at, clause in enumerate(clauses):
        if clause.opening == "sentence":
            waiting = []
        if waiting is None:
            continue
        if calendar.days(clause.text, [said.figure for said in clause.figures], frozenset()):
            for each in waiting:
                subjects[each] = dataclasses.replace(
                    subjects[each], days=(subjects[each] | subjects[at]).days
                )
            waiting = None
        else:
            waiting.append(at)


def _apply_the_only_name(clauses: Sequence[Clause], subjects: list[Subject]) -> None:
    """Makes the only record that an answer names the subject of the clauses before that name.

    An answer that names one record speaks of it from the start: "It leaves at 08:20. Ask for G292".
    """
    titled = {mention.own: mention.cells for clause in clauses for mention in clause.mentions if mention.own}
    if len(titled) != 1:
        return
    (cells,) = titled.values()
    for at, clause in enumerate(clauses):
        if clause.mentions or cues.OTHERS.search(clause.text):
            return
        if len(clause.figures) == 1 and not subjects[at].cells:
            subjects[at] = dataclasses.replace(subjects[at], cells=cells)


def respectively(subject: Subject, clause: Clause, said: Span) -> Subject:
    """The subject of one figure, which in "A and B cost 5 and 7 euros" is its own for each."""
    figures = clause.of_kind(said.figure.kind)
    if not 2 <= len(figures) <= _REMEMBERED:
        return subject
    named = [mention.cells & subject.cells for mention in clause.mentions[-len(figures) :]]
    are_apart = all(first.isdisjoint(second) for first, second in itertools.combinations(named, 2))
    if len(named) == len(figures) and all(named) and are_apart:
        return dataclasses.replace(subject, cells=named[figures.index(said)])
    modes = cues.MODES.meanings(clause.text)
    if len(modes) == len(figures):
        return dataclasses.replace(subject, modes=frozenset([modes[figures.index(said)]]))
    return subject


@dataclasses.dataclass
class _Thread:
    calendar: Calendar
    topic: Subject
    """What a clause speaks of if it names nothing."""
    aside: Subject | None = None
    """What the topic has just been compared with."""
    rival: Subject = Subject()
    """The last thing that the topic was compared with by name."""
    earlier: list[Cells] = dataclasses.field(default_factory=list)

    def advance(self, clause: Clause, following: Clause | None) -> Subject:
        if (
            not clause.mentions
            and cues.OTHERS.search(clause.text)
            and not cues.SAME_SUBJECT.match(clause.text)
        ):
            self.topic, self.rival, self.earlier = Subject(days=self.topic.days), Subject(), []
        subject = self._turn(self.topic, clause)
        if clause.opening == "aside":
            return self._step_aside(clause, subject)
        if self.aside and clause.opening != "sentence":
            if _OF_THE_LAST_NAME.match(clause.text) and len(clause.figures) < 2:
                return self._turn(self.aside, clause)
            if _OF_EITHER_NAME.match(clause.text):
                return subject | self._turn(self.aside, clause)

        if clause.mentions:
            self.rival = Subject()
        self.topic, self.aside = subject, None
        for mention in clause.mentions[-_REMEMBERED:]:
            self.earlier = [
                *(cells for cells in self.earlier[-_REMEMBERED:] if cells & mention.cells),
                mention.cells,
            ]
        if clause.figures and not clause.mentions and following and _is_completed_by(clause, following):
            return self._look_ahead(clause, following)
        return subject

    def _turn(self, subject: Subject, clause: Clause) -> Subject:
        """`subject` with whatever the clause names in its place."""
        modes = frozenset(cues.MODES.meanings(clause.text))
        days = self.calendar.days(clause.text, [said.figure for said in clause.figures], subject.days)
        cells = _narrow(clause, self.earlier) if clause.mentions else subject.cells
        return Subject(cells, modes or subject.modes, days or subject.days)

    def _step_aside(self, clause: Clause, subject: Subject) -> Subject:
        self.aside = subject
        if subject == self.topic and not _OF_A_BOUND.match(clause.text):  # "11 min instead of 29 min"
            return self.rival
        self.rival = subject if len(clause.mentions) == 1 else Subject()
        if clause.mentions[1:]:  # In "unlike G85, G292 costs less", the second name is the topic.
            self.topic = self._turn(self.topic, dataclasses.replace(clause, mentions=clause.mentions[1:]))
            return self.topic if "," in clause.text else self.topic | subject
        return subject if _FIGURE_FIRST.match(clause.text) and subject != self.topic else subject | self.topic

    def _look_ahead(self, clause: Clause, following: Clause) -> Subject:
        """The subject of a figure that the next clause may name: "At 120 m, Ekberg is closest"."""
        ahead = self._turn(self.topic, following)
        if cues.MODES.meanings(clause.text):
            ahead = dataclasses.replace(ahead, modes=self.topic.modes)
        is_fronted = clause.opening == "sentence" and cues.FRONTED.match(clause.text)
        is_first = not self.topic.cells and len(clause.figures) == 1 and not cues.OTHERS.search(clause.text)
        either = self.topic | ahead
        return dataclasses.replace(either, cells=ahead.cells) if is_fronted or is_first else either


def _is_completed_by(clause: Clause, following: Clause) -> bool:
    """Whether the next clause may name what this one's figures are of."""
    kinds = {said.figure.kind for said in clause.figures}
    has_its_own = any(
        said.figure.kind in kinds or clause.opening == "conjunction" for said in following.figures
    )
    return following.opening not in ("sentence", "aside") and not has_its_own


def _narrow(clause: Clause, earlier: Sequence[Cells]) -> Cells:
    """What the clause's names share, and share with earlier names: "it leaves Wuhan" is still one train."""
    cells = _shared(clause.mentions)
    narrower = [both for other in earlier if (both := cells & other) and both != cells]
    if narrower and len(clause.mentions) < 3:
        onwards = cues.ONWARDS.search(clause.text)
        cells = frozenset.intersection(*narrower) or (
            narrower[-1] if onwards else frozenset().union(*narrower)
        )
    if len(clause.mentions) > 1 and cues.LINK.search(clause.text):
        return cells
    # A place keeps its own figures beside those of the routes to it.
    return cells.union(*(mention.own for mention in clause.mentions if mention.own.isdisjoint(cells)))


def _shared(mentions: Sequence[Mention]) -> Cells:
    """What all the names share. Failing that, what neighbours share, as the legs of a trip do."""
    named = list(dict.fromkeys(mention.cells for mention in mentions))
    if common := frozenset.intersection(*named):
        return common
    named = [cells for cells in named if not any(other < cells for other in named)]
    legs = frozenset().union(*(first & second for first, second in itertools.pairwise(named)))
    return legs.union(*(cells for cells in named if cells.isdisjoint(legs)))
