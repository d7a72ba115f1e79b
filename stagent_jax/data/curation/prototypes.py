"""Gives a query the intent whose prototype is nearest, in meaning and in wording together.

Embeddings alone sort queries by topic, so "hotels near the zoo" lands beside "the way to the zoo". Character
n-grams add the small words that tell them apart. A leaf's prototype is a weighted sum of all the examples,
fitted by ridge regression, which cancels what every leaf has in common.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import scipy.sparse

from stagent_jax.data.curation import ngrams
from stagent_jax.data.curation.taxonomy import OTHER, Intent, Taxonomy

_NGRAMS = (1, 2, 3)
_BITS = 20
_WORDING, _RIDGE = 0.6, 0.5
_KIN = 0.5  # How much a leaf gains from the scores of all under its primary intent.
_SECOND = 0.15  # The least score of a second intent; an example's own leaf scores up to 1.


@dataclasses.dataclass(frozen=True)
class Prototypes:
    leaves: Sequence[Intent]
    mean: np.ndarray
    rarity: np.ndarray
    """Each n-gram's inverse frequency among the examples."""
    meanings: np.ndarray
    wordings: scipy.sparse.csr_array

    @classmethod
    def fit(cls, taxonomy: Taxonomy, vectors: np.ndarray) -> Self:
        """`vectors` are the embeddings of `examples(taxonomy)`."""
        leaves = list(taxonomy.leaves.values())
        grams, mean = _grams(examples(taxonomy)), vectors.mean(axis=0, dtype=np.float32)
        rarity = np.log((2 + len(vectors)) / (1 + (grams > 0).sum(axis=0))).astype(np.float32)
        meanings, wordings = _meanings(vectors, mean), _wordings(grams, rarity)
        wanted = np.repeat(np.eye(len(leaves)), [1 + len(leaf.examples) for leaf in leaves], axis=0)
        alike = meanings @ meanings.T + (wordings @ wordings.T).toarray()
        weights = np.linalg.solve(alike + _RIDGE * np.eye(len(alike)), wanted - wanted.mean(axis=0))
        return cls(leaves, mean, rarity, meanings.T @ weights, wordings.T @ scipy.sparse.csr_array(weights))

    def intents(self, queries: Sequence[str], vectors: np.ndarray) -> list[tuple[Intent, Intent | None]]:
        """Each query's nearest leaf, and a leaf of another secondary intent if one is near too."""
        scores = _meanings(vectors, self.mean) @ self.meanings
        scores += (_wordings(_grams(queries), self.rarity) @ self.wordings).toarray()
        main = (scores + _KIN * scores @ self._related(lambda a, b: a[:1] == b[:1])).argmax(axis=1)
        scores[self._related(lambda a, b: a[:2] == b[:2] or OTHER in (a[0], b[0]))[main]] = 0
        return [
            (self.leaves[first], self.leaves[second] if score >= _SECOND else None)
            for first, second, score in zip(main, scores.argmax(axis=1), scores.max(axis=1), strict=True)
        ]

    def _related(self, paths_are: Callable[[tuple[str, ...], tuple[str, ...]], bool]) -> np.ndarray:
        return np.array([[paths_are(a.path, b.path) for b in self.leaves] for a in self.leaves])


def examples(taxonomy: Taxonomy) -> list[str]:
    """A description counts as one, so that a leaf without any can still be found."""
    return [
        text for leaf in taxonomy.leaves.values() for text in (leaf.description or leaf.name, *leaf.examples)
    ]


def _grams(texts: Sequence[str]) -> scipy.sparse.csr_array:
    bare = ngrams.normalise(pa.array(texts, pa.string()))
    return sum(ngrams.sets(bare, n, _BITS).astype(np.float32) for n in _NGRAMS)


def _meanings(vectors: np.ndarray, mean: np.ndarray) -> np.ndarray:
    centred = vectors - mean
    return centred * (1 - _WORDING) ** 0.5 / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-6)


def _wordings(grams: scipy.sparse.csr_array, rarity: np.ndarray) -> scipy.sparse.csr_array:
    weighted = grams.multiply(rarity).tocsr()
    return scipy.sparse.diags_array(np.sqrt(_WORDING / weighted.power(2).sum(axis=1))) @ weighted
