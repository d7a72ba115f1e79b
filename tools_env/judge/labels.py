"""What each figure of an answer is said of: a record, a way of travel, a day, a person or a role.

The words around a figure give it labels, and a cell of a result has labels of its own. A figure is misplaced
if every cell that holds it goes against one of its labels.
"""

import collections
import datetime
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from tools_env.judge.evidence import MODES, ROLES, WEEKDAYS, Cell, Evidence
from tools_env.judge.needs import Needs
from tools_env.judge.reading import Passage, Phrase, Token, is_plain, sentences

type Labels = Collection[Hashable]

_NAMESAKES = 50
_DAYS_AHEAD = ("today", "tomorrow", "overmorrow")
_UP_TO = frozenset(["to", "→", "~", "-", "–", "—", "到", "至"])


class Aspect(NamedTuple):
    """One respect in which an answer and a cell may disagree."""

    said: dict[Token, Labels]
    held: Callable[[Cell], Labels]
    tells_records_apart: bool = False

    def fits(self, token: Token, cell: Cell) -> bool:
        said = self.said.get(token)
        return not said or not (held := self.held(cell)) or any(label in said for label in held)

    def identifies(self, token: Token, cell: Cell) -> bool:
        return bool(self.tells_records_apart and self.said.get(token) and self.held(cell))


def aspects(tokens: Sequence[Token], evidence: Evidence, needs: Needs) -> list[Aspect]:
    owners, asked = evidence.owners, [record.day for record in needs.records if record.day]
    modes = _label(tokens, lambda token: token.tags & MODES, subject=())
    tools = {record.tool for record in evidence.records if record.names and not record.title}
    return [
        _titles(tokens, evidence),
        *(_calls(tokens, evidence, tool) for tool in tools),
        Aspect(modes, lambda cell: cell.record.tags & MODES, True),
        Aspect(_label(tokens, lambda token: _days(token, evidence), subject=asked), _day_of, True),
        Aspect(_label(tokens, lambda token: owners & {token.name}), lambda cell: owners & {cell.owner}),
        *(_role(tokens, kind, pair) for kind, pairs in ROLES.items() for pair in pairs),
    ]


def _titles(tokens: Sequence[Token], evidence: Evidence) -> Aspect:
    """A record without a price says nothing against another's, so a title labels only its own kinds."""
    kinds = {(cell.record.title, cell.figure.kind) for cell in evidence.cells if cell.record.title}
    titles, said = {title for title, _ in kinds}, dict[Token, Labels]()
    parts = collections.defaultdict[str, list[Phrase]](list)
    for title in titles:
        for word in (each for each in title if not (is_plain(each) or each in evidence.given.words)):
            parts[word].append(title)

    def meaning(token: Token) -> Labels:
        return parts[token.key][:_NAMESAKES] if token.is_capitalised else titles & {token.name}

    for token, labels in _label(tokens, meaning, subject=()).items():
        said[token] = [each for each in labels if {(each, token.kind), (each, "field")} & kinds]
    return Aspect(said, lambda cell: titles & {cell.record.title}, True)


def _calls(tokens: Sequence[Token], evidence: Evidence, tool: str) -> Aspect:
    """Records without a title go by their call's names: all of them if the answer gives all, or else any."""
    calls = {each.names for each in evidence.records if each.tool == tool and each.names and not each.title}
    names = frozenset[Phrase]().union(*calls)
    said = _label(tokens, lambda token: names & {token.name}, subject=())
    said = {
        token: [call for call in calls if call.issubset(labels)] or labels for token, labels in said.items()
    }

    def held(cell: Cell) -> Labels:
        record = cell.record
        return [*record.names, record.names] if record.tool == tool and record.names in calls else ()

    return Aspect(said, held, len(calls) > 1)


def _role(tokens: Sequence[Token], kind: str, pair: tuple[str, str]) -> Aspect:
    said = _label(tokens, lambda token: token.tags.intersection(pair))
    for first in tokens if kind in ("time", "temperature") else ():  # A range tells its ends by their order.
        if first.kind == kind and first.clause.tags.isdisjoint(pair):
            last = next((each for each in first.neighbours(2) if each.key not in _UP_TO), None)
            if last and last.kind == kind:
                said |= {first: pair[:1], last: pair[1:]}
    for token in (each for each in tokens if each.kind == kind == "distance" and not said.get(each)):
        said[token] = _travelled(token).intersection(pair)

    def held(cell: Cell) -> Labels:
        return cell.roles.intersection(pair) if cell.figure.kind in (kind, "field") else ()

    return Aspect(said, held)


def _travelled(distance: Token) -> set[str]:
    """The roles that the next word gives a distance: "a 610 m walk" is no straight line."""
    before, after = distance.neighbours(-1), distance.neighbours(1)
    if any(each.key == "走" for each in before):
        return {"walking", "route"}
    is_beside = any(each.tags & MODES or each.key == "trip" for each in before + after)
    return {"route"} if is_beside or any(map(distance.follows, MODES)) else set()


def _day_of(cell: Cell) -> Labels:
    day, is_overnight = cell.record.day, "day" in cell.record.words  # As in "00:30 (+1 day)".
    return [day] if day and cell.figure.kind in ("temperature", "time") and not is_overnight else []


def _days(token: Token, evidence: Evidence) -> Labels:
    """The days that a token may mean. `None` stands for one that no result has."""
    days = evidence.results.days
    if token.figure and token.figure.kind == "date":
        return [day for day in days if day.month * 100 + day.day == token.figure.value] or [None]
    if token.tags.intersection(WEEKDAYS):
        return [day for day in days if WEEKDAYS[day.weekday()] in token.tags] or [None]
    if "next_day" in token.tags:
        return [day + datetime.timedelta(1) for day in days]
    ahead = (count for count, tag in enumerate(_DAYS_AHEAD) if tag in token.tags)
    return [evidence.today + datetime.timedelta(count) for count in ahead if evidence.today]


def _label(
    tokens: Sequence[Token], meaning: Callable[[Token], Labels], subject: Labels | None = None
) -> dict[Token, Labels]:
    """What each figure is said of, in one respect. Where the wording allows several readings, all count.

    Args:
        tokens: The answer.
        meaning: The labels that a token gives, if any.
        subject: If labels of this sort carry on to later clauses, those to begin with.
    """
    found = (
        (token, meaning(token)) for token in tokens if token.tags or token.is_capitalised or not token.is_word
    )
    meanings = {token: frozenset(labels) for token, labels in found if labels}

    def of(marks: Iterable[Token]) -> frozenset[Hashable]:
        return frozenset().union(*map(meanings.__getitem__, marks))

    labels: dict[Token, Labels] = {}
    earlier, carries = frozenset(subject or ()), subject is not None
    for sentence in sentences(each for each in tokens if each.figure or each in meanings):
        marks = _marks(sentence, meanings)
        current = of(marks) if marks and not marks[0].follows("than") else earlier | of(marks)
        lists = _pair(sentence, marks, apart=True)
        for clause in dict.fromkeys(each.clause for each in sentence.tokens if each.figure):
            near = _marks(clause, meanings)
            than = next((each.index for each in clause.tokens if "than" in each.tags), len(tokens))
            pairs, inherited = _pair(clause, near), frozenset[Hashable]()
            turns_away = not near and ("other" in clause.tags or ("best" in clause.tags and not marks))
            if carries and not turns_away and all(mark.follows("than") for mark in near):
                inherited = (
                    current | earlier if marks and clause.tokens[-1].index < marks[0].index else current
                )
            for token in (each for each in clause.tokens if each.figure):
                is_led = (
                    carries and len(near) == 1 and near[0].index < token.index and not token.follows("than")
                )
                labels[token] = inherited | of([*pairs.get(token, near * is_led), *lists.get(token, ())])
                if carries and near and token.index < than < near[0].index and not near[0].follows("than"):
                    labels[token] = earlier  # As in "its 420 m beats the 430 m of Torni".
        earlier = of(mark for mark in marks if not mark.follows("than")) or earlier
    return labels


def _marks(passage: Passage, meanings: dict[Token, frozenset[Hashable]]) -> list[Token]:
    """The tokens that give labels. One that repeats the last, with no figure between, adds nothing."""
    marks, last = [], None
    for token in passage.tokens:
        if token in meanings and meanings[token] != last:
            marks.append(token)
        last = meanings.get(token, None if token.figure else last)
    return marks


def _pair(passage: Passage, marks: list[Token], apart: bool = False) -> dict[Token, list[Token]]:
    """Gives the figures of each kind their marks. With `apart`, only as in "A and B are 1 and 2"."""
    by_kind, pairs = collections.defaultdict[str, list[Token]](list), dict[Token, list[Token]]()
    for token in passage.tokens if marks else ():
        if token.figure:
            by_kind[token.kind].append(token)
    for figures in by_kind.values():
        leads, trails = marks[-1].index < figures[0].index, marks[0].index > figures[-1].index
        if len(figures) == len(marks) and (not apart or (len(marks) > 1 and (leads or trails))):
            pairs |= {figure: [mark] for figure, mark in zip(figures, marks, strict=True)}
        elif not apart and len(marks) > len(figures):
            pairs |= dict.fromkeys(figures, marks)
        elif not apart and (leads or trails):
            pairs[figures[0 if leads else -1]] = marks
    return pairs
