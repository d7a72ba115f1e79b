"""Reading parts of tensors from safetensors files, FP8 ones included."""

import dataclasses
import json
import math
from collections.abc import Iterable
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors

from stagent_jax.errors import InputError

_DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
    "F8_E4M3": jnp.float8_e4m3fn,
    "F8_E5M2": jnp.float8_e5m2,
}
_SCALE_SUFFIX = "_scale_inv"


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A tensor that stays on disk until a part of it is read."""

    values: np.ndarray
    scales: np.ndarray | None = None
    """For FP8, the multiplier of each block of the last two axes."""
    block: tuple[int, int] = (1, 1)
    first_row: int = 0
    """Where `values` starts in the matrix that `scales` covers."""

    def read(self, *index: slice) -> np.ndarray:
        """Takes one slice for each axis of a vector or matrix."""
        if self.scales is None:
            return self.values[index]
        rows, columns = (np.arange(size)[part] for size, part in zip(self.values.shape, index, strict=True))
        scales = self.scales[(rows + self.first_row) // self.block[0]][:, columns // self.block[1]]
        return self.values[index].astype(np.float32) * scales.astype(np.float32)

    def rows_of(self, matrix: int, start: int, stop: int) -> "Tensor":
        """Some rows of one matrix in a stack of them."""
        scales = None if self.scales is None else self.scales[matrix]
        return Tensor(self.values[matrix, start:stop], scales, self.block, start)


def open_tensors(files: Iterable[Path], fp8_block: tuple[int, int] | None) -> dict[str, Tensor]:
    """Every tensor by name, each FP8 one joined with its scales."""
    arrays: dict[str, np.ndarray] = {}
    for path in files:
        found = _map_file(path)
        if repeated := found.keys() & arrays.keys():
            raise InputError(f"{min(repeated)} is in {path} and in another shard. Download the model again.")
        arrays |= found
    tensors = {}
    for name in [name for name, array in arrays.items() if array.itemsize == 1]:
        tensors[name] = _scaled(name, arrays.pop(name), arrays.pop(name + _SCALE_SUFFIX, None), fp8_block)
    return tensors | {name: Tensor(array) for name, array in arrays.items()}


def _scaled(
    name: str, values: np.ndarray, scales: np.ndarray | None, block: tuple[int, int] | None
) -> Tensor:
    if scales is None or block is None:
        needed = name + _SCALE_SUFFIX if scales is None else "quantization_config in config.json"
        raise InputError(f"{name} is FP8, but there is no {needed}. Use the unquantised checkpoint.")
    grid = tuple(math.ceil(size / step) for size, step in zip(values.shape[-2:], block, strict=False))
    if values.ndim < 2 or scales.shape != values.shape[:-2] + grid:
        raise InputError(
            f"{name}{_SCALE_SUFFIX} has shape {scales.shape}, which is not one scale per block of {block} "
            f"in {values.shape}. Check weight_block_size in config.json."
        )
    return Tensor(values, scales, block)


def _map_file(path: Path) -> dict[str, np.ndarray]:
    """Views of the file's tensors. safetensors checks the header, but it cannot give FP8 to NumPy."""
    try:
        with safetensors.safe_open(path, "numpy"):
            raw = np.asarray(np.memmap(path, mode="r"))
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is cut short, damaged or unreadable ({error}). Download it again."
        ) from error
    data_start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:data_start].tobytes())
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise InputError(
                f"{name} in {path} has type {entry['dtype']}, but only {', '.join(_DTYPES)} are supported. "
                "Use the unquantised checkpoint."
            )
        data = raw[data_start:][slice(*entry["data_offsets"])]
        arrays[name] = data.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays
