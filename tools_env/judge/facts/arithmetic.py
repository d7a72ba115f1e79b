"""The values that a clause may have worked out from its subject: so few that little fits by chance."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from tools_env.judge.facts.records import Cell

_MOST_CELLS = 8
"""Among more figures than this, some sum or difference would fit any claim."""
_DAY = 24 * 60


def sums(cells: Sequence[Cell]) -> Iterator[float]:
    """The sums of two to four figures of one record, or of legs from several calls."""
    if len(cells) > _MOST_CELLS:
        return
    for size in range(2, min(len(cells), 4) + 1):
        for group in itertools.combinations(cells, size):
            if len({(cell.record.table[0], cell.mode) for cell in group}) == 1:
                yield sum(cell.figure.value for cell in group)


def running_totals(stated: Sequence[float]) -> Iterator[float]:
    """The sums of the last two figures stated, of the last three, and so on."""
    return itertools.islice(itertools.accumulate(reversed(stated)), 1, None)


def multiples(values: Collection[float], factors: Collection[float]) -> Iterator[float]:
    if len(values) <= _MOST_CELLS:
        yield from (value * factor for value in values for factor in factors)


def differences(cells: Sequence[Cell], others: Sequence[Cell]) -> set[float]:
    """The differences between like figures of two records, or between the two ends of one."""
    if len(cells) > _MOST_CELLS:
        return set()
    return {
        abs(cell.figure.value - other.figure.value)
        for cell in cells
        for other in others[: 2 * _MOST_CELLS]
        if cell is not other and (cell.role == other.role or cell.record is other.record)
    }


def gaps(values: Collection[float], others: Collection[float]) -> set[float]:
    if len(values) > _MOST_CELLS:
        return set()
    return {abs(value - other) for value in values for other in others if value != other}


def shifted(times: Collection[float], seconds: Collection[float], sign: int) -> Iterator[float]:
    """Clock times, in minutes, after or before each duration."""
    if len(times) <= _MOST_CELLS and len(seconds) <= _MOST_CELLS:
        yield from ((time + sign * duration / 60) % _DAY for time in times for duration in seconds)
