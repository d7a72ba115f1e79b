"""A table too large for memory, kept as Arrow files that are mapped only while they are read."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from stagent_jax.files.writing import replacing


def save(path: Path, table: pa.Table) -> None:
    with replacing(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def load(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def from_matrix(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """A vector, or the matrix that `from_matrix` was given."""
    if not pa.types.is_fixed_size_list(column.type):
        return column.to_numpy()
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return whole.flatten().to_numpy().reshape(-1, column.type.list_size)


class Shards:
    """Arrow files read as one table, indexed from 0. It holds only their paths, so it is cheap to send."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The number of each shard's first row, and last the number of rows."""
        return np.cumsum([0, *map(len, self.tables())])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def table(self, shard: int) -> pa.Table:
        return load(self.paths[shard])

    def tables(self) -> Iterator[pa.Table]:
        return map(load, self.paths)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([np.array(to_numpy(table[name])) for table in self.tables()])

    def take(self, rows: Sequence[int] | np.ndarray, columns: Sequence[str]) -> pa.Table:
        """The rows at these indices, in the order given."""
        distinct, indices = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        parts = list(self._parts(distinct, columns)) or [self.table(0).select(columns).slice(0, 0)]
        return pa.concat_tables(parts).take(indices)

    def spill(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A matrix column at these ascending rows, in a nameless file that the system can page out."""
        form = to_numpy(self.take(rows[:1], [name])[name])
        if not len(rows):
            return form
        with tempfile.TemporaryFile(dir=self.paths[0].parent) as file:
            for part in self._parts(rows, [name]):
                file.write(to_numpy(part[name]).data)
            file.flush()
            return np.asarray(np.memmap(file, form.dtype, "r", shape=(len(rows), form.shape[1])))

    def _parts(self, ascending: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        for shard, rows in enumerate(np.split(ascending, np.searchsorted(ascending, self.starts[1:-1]))):
            if len(rows):
                yield self.table(shard).select(columns).take(rows - self.starts[shard])
