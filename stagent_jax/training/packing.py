"""Packs episodes into rows of prefix trees, so that what they start with in common is computed once.

Sorted by their tokens, episodes are the leaves of their prefix tree in depth-first order. What two have in
common is the least that any neighbours between them have.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stagent_jax.model.transformer import Trees
from stagent_jax.trajectory import Trajectory

ROW_EPISODES = 64
"""The most episodes in a row. It is fixed, so that a batch's shapes follow from its rows' length alone."""
_WINDOW = 1024
"""Episodes are packed among this many neighbours, which keeps the time linear."""


class Row(NamedTuple):
    episodes: list[int]
    length: int


class _Branch(NamedTuple):
    key: bytes
    """An equal number of bytes for each token, which two tokens must agree in to be computed as one."""
    episode: int
    indices: np.ndarray
    """Of its tokens in the episode."""


_key = operator.attrgetter("key")


def row_lengths(most: int, step: int) -> list[int]:
    """The lengths that rows may have, up to the first of at least `most`: eight for each doubling."""
    lengths = [step]
    while lengths[-1] < most:
        lengths.append(lengths[-1] + (step << max((lengths[-1] // step).bit_length() - 4, 0)))
    return lengths


def assign(episodes: Sequence[Trajectory], lengths: Sequence[int], shards: int, replay: bool) -> list[Row]:
    """Deals the episodes to rows of these `lengths`, in as few passes of `shards` equal rows as can be.

    With `replay`, tokens are shared only if they went to the same experts.
    """
    trunks = sorted((next(_branches(each, i, replay)) for i, each in enumerate(episodes)), key=_key)
    order, sizes = np.array([(trunk.episode, len(episodes[trunk.episode].tokens)) for trunk in trunks]).T
    common = _common_starts(trunks)

    @functools.cache
    def filled_to(limit: int) -> list[list[int]]:
        return [
            order[start:][row].tolist()
            for start in range(0, len(trunks), _WINDOW)
            for row in _fill(sizes[start : start + _WINDOW], common[start : start + _WINDOW], limit)
        ]

    full = filled_to(lengths[-1])
    count = len(full) + -len(full) % shards
    # The lowest limit that needs no more rows makes them even. Several devices gain from a finer one.
    limits = lengths if shards == 1 else range(lengths[-1], 0, -max(lengths[-1] // 256, 1))[::-1]
    lowest = bisect.bisect_left(limits, (sizes - common).sum() / count)
    limit = limits[
        bisect.bisect_left(limits, True, lowest, len(limits) - 1, key=lambda x: len(filled_to(x)) <= count)
    ]
    length, even = lengths[bisect.bisect_left(lengths, max(limit, sizes.max()))], filled_to(limit)
    rows = [Row(each, length) for each in even + [[]] * (count - len(even))]
    if count == shards:
        return rows

    # One long episode would make all those rows long. A short last pass is then worth its other shape.
    rest = [index for each in full[count - shards :] for index in each]
    last = assign([episodes[index] for index in rest], lengths, shards, replay)
    uneven = [Row(each, lengths[-1]) for each in full[: count - shards]]
    uneven += [Row([rest[index] for index in row.episodes], row.length) for row in last]
    return uneven if sum(row.length for row in uneven) < 0.92 * count * length else rows


def _fill(sizes: np.ndarray, common: np.ndarray, limit: int) -> list[list[int]]:
    """Fills one row after another: next comes what has most in common with the row, and then the longest.

    An episode that is over the limit gets a row to itself.
    """
    left, rows, longest = np.ones(len(sizes), bool), list[list[int]](), sizes.max()
    while left.any():
        row, room, shared = list[int](), limit, np.zeros_like(sizes)
        while len(row) < ROW_EPISODES and (fits := left & (sizes - shared <= room) if row else left).any():
            index = int(np.argmax(np.where(fits, shared * longest + sizes, -1)))
            row.append(index)
            left[index], room = False, room - (sizes[index] - shared[index])
            before, after = (
                np.minimum.accumulate(common[index:0:-1]),
                np.minimum.accumulate(common[index + 1 :]),
            )
            shared = np.maximum(shared, np.concatenate([before[::-1], [0], after]))
        rows.append(row)
    return rows


def lay_out(episodes: Sequence[Trajectory], length: int, replay: bool) -> tuple[Trees, list[np.ndarray]]:
    """Returns one row, and where in it each episode's tokens lie."""
    branches = sorted((x for i, each in enumerate(episodes) for x in _branches(each, i, replay)), key=_key)
    tokens, parents = np.zeros((2, length), np.int32)
    positions, ends = np.full(length, -1, np.int32), np.arange(length, dtype=np.int32) + 1
    wanted, nodes = np.zeros(length, bool), [np.zeros(len(each.tokens), np.int32) for each in episodes]
    path, used = np.zeros(0, np.int32), 0
    for (_, index, indices), common in zip(branches, _common_starts(branches), strict=True):
        new = slice(used, used := used + len(indices) - common)
        path = np.concatenate([path[:common], np.arange(new.start, new.stop)])
        tokens[new], positions[new] = episodes[index].tokens[indices[common:]], np.arange(common, len(path))
        parents[path[1:]], ends[path], nodes[index][indices] = path[:-1], used, path
        wanted[path[1:]] |= episodes[index].mask[indices[1:]]
    return Trees(tokens, positions, ends, parents, wanted), nodes


def _branches(episode: Trajectory, index: int, replay: bool) -> Iterator[_Branch]:
    keys = np.ascontiguousarray(episode.tokens[:, None])
    if replay and episode.routes is not None:
        routes = np.full((len(keys), math.prod(episode.routes.shape[1:])), -1, np.int16)
        routes[: len(episode.routes)] = episode.routes.reshape(-1, routes.shape[1])
        keys = np.concatenate([keys.view(np.int16), routes], axis=1)
    return (_Branch(keys[indices].tobytes(), index, indices) for indices in episode.branches())


def _common_starts(branches: Sequence[_Branch]) -> np.ndarray:
    """How many tokens each branch has in common with the one before it."""

    def count(earlier: _Branch, later: _Branch) -> int:
        tokens = min(len(earlier.indices), len(later.indices))
        a, b = (np.frombuffer(x.key, np.int16).reshape(len(x.indices), -1)[:tokens] for x in (earlier, later))
        return int(np.argmin(np.append((a == b).all(1), False)))

    return np.array([0, *itertools.starmap(count, itertools.pairwise(branches))][: len(branches)])
