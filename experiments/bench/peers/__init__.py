"""The peers' side of each comparison. This file imports no peer, and holds what all sides share."""

import dataclasses
import statistics
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepShapes:
    """The size of a GSPO step, and how many to run."""

    queries: int
    group_size: int
    new_tokens: int
    microbatch: int
    warm_up: int
    repeats: int
    system_tokens: int = 0
    """The length of the system message that every prompt starts with."""
    learning_rate: float = 1e-6


def even_fraction(tokens: Sequence[int]) -> float:
    """Returns the fraction of even ids: a reward that costs nothing, and varies within every group."""
    return statistics.fmean(token % 2 == 0 for token in tokens)
