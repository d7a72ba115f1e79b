"""Character n-grams of many texts at once. They need no word breaks, so Chinese works as English does."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

_ODD = np.uint64(0x9E3779B97F4A7C15)
_PAIRS_AT_ONCE = 4096


def normalise(texts: pa.Array) -> pa.Array:
    """The texts in lower case and NFKC, with only letters and digits, unless that would leave nothing."""
    folded = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    bare = pc.replace_substring_regex(folded, r"[^\p{L}\p{N}\p{M}]+", "")
    return pc.if_else(pc.equal(bare, ""), folded, bare)


def hashed(texts: pa.Array, n: int) -> tuple[np.ndarray, np.ndarray]:
    """A 32-bit hash of every n-gram, text after text, and how many each text has. A short text has one."""
    padded = pc.utf8_rpad(texts, n, " ")
    codes = np.frombuffer("".join(padded.to_pylist()).encode("utf-32-le"), np.uint32)
    counts = np.asarray(pc.utf8_length(padded), np.int64) - (n - 1)
    hashes = np.zeros(max(len(codes) - (n - 1), 0), np.uint64)
    for offset in range(n):
        hashes += codes[offset : offset + len(hashes)]
        hashes *= _ODD
        hashes ^= hashes >> np.uint64(29)
    within_a_text = np.arange(counts.sum()) + (n - 1) * owners(counts)
    return (hashes[within_a_text] * _ODD >> np.uint64(32)).astype(np.uint32), counts


def owners(counts: np.ndarray) -> np.ndarray:
    """The text that each of `hashed`'s n-grams is from."""
    return np.repeat(np.arange(len(counts)), counts)


def sets(texts: pa.Array, n: int, bits: int) -> scipy.sparse.csr_array:
    """Which n-grams each text has, as a row of 2**bits booleans."""
    hashes, counts = hashed(texts, n)
    indices = owners(counts), hashes.astype(np.int64) >> 32 - bits
    return scipy.sparse.csr_array((np.ones(len(hashes), bool), indices), (len(texts), 2**bits))


def jaccard(left: pa.Array, right: pa.Array, n: int) -> np.ndarray:
    """For each pair of texts, the fraction of their distinct n-grams that both have."""
    similarities = [np.zeros(0)]
    for start in range(0, len(left), _PAIRS_AT_ONCE):
        sides = [hashed(texts[start : start + _PAIRS_AT_ONCE], n) for texts in (left, right)]
        keys = [owners(counts) << 33 | hashes.astype(np.int64) << 1 for hashes, counts in sides]
        grams = _distinct(np.sort(np.concatenate([keys[0], keys[1] | 1]))) >> 1  # A shared one stays twice.
        either = np.bincount(_distinct(grams) >> 32)
        similarities.append((np.bincount(grams >> 32) - either) / either)
    return np.concatenate(similarities)


def closest(texts: pa.Array, others: pa.Array, n: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of a few texts, the most similar of all `others` and its Jaccard similarity, exactly."""
    has = sets(pa.array(texts.to_pylist() + others.to_pylist()), n, 32)
    used, columns = np.unique(has.indices, return_inverse=True)
    has = scipy.sparse.csr_array((has.data.astype(np.int32), columns, has.indptr), (has.shape[0], len(used)))
    sizes, theirs = has.sum(axis=1), has[len(texts) :].T.tocsr()
    indices, similarities = np.zeros(len(texts), int), np.zeros(len(texts))
    for row in range(len(texts)):
        shared = (has[[row]] @ theirs).toarray()[0]
        each = shared / (sizes[row] + sizes[len(texts) :] - shared)
        indices[row], similarities[row] = each.argmax(), each.max()
    return indices, similarities


def _distinct(ascending: np.ndarray) -> np.ndarray:
    return ascending[np.concatenate([[True], ascending[1:] != ascending[:-1]])]
