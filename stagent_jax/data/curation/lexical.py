"""Finds the rows whose wording nearly repeats an earlier row's, by MinHash LSH on character n-grams.

Nothing is looked up row by row. Each shard is sketched, each band's keys are sorted to propose pairs, and
each shard's pairs are checked by their exact Jaccard similarity. So the work grows with the number of rows,
however alike they are, and no row is dropped on an estimate.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from stagent_jax.data.curation import ngrams
from stagent_jax.data.curation.shards import Shards, from_matrix, to_numpy
from stagent_jax.data.curation.stages import Stage
from stagent_jax.settings import Settings

PERMUTATIONS = 128

_RECALL_AT_THRESHOLD = 0.98  # The probability that such a pair shares a band.
_CHECKS_PER_ROW = 4
_BLOCK = 1024  # Rows whose signatures fit the processor's cache.
_MULTIPLIERS = np.random.PCG64(0).random_raw((PERMUTATIONS, 1)) | np.uint64(1)
_LOW_HALF = 2**32 - 1


class LexicalConfig(Settings):
    threshold: float = Field(default=0.8, ge=0.5, le=1)
    """A query is dropped if it shares this much of its n-grams with an earlier one (Jaccard similarity)."""
    ngram: int = Field(default=3, ge=1, le=16)
    """Characters in an n-gram. Case, spaces and punctuation do not count."""


def find_duplicates(stage: Stage, rows: Shards, config: LexicalConfig) -> Shards:
    """For each row, an earlier one that it repeats (`twin`, or -1), and their `similarity`."""
    shards, bands = len(rows.paths), PERMUTATIONS // band_width(config.threshold)
    sketches = stage.each("sketches", shards, functools.partial(_sketch, rows, config))
    copies = stage.each("copies", 1, functools.partial(_copies, sketches))
    pairs = stage.each("pairs", bands, functools.partial(_propose, sketches, copies, config))
    return stage.each(
        "twins", shards, functools.partial(_check, sketches, Shards(copies.paths + pairs.paths), config)
    )


def representatives(twin: np.ndarray) -> np.ndarray:
    """For each row, the row that is kept for it: the first in its chain of duplicates."""
    first = np.where(twin < 0, np.arange(len(twin)), twin)
    while not np.array_equal(further := first[first], first):
        first = further
    return first


def band_width(threshold: float) -> int:
    """The widest band, and so the fewest false proposals, that still finds a pair at the threshold."""
    widths = range(1, PERMUTATIONS + 1)
    return max(r for r in widths if 1 - (1 - threshold**r) ** (PERMUTATIONS // r) >= _RECALL_AT_THRESHOLD)


def signatures(texts: pa.Array, n: int) -> np.ndarray:
    """[PERMUTATIONS, texts]: the least of each text's n-grams under each permutation.

    It steps through all the texts together, so they should be of about one length.
    """
    hashes, counts = ngrams.hashed(texts, n)
    starts, multipliers = np.cumsum(counts) - counts, _MULTIPLIERS.astype(np.uint32)
    least = np.full((PERMUTATIONS, len(texts)), _LOW_HALF, np.uint32)
    permuted = np.empty_like(least)
    for offset in range(counts.max()):
        np.multiply(multipliers, hashes[starts + np.minimum(offset, counts - 1)], out=permuted)
        np.minimum(least, permuted, out=least)
    return least


def _sketch(rows: Shards, config: LexicalConfig, shard: int) -> pa.Table:
    """Sketches a shard: a key for each band, one for the whole signature, and a bit of each permutation."""
    texts = ngrams.normalise(rows.table(shard)["query"]).combine_chunks()
    width = band_width(config.threshold)
    bands = PERMUTATIONS // width
    keys, whole = np.empty((bands, len(texts)), np.uint32), np.empty(len(texts), np.uint64)
    bits = np.empty((len(texts), PERMUTATIONS // 8), np.uint8)
    by_length = np.argsort(np.asarray(pc.utf8_length(texts)))
    for block in np.split(by_length, range(_BLOCK, len(texts), _BLOCK)):
        least = signatures(texts.take(block), config.ngram)
        mixed = least * _MULTIPLIERS
        keys[:, block] = mixed[: bands * width].reshape(bands, width, -1).sum(axis=1) >> np.uint64(32)
        whole[block] = mixed.sum(axis=0)
        # A middle bit: the high ones of a minimum are 0, and the lowest is its n-gram's own.
        bits[block] = np.packbits(least.T & 1 << 12 > 0, axis=1)
    columns = {"text": texts, "whole": whole, "bits": from_matrix(bits.view(np.uint64))}
    return pa.table(columns | {f"band{band}": key for band, key in enumerate(keys)})


def _copies(sketches: Shards, _only: int) -> pa.Table:
    """Pairs each exact repeat with its first copy, to keep most of a real log out of the bands."""
    _, first, index = np.unique(sketches.column("whole"), return_index=True, return_inverse=True)
    later = np.flatnonzero(first[index] != np.arange(len(index)))
    return pa.table({"pair": later << 32 | first[index[later]], "distance": np.zeros(len(later), np.uint8)})


def _propose(sketches: Shards, copies: Shards, config: LexicalConfig, band: int) -> pa.Table:
    """Pairs each row with the first and the previous row of its bucket, unless their bits rule it out."""
    entries = sketches.column(f"band{band}").astype(np.int64) << 32 | np.arange(len(sketches))
    entries = np.delete(entries, to_numpy(copies.table(0)["pair"]) >> 32)
    entries.sort()
    rows = entries & _LOW_HALF
    opens = np.concatenate([[True], entries[1:] >> 32 != entries[:-1] >> 32])
    indices = np.flatnonzero(~opens)
    firsts = np.flatnonzero(opens)[np.cumsum(opens)[indices] - 1]

    bits = sketches.column("bits").take(rows, axis=0)
    differing = (1 - config.threshold) / 2  # Unequal minima agree in a bit half of the time.
    most = PERMUTATIONS * differing + 3 * np.sqrt(PERMUTATIONS * differing * (1 - differing))
    pairs, distances = [], []
    for earlier in (firsts, indices - 1):
        counts = np.bitwise_count(bits.take(indices, axis=0) ^ bits.take(earlier, axis=0))
        distance = counts[:, 0] + counts[:, 1]
        near = distance <= most
        pairs.append(rows[indices[near]] << 32 | rows[earlier[near]])
        distances.append(distance[near])
    pair, first = np.unique(np.concatenate(pairs), return_index=True)
    return pa.table({"pair": pair, "distance": np.concatenate(distances)[first]})


def _check(sketches: Shards, proposals: Shards, config: LexicalConfig, shard: int) -> pa.Table:
    """Checks each row's most promising pairs by their exact Jaccard similarity."""
    start, stop = sketches.starts[shard : shard + 2]
    parts = []
    for table in proposals.tables():
        low, high = np.searchsorted(to_numpy(table["pair"]), [start << 32, stop << 32])
        parts.append(table.slice(low, high - low))
    proposed = pa.concat_tables(parts)
    pair, first = np.unique(to_numpy(proposed["pair"]), return_index=True)
    pair = pair[np.lexsort([to_numpy(proposed["distance"])[first], pair >> 32])]
    rank = np.arange(len(pair)) - np.searchsorted(pair >> 32, pair >> 32)
    pair, rank = pair[rank < _CHECKS_PER_ROW], rank[rank < _CHECKS_PER_ROW]

    later, earlier = (pair >> 32) - start, pair & _LOW_HALF
    own, theirs = sketches.table(shard)["text"], sketches.take(earlier, ["text"])["text"]
    twin, similarity = np.full(stop - start, -1), np.zeros(stop - start, np.float32)
    for turn in range(_CHECKS_PER_ROW):
        tried = np.flatnonzero((rank == turn) & (twin[later] < 0))
        exact = ngrams.jaccard(own.take(later[tried]), theirs.take(tried), config.ngram)
        found = tried[exact >= config.threshold]
        twin[later[found]], similarity[later[found]] = earlier[found], exact[exact >= config.threshold]
    return pa.table({"twin": twin, "similarity": similarity})
