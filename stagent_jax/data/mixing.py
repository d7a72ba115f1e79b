"""Mixes small sets, such as negatives and general instructions, into a training set."""

import itertools
import random
from collections.abc import Sequence


def count_for(fraction: float, main: int, all_fractions: float) -> int:
    """How many items make `fraction` of a mixture of `main` items and extras that make `all_fractions`."""
    return max(round(main * fraction / (1 - all_fractions)), fraction > 0)


def mix[T](main: Sequence[T], *extras: tuple[Sequence[T], float], seed: int) -> list[T]:
    """All of `main`, and enough of each extra set to make its fraction of the result.

    An empty set is ignored. No item of a set is repeated until all have been taken.
    """
    extras = tuple((items, fraction) for items, fraction in extras if items)
    generator, all_fractions, mixture = (
        random.Random(seed),
        sum(fraction for _, fraction in extras),
        list(main),
    )
    for items, fraction in extras:
        shuffled = generator.sample(items, len(items))
        mixture += itertools.islice(itertools.cycle(shuffled), count_for(fraction, len(main), all_fractions))
    return mixture
