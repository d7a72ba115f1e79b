"""Which arithmetic a clause may have done, and on which figures."""

import itertools
from collections.abc import Iterator

from tools_env.judge.facts import arithmetic, cues
from tools_env.judge.facts.clauses import Clause
from tools_env.judge.facts.lexicon import COUNT_WORDS
from tools_env.judge.facts.names import phrase
from tools_env.judge.facts.reading import Reading
from tools_env.judge.facts.records import Cell
from tools_env.judge.facts.subjects import Subject

_NEARBY = 4
"""How many clauses back the other side of a comparison may be named."""
_LARGEST_PARTY = 20


def workings(
    reading: Reading, at: int, kind: str, role: str, cells: list[Cell], *, is_new: bool
) -> Iterator[float]:
    """What arithmetic on `cells`, those of the clause's subject, may give.

    A figure that `is_new`, being in no record, may be a difference or a sum of steps in most wordings. One
    that a record holds is more likely a swap, so it needs a word such as "cheaper".
    """
    if kind == "time":
        yield from _clock_times(reading, at, role, cells)
        return
    compares = bool(cues.COMPARISON.search(reading.wording(at))) or reading.clauses[at].opening == "aside"
    if not role and (compares or is_new):
        if compares or not _is_of_one_thing(reading.clauses[at]):
            yield from _differences(reading, at, kind, cells, widely=compares)
        if kind == "duration":
            minutes = _differences(reading, at, "time", reading.cells(at, "time"), widely=compares)
            yield from (60 * each for each in minutes)
    if (is_new or compares) and (marks := [cell.figure.value for cell in cells if cell.role == "along"]):
        route_ends = [cell.figure.value for cell in cells if cell.mode]
        yield from arithmetic.gaps(marks, [*reading.stated[kind][-1:], *route_ends])
    if is_new:
        yield from arithmetic.sums([cell for cell in cells if cell.is_step])
        yield from arithmetic.sums(_everyones(cells))
    if kind != "temperature":
        yield from _totals(reading, at, kind, cells)


def _is_of_one_thing(clause: Clause) -> bool:
    """Whether the clause is about one place, one way of travel, or the way from one place to another."""
    places = min(len(clause.mentions), 1) if cues.LINK.search(clause.text) else len(clause.mentions)
    return max(places, len(cues.MODES.meanings(clause.text))) == 1


def _differences(reading: Reading, at: int, kind: str, cells: list[Cell], *, widely: bool) -> set[float]:
    """The differences between `cells` and the figures of what is named nearby.

    `widely` adds the user's figures, and any record if none is named.
    """
    by_kind, last_two = reading.sources.catalogue.by_kind, reading.stated[kind][-2:]
    of_kind = by_kind[kind] + by_kind["field"]
    named = [
        each for each in dict.fromkeys(reading.subjects[max(0, at - _NEARBY) : at + 2]) if each != Subject()
    ]
    others = list(dict.fromkeys([*cells, *(cell for subject in named for cell in subject.select(of_kind))]))
    is_narrow = len({cell.record for cell in cells}) <= 2
    between = arithmetic.differences(cells, others) if widely or is_narrow else set()
    if widely:
        between = between or arithmetic.differences(cells, of_kind)
        values = {*last_two[-1:], *(cell.figure.value for cell in cells)}
        between |= arithmetic.gaps(values, reading.given(kind))
    return between | arithmetic.gaps(last_two, last_two)


def _totals(reading: Reading, at: int, kind: str, cells: list[Cell]) -> Iterator[float]:
    stated, names = reading.stated[kind], len(reading.clauses[at].mentions)
    totals = list(arithmetic.running_totals(stated))
    is_whole = cues.WHOLE.search(reading.wording(at))
    if is_whole or not names:
        yield from totals
    if is_whole or names > 2:
        own = [cell for cell in cells if cell in reading.subjects[at].cells] or cells
        yield from arithmetic.sums(list(dict.fromkeys([*own, *_everyones(own)])))
    values = {*(cell.figure.value for cell in cells), *stated[-1:], *totals[:1], *reading.given(kind)}
    yield from arithmetic.multiples(values, _factors(reading, at, kind))


def _everyones(cells: list[Cell]) -> list[Cell]:
    """The figures of every person in the records of `cells`, since a total is of them all."""
    return list(
        dict.fromkeys(other for cell in cells if cell.name for other in cell.record.cells if other.name)
    )


def _factors(reading: Reading, at: int, kind: str) -> set[float]:
    """What a figure may be multiplied by: 2 for there and back, and for a price the size of the party."""
    clauses = reading.clauses[max(0, at - 2) : at + 1]
    clauses += [clause for clause in reading.clauses[at + 1 : at + 2] if not clause.of_kind(kind)]
    text = "".join(clause.text for clause in clauses)
    counts = {said.figure.value for clause in clauses for said in clause.of_kind("number")}
    counts |= _spelled_counts(phrase(text))
    if cues.WHOLE.search(text):
        counts |= {*reading.given("number"), *_spelled_counts(reading.sources.asked.phrases)}
    is_price = kind.isupper()
    factors = counts & set(range(2, _LARGEST_PARTY + 1)) if is_price else set()
    if cues.BOTH_WAYS.search(text):
        factors |= {2, *(2 * factor for factor in factors)}
    return factors


def _spelled_counts(words: str) -> set[float]:
    return {COUNT_WORDS[word] for word in words.split() if word in COUNT_WORDS}


def _clock_times(reading: Reading, at: int, role: str, cells: list[Cell]) -> Iterator[float]:
    """A departure plus a duration, or a deadline less one, where the record gives no such time."""
    roles = {cell.role for cell in cells}
    if (role and role in roles) or roles >= {"leaves", "arrives"} or role in ("opens", "closes"):
        return
    stated, given = reading.stated["duration"], reading.given("duration")
    seconds = {*(cell.figure.value for cell in reading.cells(at, "duration")), *given, *stated[-1:]}
    seconds.update(itertools.islice(arithmetic.running_totals(stated or given), 2))
    starts = {cell.figure.value for cell in cells} or set(reading.given("time"))
    yield from arithmetic.shifted(starts | set(reading.stated["time"][-1:]), seconds, +1)
    if role != "arrives" and not cells:
        yield from arithmetic.shifted(reading.given("time"), seconds, -1)
