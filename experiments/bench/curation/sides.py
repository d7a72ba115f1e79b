"""The two sides of the lexical benchmark. Each runs in a process of its own."""

import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.bench.curation import corpus
from experiments.bench.harness import peak_resident_bytes
from stagent_jax.data.curation import lexical
from stagent_jax.data.curation.shards import Shards
from stagent_jax.data.curation.stages import Stage

_CONFIG = lexical.LexicalConfig()
_PAIRS_CHECKED = 50_000


def ours(paths: list[Path], planted: np.ndarray) -> dict[str, Any]:
    rows, start = Shards(paths), time.perf_counter()
    twins = lexical.find_duplicates(Stage.open(paths[0].parent / "lexical", None), rows, _CONFIG)
    survivors = lexical.representatives(twin := twins.column("twin"))
    metrics = {"seconds": time.perf_counter() - start, "gigabytes": peak_resident_bytes() / 1e9}

    dropped = np.flatnonzero(twin >= 0)
    wrong = 1 - _above_threshold(rows, _sample(np.stack([dropped, twin[dropped]], axis=1))).mean()
    planted = _sample(planted)
    similar = planted[_above_threshold(rows, planted, unequal=True)]
    merged = survivors[similar[:, 0]] == survivors[similar[:, 1]]
    return metrics | {"found": merged.mean(), "pairs": len(similar), "wrong": wrong, "dropped": len(dropped)}


def plain_loop(paths: list[Path], most: int) -> float:
    """datasketch's queries a second. It copies one `MinHash`, hashes in a batch, and verifies nothing."""
    import datasketch

    texts = list(
        itertools.islice(
            (text for each in Shards(paths).tables() for text in each["query"].to_pylist()), most
        )
    )
    start, index = time.perf_counter(), datasketch.MinHashLSH(_CONFIG.threshold, lexical.PERMUTATIONS)
    empty = datasketch.MinHash(lexical.PERMUTATIONS)
    for row, text in enumerate(texts):
        sketch = empty.copy()
        sketch.update_batch([gram.encode() for gram in corpus.ngram_set(text, _CONFIG.ngram)])
        if not index.query(sketch):
            index.insert(row, sketch, check_duplication=False)
    return len(texts) / (time.perf_counter() - start)


def _sample(pairs: np.ndarray) -> np.ndarray:
    return pairs[:: max(1, len(pairs) // _PAIRS_CHECKED)]


def _above_threshold(rows: Shards, pairs: np.ndarray, *, unequal: bool = False) -> np.ndarray:
    texts = (rows.take(side, ["query"])["query"].to_pylist() for side in pairs.T)
    exact = np.array([corpus.similarity(a, b, _CONFIG.ngram) for a, b in zip(*texts, strict=True)])
    return (exact >= _CONFIG.threshold) & ~(unequal & (exact == 1))
