"""Holds each figure of an answer against the record that its clause speaks of."""

import collections
import dataclasses
import datetime
import itertools
from collections.abc import Iterator

from stagent_jax.reward import arithmetic, cues
from stagent_jax.reward.catalogue import Catalogue
from stagent_jax.reward.clauses import Clause, split_clauses
from stagent_jax.reward.evidence import Evidence
from stagent_jax.reward.figures import Figure, Span
from stagent_jax.reward.lexicon import COUNT_WORDS
from stagent_jax.reward.names import phrase
from stagent_jax.reward.records import Cell
from stagent_jax.reward.subjects import Calendar, Subject, follow, respectively

_REMEMBERED = 5
"""How many of the figures last stated may go into a sum or a difference."""
_NEARBY = 4
"""How many clauses away the other side of a comparison may be named."""


@dataclasses.dataclass
class Findings:
    unsupported: list[str] = dataclasses.field(default_factory=list)
    """Figures that no source holds."""
    misplaced: list[str] = dataclasses.field(default_factory=list)
    """Figures and stops that a source holds, but of something else."""
    worked_out: set[Figure] = dataclasses.field(default_factory=set)
    """Sums, differences and counts."""


@dataclasses.dataclass(frozen=True)
class Sources:
    catalogue: Catalogue
    results: Evidence
    given: Evidence
    """What the user gave, which is true of whatever it is said."""
    asked: Evidence
    """The user's own turns."""
    today: datetime.date | None


def bind(answer: str, sources: Sources, rounding: float) -> Findings:
    return _Reader(answer, sources, rounding).read()


class _Reader:
    def __init__(self, answer: str, sources: Sources, rounding: float) -> None:
        self._sources, self._catalogue, self._rounding = sources, sources.catalogue, rounding
        self._clauses = split_clauses(answer, self._catalogue)
        calendar = Calendar(sources.today, self._catalogue)
        asked = sources.asked
        days = calendar.days(asked.phrases.replace(" ", "") + asked.phrases, asked.figures, frozenset())
        self._subjects = follow(self._clauses, calendar, days)
        self._stated = collections.defaultdict[str, list[float]](list)
        self._findings = Findings()

    def read(self) -> Findings:
        for at, clause in enumerate(self._clauses):
            roles = self._roles(at)
            for said in clause.figures:
                self._check(at, said, roles.get(said, ""))
            self._findings.misplaced += self._wrong_stops(clause)
        return self._findings

    def _check(self, at: int, said: Span, role: str) -> None:
        figure, text, sources = said.figure, self._clauses[at].text, self._sources
        comparable = self._catalogue.comparable(figure)
        holders = {cell for cell in comparable if figure.restates(cell.figure, self._rounding)}
        is_sourced = bool(holders) or sources.results.has_figure(figure, self._rounding)
        is_given = sources.given.has_figure(figure, self._rounding)
        if figure.kind in ("number", "field", "date", "year"):
            if not (is_sourced or is_given):
                self._check_count(text, said)
            return

        cells = respectively(self._subjects[at], self._clauses[at], said).select(comparable)
        is_saving = cues.SAVING_BEFORE.search(text, max(0, said.start - 20), said.start) or (
            cues.SAVING_AFTER.match(text, said.end)
        )
        fitting = [] if is_saving and len(comparable) > 1 else self._fitting(at, cells, role)
        stated = self._stated[figure.kind]
        if source := next((cell.figure for cell in fitting if cell in holders), None):
            stated.append(source.value if source.kind == figure.kind else figure.value)
        elif is_given or (is_sourced and not holders):
            stated.append(figure.value)
        else:
            in_wrong_role = figure.kind == "time" and not holders.isdisjoint(cells)
            values = () if in_wrong_role else self._workings(at, figure, role, cells, is_new=not holders)
            fits = (v for v in values if figure.restates(Figure("", figure.kind, v), self._rounding))
            if (value := next(fits, None)) is None:
                (self._findings.misplaced if holders else self._findings.unsupported).append(figure.text)
                return
            self._findings.worked_out.add(figure)
            stated.append(value)
        del stated[:-_REMEMBERED]

    def _check_count(self, text: str, said: Span) -> None:
        """A whole number may count records, number a step, or be the party that a price is worked out for."""
        figure = said.figure
        is_label = cues.ORDINAL.search(text, max(0, said.start - 10), said.start)
        records = self._catalogue.records
        is_day = cues.DAY_OF_MONTH.match(text, said.end) and any(
            record.day and record.day % 100 == figure.value for record in records
        )
        is_small = figure.value <= len(records) or is_label or is_day or cues.PARTY.match(text, said.end)
        if figure.kind == "number" and figure.text.isdigit() and is_small:
            self._findings.worked_out.add(figure)
        else:
            self._findings.unsupported.append(figure.text)

    def _roles(self, at: int) -> dict[Span, str]:
        """The part that each figure of a clause plays, where the wording is plain."""
        clause, roles = self._clauses[at], dict[Span, str]()
        for kind, choice in cues.ROLES.items():
            if not (figures := clause.of_kind(kind)) or cues.NEGATION.search(clause.text):
                continue
            is_cut = kind == "time" and cues.TRAILING_WORDS.match(clause.text, figures[-1].end)
            found = choice.meanings(clause.text[: figures[-1].end] if is_cut else clause.text)
            if not found and kind == "temperature" and self._names_a_day(at):
                found = choice.meanings(self._wording(at))
            if len(figures) == 2 and len(found) != 2:
                found = self._ends_of_a_range(at, *figures)
            if len(found) == len(figures):
                roles |= dict(zip(figures, found, strict=True))
        return roles

    def _ends_of_a_range(self, at: int, first: Span, last: Span) -> list[str]:
        """ "08:20 to 10:15" of one record, or "8 to 12°C", gives its two ends in order."""
        kind, text = first.figure.kind, self._clauses[at].text
        cells = self._subjects[at].select(self._catalogue.by_kind[kind])
        if len(cells) != 2 or cells[0].record is not cells[1].record:
            return []
        if not cues.RANGE.fullmatch(text, first.end, last.start) and "|" not in text:
            return []
        if kind == "temperature":
            return ["low", "high"] if first.figure.value <= last.figure.value else []
        return [cell.role for cell in cells] if kind == "time" else []

    def _names_a_day(self, at: int) -> bool:
        return at > 0 and self._subjects[at].days != self._subjects[at - 1].days

    def _wording(self, at: int) -> str:
        """A clause after "and" shares the words of the one before: "in all, 2 km and 25 min"."""
        clause = self._clauses[at]
        return (
            f"{self._clauses[at - 1].text} {clause.text}" if clause.opening == "conjunction" else clause.text
        )

    def _fitting(self, at: int, cells: list[Cell], role: str) -> list[Cell]:
        """Those of the subject's cells that the clause's wording allows."""
        clause, subject = self._clauses[at], self._subjects[at]
        cells = [cell for cell in cells if not cell.role or cell.role != cues.OPPOSITES.get(role)]
        routes = [cell for cell in cells if cell.mode and (not subject.cells or cell in subject.cells)]
        if not routes:
            return cells
        if role == "straight":
            return [cell for cell in cells if not cell.mode] or cells
        modes = cues.MODES.meanings(clause.text) if len(clause.figures) == 1 else []
        if modes or role == "route":
            cells = [cell for cell in cells if cell.mode or cell.role]
        if cues.WHOLE.search(clause.text) or cues.JOURNEY.search(clause.text):
            return [cell for cell in cells if not cell.is_step and cell.role != "along"]
        if len(modes) == 1 and any(cell.is_step and cell.mode in modes for cell in cells):
            return [cell for cell in cells if cell.mode in modes]
        return cells

    def _workings(
        self, at: int, figure: Figure, role: str, cells: list[Cell], *, is_new: bool
    ) -> Iterator[float]:
        """What arithmetic on the clause's subject may give. `is_new` says that no record has the figure."""
        kind, text, stated = figure.kind, self._wording(at), self._stated[figure.kind]
        cells = [cell for cell in cells if cell.figure.kind in (kind, "field")]
        if kind == "time":
            yield from self._clock_times(at, role, cells)
            return
        contrasts = [clause.opening == "aside" for clause in self._clauses[max(0, at - 2) : at + 1]]
        follows_a_pair = is_new and not self._clauses[at].mentions and (any(contrasts) or len(stated) == 2)
        if not role and (cues.COMPARISON.search(text) or contrasts[-1] or follows_a_pair):
            yield from self._differences(at, kind, cells)
            if kind == "duration":
                times = self._subjects[at].select(self._catalogue.by_kind["time"])
                yield from (60 * minutes for minutes in self._differences(at, "time", times))
        elif kind == "duration" and not cells:
            times = self._subjects[at].select(self._catalogue.by_kind["time"])
            yield from (60 * minutes for minutes in arithmetic.differences(times, times))
        if is_new and (marks := [cell.figure.value for cell in cells if cell.role == "along"]):
            ends = [cell.figure.value for cell in cells if cell.mode]
            yield from arithmetic.gaps(
                marks, [*stated[-1:], *ends]
            )  # The way on to the next stop, or the end.
        if kind == "temperature":
            return
        totals = list(arithmetic.running_totals(stated))
        is_whole = cues.WHOLE.search(text)
        if is_whole or not self._clauses[at].mentions:
            yield from totals
        if is_whole or len(self._clauses[at].mentions) > 2:
            yield from arithmetic.sums(self._with_siblings(at, cells))
        if factors := self._factors(at, kind):
            values = {cell.figure.value for cell in cells} | {*stated[-1:], *totals[:1], *self._given(kind)}
            yield from arithmetic.multiples(values, factors)

    def _with_siblings(self, at: int, cells: list[Cell]) -> list[Cell]:
        """A total is of the subject's whole record, though the clause before spoke of one of its figures."""
        subject = self._subjects[at].cells
        cells = [cell for cell in cells if cell in subject] or cells
        shared = (other for cell in cells if cell.name for other in cell.record.cells if other.name)
        return list(dict.fromkeys([*cells, *shared]))

    def _differences(self, at: int, kind: str, cells: list[Cell]) -> set[float]:
        of_kind = self._catalogue.by_kind[kind] + self._catalogue.by_kind["field"]
        nearby = dict.fromkeys(self._subjects[max(0, at - _NEARBY) : at + 2])
        named = (subject for subject in nearby if subject != Subject())
        others = list(
            dict.fromkeys([*cells, *(cell for subject in named for cell in subject.select(of_kind))])
        )
        stated = self._stated[kind]
        between = arithmetic.differences(cells, others) or arithmetic.differences(cells, of_kind)
        values = {*stated[-1:], *(cell.figure.value for cell in cells)}
        return (
            between | arithmetic.gaps(stated[-2:], stated[-2:]) | arithmetic.gaps(values, self._given(kind))
        )

    def _clock_times(self, at: int, role: str, cells: list[Cell]) -> Iterator[float]:
        """A departure plus a duration, or a deadline less one, where the record gives no such time."""
        roles = {cell.role for cell in cells}
        if (role and role in roles) or roles >= {"leaves", "arrives"} or role in ("opens", "closes"):
            return
        stated = self._stated["duration"]
        durations = self._subjects[at].select(self._catalogue.by_kind["duration"])
        seconds = {cell.figure.value for cell in durations} | {*self._given("duration"), *stated[-1:]}
        seconds.update(itertools.islice(arithmetic.running_totals(stated or self._given("duration")), 2))
        starts = {cell.figure.value for cell in cells} or set(self._given("time"))
        yield from arithmetic.shifted(starts | set(self._stated["time"][-1:]), seconds, +1)
        if role != "arrives" and not cells:
            yield from arithmetic.shifted(self._given("time"), seconds, -1)

    def _factors(self, at: int, kind: str) -> set[float]:
        """Two for there and back, and for a price the size of the party."""
        clauses = self._clauses[max(0, at - 2) : at + 1]
        clauses += [clause for clause in self._clauses[at + 1 : at + 2] if not clause.of_kind(kind)]
        text = "".join(clause.text for clause in clauses)
        counts = {
            said.figure.value
            for clause in clauses
            for said in clause.figures
            if said.figure.kind == "number" and said.figure.value.is_integer()
        } | _spelled_counts(phrase(text))
        if cues.WHOLE.search(text):
            counts |= {*self._given("number"), *_spelled_counts(self._sources.asked.phrases)}
        factors = {count for count in counts if 2 <= count <= 20} if kind.isupper() else set()
        if cues.BOTH_WAYS.search(text):
            factors |= {2, *(2 * factor for factor in factors)}
        return factors

    def _given(self, kind: str) -> list[float]:
        return list(dict.fromkeys(each.value for each in self._sources.given.figures if each.kind == kind))

    def _wrong_stops(self, clause: Clause) -> list[str]:
        """The stop at which a ride starts, said to be where it ends, or the reverse."""
        rides = [ride for record in self._catalogue.records for ride in record.rides] if clause.names else []
        actions = cues.STOPS.meanings(clause.text) if rides else []
        starts, ends = ({phrase(ride[side]) for ride in rides} for side in (0, 1))
        stops = [name for name in clause.names if phrase(name) in starts | ends]
        if len(actions) != len(stops):
            return []
        wrong = {"board": ends - starts, "alight": starts - ends}
        return [name for name, action in zip(stops, actions, strict=True) if phrase(name) in wrong[action]]


def _spelled_counts(words: str) -> set[float]:
    return {COUNT_WORDS[word] for word in words.split() if word in COUNT_WORDS}
