"""The order in which a run meets its data, and which queries it never meets."""

import collections
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import grain

from stagent_jax.agent.trajectory import Row

_MOST_HELD_OUT = 1000


def endless(items: Sequence[Any], seed: int) -> grain.MapDataset:
    """Every item once in each pass, shuffled anew. Any place can be read directly, so resuming is free."""
    return grain.MapDataset.source(items).shuffle(seed).repeat()


def easy_to_hard(rows: Sequence[Row], seed: int) -> grain.MapDataset:
    """As `endless`, with each pass in order of `difficulty`. Rows without one come last."""
    levels = collections.defaultdict(list)
    for row in rows:
        levels[row.get("difficulty", math.inf)].append(row)
    shuffled = [grain.MapDataset.source(levels[level]).shuffle(seed) for level in sorted(levels)]
    return grain.MapDataset.concatenate(shuffled).repeat()


def hold_out(rows: Sequence[Row], share: float) -> tuple[list[Row], list[Row]]:
    """Splits rows into training and held-out ones, by their text alone: no seed or order changes it."""
    texts = sorted({row["query"] for row in rows}, key=lambda text: hashlib.sha256(text.encode()).digest())
    held = set(texts[: min(math.ceil(share * len(texts) - 1e-9), _MOST_HELD_OUT, len(texts) - 1)])
    return [row for row in rows if row["query"] not in held], [row for row in rows if row["query"] in held]
