"""The texts that `web_search` searches, ranked by BM25."""

import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from tools_env.world.corpus.facts import place_passage, world_facts
from tools_env.world.corpus.passages import Passage, read_passages
from tools_env.world.corpus.terms import mentions, query_terms, text_terms
from tools_env.world.gazetteer import Gazetteer
from tools_env.world.indexes import cached
from tools_env.world.places import SETTLEMENTS, Places

__all__ = ["Corpus", "Passage"]

_K1, _B = 1.2, 0.4  # Facts differ in length by their kind, not by how wordy they are, so `_B` is low.
_SHORTLIST = 100  # The passages that are ranked again, by whether the query names their subject.
_NAMED = 1.5  # What that multiplies a score by.
_WEAKEST = 0.6  # The share of the best score that another result needs.
_COMMON = 0.1, 100  # A term says little if it is in this share of the passages, and this many.
# Words of a traveller's question that the world's facts have only in names, such as the town of Best.
_IDLE = "best top good cheap near visit"


class Corpus:
    def __init__(self, corpus: Path | None, osm: Path, places: Places, gazetteer: Gazetteer) -> None:
        self._idle = frozenset(() if corpus else query_terms(_IDLE))
        if corpus:
            self._index = cached("corpus", lambda: _Index(read_passages(corpus)), corpus)
        else:
            sights = [place for place in places.all if place.notable and place.category not in SETTLEMENTS]
            notable = [place_passage(place) for place in sights if place.name]
            name = f"facts-{zlib.crc32(ascii(notable).encode())}"
            self._index = cached(
                name, lambda: _Index([*world_facts(gazetteer), *dict.fromkeys(notable)]), osm
            )

    def search(self, query: str, limit: int = 3) -> list[Passage]:
        """The best passages, best first. There are none if nothing telling in `query` is in any."""
        return self._index.search(query, limit, self._idle)


class _Index:
    """The BM25 score of each term in each passage."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = [tuple(passage._replace(keywords="")) for passage in passages]
        self._weights = np.array([passage.weight for passage in passages], np.float32)
        texts = [text_terms(" ".join([*one.names, one.keywords, one.text])) or [""] for one in passages]
        self._terms = {
            term: index for index, term in enumerate(dict.fromkeys(t for text in texts for t in text))
        }
        scores = _bm25([[self._terms[term] for term in text] for text in texts])
        self._scores, self._rows, self._starts = scores.data, scores.indices, scores.indptr

    def search(self, query: str, limit: int, idle: Collection[str]) -> list[Passage]:
        """The terms in `idle` count only if no other is telling."""
        terms = query_terms(query)
        known = {term: self._terms[term] for term in terms if term in self._terms}
        spans = {term: slice(self._starts[index], self._starts[index + 1]) for term, index in known.items()}
        common = max(_COMMON[0] * len(self._passages), _COMMON[1])
        telling = [term for term, span in spans.items() if span.stop - span.start <= common]
        if not known or (len(known) < len(terms) and not telling):
            return []  # As for "population of Xyzzy", which every city would otherwise answer.
        if any(term not in idle for term in telling):
            spans = {term: span for term, span in spans.items() if term not in idle}
        scores = np.zeros_like(self._weights)
        for span in spans.values():
            scores[self._rows[span]] += self._scores[span]
        matches = np.flatnonzero(scores)
        scores *= self._weights
        ranked = []
        for row in matches[np.argsort(-scores[matches], kind="stable")[:_SHORTLIST]]:
            passage = Passage._make(self._passages[row])
            is_named = any(mentions(query, name) for name in passage.names)
            ranked.append((scores[row] * (_NAMED if is_named else 1), passage))
        ranked.sort(key=lambda pair: -pair[0])
        return [passage for score, passage in ranked[:limit] if score >= _WEAKEST * ranked[0][0]]


def _bm25(texts: list[list[int]]) -> sparse.csc_array:
    """Returns Lucene's BM25 score of each term in each text, with a row per text and a column per term."""
    lengths = np.array(list(map(len, texts)))
    where = np.repeat(np.arange(len(texts)), lengths), np.concatenate(texts)
    counts = sparse.csc_array((np.ones(lengths.sum()), where))  # Repeats are summed.
    texts_with = np.diff(counts.indptr)
    idf = np.log(1 + (len(texts) - texts_with + 0.5) / (texts_with + 0.5)).astype(np.float32)
    damping = _K1 * (1 - _B + _B * lengths[counts.indices] / lengths.mean())
    counts.data = idf.repeat(texts_with) * (counts.data / (damping + counts.data))
    return counts.astype(np.float32)
