"""What an answer may have worked out from the figures under discussion. Little fits by chance."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from tools_env.judge.evidence import MODES, Cell, Evidence, Record
from tools_env.judge.figures import NUMBER_WORDS, Figure
from tools_env.judge.reading import Token

_OPERANDS = 12
"""How many figures of a kind, from each source, arithmetic may use."""
_DAY = 24 * 60  # minutes


class Arithmetic:
    """One step from the user's figures, the answer's so far, and those of the records that it speaks of."""

    def __init__(
        self, tokens: Sequence[Token], quoted: Sequence[Cell], evidence: Evidence, rounding: float
    ) -> None:
        named, records = {token.name for token in tokens if token.name}, {cell.record for cell in quoted}

        def is_discussed(record: Record) -> bool:
            if record in records or record.title:
                return record in records or record.title in named
            return bool(record.day or record.tags & MODES or (record.names and record.names <= named))

        self._discussed = [cell.figure for cell in evidence.cells if is_discussed(cell.record)]
        self._own = [cell.figure for cell in evidence.cells if cell.record in records]
        self._given = evidence.given.figures
        shared = (
            each for each in evidence.records if is_discussed(each) and any(c.owner for c in each.cells)
        )
        self._shared = [
            sum(cell.figure.value for cell in record.cells if cell.owner)
            for record in itertools.islice(shared, _OPERANDS)
        ]
        """For each meeting place, the sum of everyone's distances."""
        words = {*evidence.given.words, *(token.key for token in tokens)}
        counts = {NUMBER_WORDS[word] for word in words & NUMBER_WORDS.keys()} - {0, 1}
        if "twice" in evidence.given.tags or any("twice" in token.tags for token in tokens):
            counts.add(2)
        numbers = [*self._given, *(token.figure for token in tokens if token.figure)]
        self._counts = counts | {
            each.value for each in numbers if each.kind == "number" and each.value in range(2, 21)
        }
        self._rounding = rounding
        self.stated: list[Figure] = []
        """The answer's figures so far, as exact as their sources."""

    def gives_difference(self, figure: Figure) -> bool:
        return self._gives(figure, self._differences(figure.kind))

    def gives_total(self, figure: Figure) -> bool:
        return self._gives(figure, self._totals(figure.kind))

    def gives_time(self, figure: Figure) -> bool:
        return self._gives(figure, self._times())

    def _gives(self, figure: Figure, values: Iterable[float]) -> bool:
        return any(figure.restates(Figure("", figure.kind, value), self._rounding) for value in values)

    def _differences(self, kind: str) -> Iterator[float]:
        yield from (abs(a - b) for a, b in itertools.combinations(self._operands(kind), 2))
        if kind == "distance":
            yield from (abs(a - b) for a, b in itertools.combinations(self._shared, 2))
        if kind == "duration":
            yield from (abs(a - b) * 60 for a, b in itertools.combinations(self._operands("time"), 2))

    def _totals(self, kind: str) -> Iterator[float]:
        """Sums and multiples, or of temperatures the means."""
        sums = map(sum, itertools.combinations(self._operands(kind), 2))
        if kind == "temperature":
            yield from (each / 2 for each in sums)
            return
        yield from sums
        yield from self._shared * (kind == "distance")
        yield from list(itertools.accumulate(_values(reversed(self.stated), kind)))[1:]
        yield from (sum(terms) for each in (self._own, self._given) if len(terms := _values(each, kind)) > 1)
        yield from (value * count for value in self._operands(kind) for count in self._counts)

    def _times(self) -> Iterator[float]:
        """A time before or after another by one duration, or after the last one stated by two."""
        steps = [seconds / 60 for seconds in self._operands("duration")]
        for time, step in itertools.product(self._operands("time"), steps):
            yield from ((time + step) % _DAY, (time - step) % _DAY)
        for time in _values(reversed(self.stated), "time")[:1] + _values(self._given, "time")[:1]:
            yield from ((time + a / 60 + b) % _DAY for a in _values(self._given, "duration") for b in steps)

    def _operands(self, kind: str) -> set[float]:
        sources = (reversed(self.stated), self._discussed, self._given)
        return {value for figures in sources for value in _values(figures, kind)}


def _values(figures: Iterable[Figure], kind: str) -> list[float]:
    """Those of the first figures of this kind. A bare number may come from any figure as it is written."""
    values = (
        each.amount if kind == "number" else each.value for each in figures if kind in (each.kind, "number")
    )
    keeps_zero = kind in ("time", "temperature")  # Otherwise adding 0 would excuse any misplaced figure.
    kept = (value for value in values if value is not None and (value or keeps_zero))
    return list(itertools.islice(kept, _OPERANDS))
