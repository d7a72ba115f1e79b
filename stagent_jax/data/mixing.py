"""Mixes small sets, such as negatives and general instructions, into a training set."""

import itertools
import random
from collections.abc import Sequence


def count_for(share: float, main: int, all_shares: float) -> int:
    """How many items make `share` of a mixture in which `main` items are all that `all_shares` leaves."""
    return max(round(main * share / (1 - all_shares)), share > 0)


def mix[T](main: Sequence[T], *extras: tuple[Sequence[T], float], seed: int) -> list[T]:
    """All of `main`, and enough of each extra set to make its share of the result. An empty set has none.

    No item of a set is repeated until all have been taken.
    """
    extras = tuple((items, share) for items, share in extras if items)
    generator, all_shares, mixture = random.Random(seed), sum(share for _, share in extras), list(main)
    for items, share in extras:
        shuffled = generator.sample(items, len(items))
        mixture += itertools.islice(itertools.cycle(shuffled), count_for(share, len(main), all_shares))
    return mixture
