"""Finds where a later checkpoint has become worse than an earlier one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from stagent_jax.rollout.intervals import Estimate


class Drop(NamedTuple):
    column: int
    best: int
    """The earlier column that it is measured against."""
    share: float
    """How much of that column's score is lost."""
    beyond_noise: bool
    """Whether the two intervals do not overlap."""


def find_drops(row: Sequence[Estimate | None], limit: float, *, is_fault: bool = False) -> list[Drop]:
    """The columns that are lower than the best before them by more than `limit`, relative to that best.

    With `is_fault` the row is a rate of faults, and the score is the share without one. Otherwise a rise
    from one fault in a thousand to two would count as 100%.
    """
    known = {column: each for column, each in enumerate(row) if each}
    scores = {column: 1 - each.value if is_fault else each.value for column, each in known.items()}
    drops = []
    for column in list(known)[1:]:
        best = max((earlier for earlier in known if earlier < column), key=scores.__getitem__)
        lost = scores[best] - scores[column]
        share = lost / abs(scores[best]) if scores[best] else float(lost > 0)
        if share > limit and not math.isclose(share, limit):
            drops.append(Drop(column, best, share, _apart(known[best], known[column])))
    return drops


def _apart(one: Estimate, other: Estimate) -> bool:
    lower, upper = sorted((one, other), key=lambda each: each.value)
    return lower.high is not None and upper.low is not None and lower.high < upper.low
