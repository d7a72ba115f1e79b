"""K-center greedy: choose, again and again, the point that is farthest from all chosen so far."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

_SHORTLIST = 4096
_NUMBERS_AT_ONCE = 2**24


class Cover(NamedTuple):
    nearest: np.ndarray
    """Each point's nearest centre. A centre is its own."""
    similarity: np.ndarray
    """Their cosine; infinite for a centre, so that it is never chosen again."""

    @classmethod
    def empty(cls, points: int) -> Self:
        return cls(np.full(points, -1), np.full(points, -np.inf, np.float32))

    @property
    def centres(self) -> np.ndarray:
        return np.flatnonzero(self.similarity == np.inf)

    def add(self, vectors: np.ndarray, centres: Sequence[int] | np.ndarray) -> None:
        centres = np.asarray(centres)
        best, cosine = closest(vectors, vectors[centres])
        nearer = cosine > self.similarity
        self.nearest[nearer], self.similarity[nearer] = centres[best[nearer]], cosine[nearer]
        self.nearest[centres], self.similarity[centres] = centres, np.inf


def closest(vectors: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each unit vector, the index of the nearest among `others`, and their cosine."""
    columns = others.astype(np.float32).T
    indices, cosines = np.empty(len(vectors), int), np.empty(len(vectors), np.float32)
    step = max(1, _NUMBERS_AT_ONCE // max(columns.shape))
    for start in range(0, len(vectors), step):
        block = slice(start, start + step)
        products = vectors[block].astype(np.float32) @ columns
        indices[block] = products.argmax(axis=1)
        cosines[block] = products[np.arange(len(products)), indices[block]]
    return indices, cosines


def grow(cover: Cover, vectors: np.ndarray, size: int) -> Iterator[int]:
    """Adds centres until there are `size`, and yields how many it added after each pass over the vectors.

    Plain greedy makes a pass for each centre. This chooses from a shortlist of the farthest points for as
    long as none outside it can be farther, so it makes the same choices with a few matrix products.
    """
    while (wanted := min(size, len(vectors)) - len(cover.centres)) > 0:
        shortlist, bar = np.arange(len(vectors)), np.finfo(np.float32).max
        if len(vectors) > _SHORTLIST:
            order = np.argpartition(cover.similarity, _SHORTLIST)
            shortlist, bar = np.sort(order[:_SHORTLIST]), min(bar, cover.similarity[order[_SHORTLIST]])
        points, similarity, chosen = (
            vectors[shortlist].astype(np.float32),
            cover.similarity[shortlist],
            list[int](),
        )
        while len(chosen) < wanted and similarity[farthest := similarity.argmin()] <= bar:
            chosen.append(shortlist[farthest])
            np.maximum(similarity, points @ points[farthest], out=similarity)
            similarity[farthest] = np.inf
        cover.add(vectors, chosen)
        yield len(chosen)


def choose(vectors: np.ndarray, size: int) -> np.ndarray:
    """The indices of up to `size` centres, the first point among them."""
    cover = Cover.empty(len(vectors))
    cover.add(vectors, [0])
    for _ in grow(cover, vectors, size):
        pass
    return cover.centres
