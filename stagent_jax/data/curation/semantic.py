"""Finds the queries that mean what an earlier one with the same intents means."""

import functools

import faiss
import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt

from stagent_jax.data.curation.shards import Shards
from stagent_jax.data.curation.stages import Stage
from stagent_jax.settings import Settings

_BLOCK = 2048
_CELLS_SEARCHED, _SAMPLES_PER_CELL = 8, 40


class SemanticConfig(Settings):
    threshold: float = Field(default=0.92, gt=0, le=1)
    """A query is dropped if its embedding has this cosine with that of a kept one with the same intents."""
    exact_up_to: PositiveInt = 50_000
    """An intent pair with more queries than this is searched approximately, by an inverted file."""


def find_duplicates(stage: Stage, vectors: Shards, labels: Shards, config: SemanticConfig) -> Shards:
    """Each dropped `row` of `vectors`, with the kept `twin` that it repeats and their `similarity`."""
    groups = stage.each("groups", 1, functools.partial(_groups, labels))
    return stage.each("twins", len(groups), functools.partial(_of_group, vectors, groups, config))


def greedy_duplicates(vectors: np.ndarray, config: SemanticConfig) -> tuple[np.ndarray, np.ndarray]:
    """For each unit vector in turn, a kept one that is close to it or else -1, and their cosine."""
    twin, similarity = np.full(len(vectors), -1), np.zeros(len(vectors), np.float32)
    kept = _index(vectors, config)
    for start in range(0, len(vectors), _BLOCK):
        block = vectors[start : start + _BLOCK].astype(np.float32)
        cosines, found = (column[:, 0] for column in kept.search(block, 1))
        found[cosines < config.threshold] = -1
        among = np.tril(block @ block.T, -1)
        for row in np.flatnonzero((found < 0) & (among.max(axis=1) >= config.threshold)):
            to_kept = np.where(found < 0, among[row], 0)
            if to_kept.max() >= config.threshold:
                found[row], cosines[row] = start + to_kept.argmax(), to_kept.max()
        kept.add_with_ids(block[found < 0], start + np.flatnonzero(found < 0))
        twin[start : start + _BLOCK], similarity[start : start + _BLOCK] = found, cosines
    return twin, similarity


def _index(vectors: np.ndarray, config: SemanticConfig) -> faiss.Index:
    count, width = vectors.shape
    if count <= config.exact_up_to:
        return faiss.index_factory(width, "IDMap,Flat", faiss.METRIC_INNER_PRODUCT)
    cells = max(1, min(int(2 * count**0.5), count // _SAMPLES_PER_CELL))
    index = faiss.index_factory(width, f"IVF{cells},SQfp16", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[:: max(1, count // (cells * _SAMPLES_PER_CELL))].astype(np.float32))
    faiss.extract_index_ivf(index).nprobe = _CELLS_SEARCHED
    return index


def _groups(labels: Shards, _: int) -> pa.Table:
    """The rows of each pair of intents, whichever of the two is the main one."""
    main, second = labels.column("intent").astype(np.int32), labels.column("second").astype(np.int32)
    pair = np.maximum(main, second) << 16 | np.minimum(main, second) + 1
    order = np.argsort(pair, kind="stable")
    starts = np.unique(pair[order], return_index=True)[1]
    return pa.table({"rows": pa.LargeListArray.from_arrays([*starts, len(order)], order)})


def _of_group(vectors: Shards, groups: Shards, config: SemanticConfig, group: int) -> pa.Table:
    rows = groups.table(0)["rows"][group].values.to_numpy()
    twin, similarity = greedy_duplicates(vectors.spill("vector", rows), config)
    dropped = twin >= 0
    return pa.table({"row": rows[dropped], "twin": rows[twin[dropped]], "similarity": similarity[dropped]})
