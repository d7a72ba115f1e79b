"""The order in which a run meets its data, and which queries it never meets."""

import collections
import hashlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import grain

from stagent_jax.trajectory import Row

_MOST_HELD_OUT = 1000


def endless(items: Sequence[Any], seed: int) -> grain.MapDataset:
    """Every item once in each pass, shuffled anew. Any index can be read directly, so resuming is free."""
    return grain.MapDataset.source(items).shuffle(seed).repeat()


def easy_to_hard(rows: Sequence[Row], seed: int) -> grain.MapDataset:
    """As `endless`, with each pass in order of `difficulty`.

    Negatives, and rows without a difficulty, are spread evenly: a block of them would teach only refusing.
    """
    levels = collections.defaultdict(list)
    for row in rows:
        levels[max(row.get("difficulty", 0), 0)].append(row)
    spread = levels.pop(0, [])
    if not levels:
        return endless(spread, seed)
    shuffled = [grain.MapDataset.source(levels[level]).shuffle(seed) for level in sorted(levels)]
    ordered = grain.MapDataset.concatenate(shuffled).repeat()
    if not spread:
        return ordered
    return grain.MapDataset.mix([ordered, endless(spread, seed)], [len(rows) - len(spread), len(spread)])


def mixture(streams: Sequence[grain.MapDataset], weights: Sequence[float]) -> grain.MapDataset:
    """Endless streams, evenly interleaved in proportion to their weights."""
    return grain.MapDataset.mix(streams, weights) if len(streams) > 1 else streams[0]


def hold_out(
    rows: Sequence[Row], fraction: float, text_of: Callable[[Row], str] = operator.itemgetter("query")
) -> tuple[list[Row], list[Row]]:
    """Splits rows into training and held-out ones, by their text alone: no seed or order changes it."""
    texts = sorted(set(map(text_of, rows)), key=lambda text: hashlib.sha256(text.encode()).digest())
    held = set(texts[: min(math.ceil(fraction * len(texts) - 1e-9), _MOST_HELD_OUT, len(texts) - 1)])
    return [row for row in rows if text_of(row) not in held], [row for row in rows if text_of(row) in held]
