"""Checks each figure of an answer against the record that its clause speaks of."""

import dataclasses
from typing import Literal

from tools_env.judge.facts import cues
from tools_env.judge.facts.figures import Figure, Span
from tools_env.judge.facts.reading import Reading, Sources
from tools_env.judge.facts.roles import find_roles, fitting, wrong_stops
from tools_env.judge.facts.subjects import respectively
from tools_env.judge.facts.workings import workings

type _Standing = Literal["sourced", "worked out", "misplaced", "unsupported"]

_UNBOUND = ("number", "field", "date", "year")
"""Figures of these kinds need only appear in a source."""


@dataclasses.dataclass
class Findings:
    unsupported: list[str] = dataclasses.field(default_factory=list)
    """Figures that no source holds."""
    misplaced: list[str] = dataclasses.field(default_factory=list)
    """Figures and stops that a source holds, but of something else."""
    worked_out: set[Figure] = dataclasses.field(default_factory=set)
    """Sums, differences and counts."""


def bind(answer: str, sources: Sources, rounding: float) -> Findings:
    reading, findings = Reading(answer, sources), Findings()
    for at, clause in enumerate(reading.clauses):
        roles = find_roles(reading, at)
        for said in clause.figures:
            if said.figure.kind in _UNBOUND:
                standing = _check_number(sources, clause.text, said, rounding)
            else:
                standing = _check_quantity(reading, at, said, roles.get(said, ""), rounding)
            match standing:
                case "worked out":
                    findings.worked_out.add(said.figure)
                case "misplaced":
                    findings.misplaced.append(said.figure.text)
                case "unsupported":
                    findings.unsupported.append(said.figure.text)
        findings.misplaced += wrong_stops(reading, at) if clause.names else []
    return findings


def _check_quantity(reading: Reading, at: int, said: Span, role: str, rounding: float) -> _Standing:
    figure, clause, sources = said.figure, reading.clauses[at], reading.sources
    comparable = sources.catalogue.comparable(figure)
    holders = {cell for cell in comparable if figure.restates(cell.figure, rounding)}
    cells = respectively(reading.subjects[at], clause, said).select(comparable)

    must_be_a_difference = len(comparable) > 1 and _is_a_saving(clause.text, said)
    own = [] if must_be_a_difference else fitting(reading, at, cells, role)
    if source := next((cell.figure for cell in own if cell in holders), None):
        reading.accept(figure.kind, source.value if source.kind == figure.kind else figure.value)
        return "sourced"
    if sources.given.has_figure(figure, rounding) or (
        not holders and sources.results.has_figure(figure, rounding)
    ):
        reading.accept(figure.kind, figure.value)
        return "sourced"

    if figure.kind != "time" or holders.isdisjoint(cells):  # No sum makes a departure into an arrival.
        for value in workings(reading, at, figure.kind, role, cells, is_new=not holders):
            if figure.restates(Figure("", figure.kind, value), rounding):
                reading.accept(figure.kind, value)
                return "worked out"
    return "misplaced" if holders else "unsupported"


def _is_a_saving(text: str, said: Span) -> bool:
    before = cues.SAVING_BEFORE.search(text, max(0, said.start - 20), said.start)
    return bool(before or cues.SAVING_AFTER.match(text, said.end))


def _check_number(sources: Sources, text: str, said: Span, rounding: float) -> _Standing:
    """Whether a bare number is sourced, worked out or unsupported.

    A whole number may also count records or people, number a step, or be a record's day of the month.
    """
    figure, records = said.figure, sources.catalogue.records
    if sources.results.has_figure(figure, rounding) or sources.given.has_figure(figure, rounding):
        return "sourced"
    is_count = figure.value <= len(records) or cues.PARTY.match(text, said.end)
    is_label = cues.ORDINAL.search(text, max(0, said.start - 10), said.start)
    is_day = cues.DAY_OF_MONTH.match(text, said.end) and any(
        record.day and record.day % 100 == figure.value for record in records
    )
    is_whole = figure.kind == "number" and figure.text.isdigit()
    return "worked out" if is_whole and (is_count or is_label or is_day) else "unsupported"
