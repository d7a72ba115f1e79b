"""The safetensors format, read and written a part at a time. FP8 tensors are scaled as they are read."""

import dataclasses
import json
import math
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from stagent_jax.errors import InputError

type Header = dict[str, jax.ShapeDtypeStruct]
"""The tensors to write, by name, in the order in which their values come."""

_DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
    "F8_E4M3": jnp.float8_e4m3fn,
    "F8_E5M2": jnp.float8_e5m2,
}
_TYPE_NAMES = {np.dtype(dtype): name for name, dtype in _DTYPES.items()}
_SCALE_SUFFIX = "_scale_inv"
_BAND_VALUES = 2**19
"""How much of a tensor is read at a time, which bounds the mapped pages and FP8's float32 copies."""


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A tensor that stays on disk until a part of it is read."""

    values: np.ndarray
    file: mmap.mmap
    """The memory that `values` is a view of."""
    scales: "Tensor | None" = None
    """For FP8, the multiplier of each block of the last two axes."""
    block: tuple[int, int] = (1, 1)
    first_row: int = 0
    """Where `values` starts in the matrix that `scales` covers."""

    def read_into(self, out: np.ndarray, rows: slice, *columns: slice) -> None:
        """Copies a part of a vector or matrix, cast to the type of `out`."""
        for band in self._bands(rows):
            out[band.start - rows.start : band.stop - rows.start] = self._read(band, *columns)

    def equals(self, other: "Tensor") -> bool:
        if self.values.shape != other.values.shape or not self.values.ndim:
            return False
        bands = zip(self._bands(slice(None)), other._bands(slice(None)), strict=True)
        return all(np.array_equal(self.values[ours], other.values[theirs]) for ours, theirs in bands)

    def rows_of(self, matrix: int, start: int = 0, stop: int | None = None) -> "Tensor":
        """Some rows of one matrix in a stack of them."""
        scales = self.scales and self.scales.rows_of(matrix)
        return Tensor(self.values[matrix, start:stop], self.file, scales, self.block, start)

    def _read(self, *index: slice) -> np.ndarray:
        if self.scales is None:
            return self.values[index]
        rows, columns = (np.arange(size)[part] for size, part in zip(self.values.shape, index, strict=True))
        scales = self.scales.values[(rows + self.first_row) // self.block[0]][:, columns // self.block[1]]
        return self.values[index].astype(np.float32) * scales.astype(np.float32)

    def _bands(self, rows: slice) -> Iterator[slice]:
        """A few rows at a time. The pages that were touched are given back, or they would stay resident."""
        start, stop, _ = rows.indices(len(self.values))
        step = max(1, _BAND_VALUES // max(1, math.prod(self.values.shape[1:])))
        for first in range(start, stop, step):
            yield slice(first, min(first + step, stop))
            if hasattr(mmap, "MADV_DONTNEED"):  # Windows has no such call.
                for tensor in filter(None, (self, self.scales)):
                    tensor.file.madvise(mmap.MADV_DONTNEED)


def open_tensors(files: Iterable[Path], fp8_block: tuple[int, int] | None) -> dict[str, Tensor]:
    """Every tensor by name, each FP8 one joined with its scales."""
    tensors: dict[str, Tensor] = {}
    for path in files:
        found = _map_file(path)
        if repeated := found.keys() & tensors.keys():
            raise InputError(f"{min(repeated)} is in {path} and in another shard. Download the model again.")
        tensors |= found
    scaled = {}
    for name in [name for name, tensor in tensors.items() if tensor.values.itemsize == 1]:
        scaled[name] = _scaled(name, tensors.pop(name), tensors.pop(name + _SCALE_SUFFIX, None), fp8_block)
    return scaled | tensors


def write_safetensors(header: Header, stream: Iterator[np.ndarray], path: Path) -> None:
    """Writes arrays from `stream` until the header's tensors are full.

    The safetensors library wants all of a file's tensors in memory at once.
    """
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name, tensor in header.items():
        offsets = [size, size := size + nbytes(tensor)]
        entries[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # Aligns the data.
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        while size:
            size -= file.write(next(stream).ravel().view(np.uint8).data)


def nbytes(tensor: jax.ShapeDtypeStruct) -> int:
    return tensor.size * tensor.dtype.itemsize


def _scaled(name: str, tensor: Tensor, scales: Tensor | None, block: tuple[int, int] | None) -> Tensor:
    if scales is None or block is None:
        needed = name + _SCALE_SUFFIX if scales is None else "quantization_config in config.json"
        raise InputError(f"{name} is FP8, but there is no {needed}. Use the unquantised checkpoint.")
    shape = tensor.values.shape
    grid = tuple(math.ceil(size / step) for size, step in zip(shape[-2:], block, strict=False))
    if len(shape) < 2 or scales.values.shape != shape[:-2] + grid:
        raise InputError(
            f"{name}{_SCALE_SUFFIX} has shape {scales.values.shape}, which is not one scale per block of "
            f"{block} in {shape}. Check weight_block_size in config.json."
        )
    return dataclasses.replace(tensor, scales=scales, block=block)


def _map_file(path: Path) -> dict[str, Tensor]:
    """Views of the file's tensors. safetensors checks the header, but it cannot give FP8 to NumPy."""
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as opened:
            file = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is cut short, damaged or unreadable ({error}). Download it again."
        ) from error
    data_start = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:data_start])
    data = np.frombuffer(file, np.uint8)[data_start:]
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise InputError(
                f"{name} in {path} has type {entry['dtype']}, but only {', '.join(_DTYPES)} are supported. "
                "Use the unquantised checkpoint."
            )
        values = data[slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]])
        tensors[name] = Tensor(values.reshape(entry["shape"]), file)
    return tensors
