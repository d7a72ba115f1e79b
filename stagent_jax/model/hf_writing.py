"""Writing a checkpoint's files, and putting them in place of an older one's only once all are whole."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from stagent_jax.errors import InputError, RunError, describe, is_disk_error
from stagent_jax.model.hf_source import ADAPTER_CONFIG, CONFIG, INDEX, WEIGHTS, read_json
from stagent_jax.model.hf_tensors import DTYPES

type Header = dict[str, jax.ShapeDtypeStruct]
"""The tensors to write, by name, in the order in which their values come."""

ADAPTER_WEIGHTS = "adapter_model.safetensors"
EXPORT_FILES = re.compile(
    r"(adapter_)?model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json|(adapter_)?config\.json"
)
"""Of either kind of export. Were both in a folder, transformers would add the adapter to the merged model."""
_TYPE_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
_MESSAGE_BYTES = 4096


def check_destination(folder: Path) -> None:
    """Refuses a place where an export would destroy something other than an older export."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to save the model in.")
    if (folder / CONFIG).exists() and "model_type" not in read_json(folder / CONFIG):
        raise InputError(
            f"{folder / CONFIG} is not a model's, and would be overwritten. Give another folder."
        )


def on_first_process(action: Callable[[], None], stream: Iterable[np.ndarray] = ()) -> None:
    """Runs `action` on the first process. All return when it has ended, and all raise if it has failed.

    `stream` is what the action reads from the devices. That takes every process, so the others go through
    it too, and the first goes on to its end after a failure, or they would wait for ever.
    """
    if jax.process_count() == 1:
        return action()
    failure = None
    try:
        if jax.process_index() == 0:
            action()
    except jax.errors.JaxRuntimeError:
        raise  # The stream itself broke, so the processes are out of step and cannot be told.
    except Exception as error:
        failure = error
    for _ in stream:
        pass
    told = _broadcast(describe(failure) if failure else "")
    if failure:
        raise failure
    if told:
        kind = InputError if told.startswith("InputError") else RunError
        raise kind(f"On the first process: {told.removeprefix(f'{kind.__name__}: ')}")
    return None


@contextlib.contextmanager
def replacing(folder: Path, config: str, stale: re.Pattern[str]) -> Iterator[Path]:
    """Gives an empty folder to write in. Its files move to `folder` if the block ends without an error.

    Args:
        folder: Where the export is to lie.
        config: The name of the file without which an export does not load.
        stale: Matches an older export's files that must go even if no new one takes their name.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-export-", dir=folder) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new
            for path in filter(Path.is_file, new.rglob("*")):  # Or a power cut could leave neither export.
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            _swap(folder, new, old, config, stale)
    except Exception as error:
        if not is_disk_error(error):
            raise
        raise RunError(
            f"Could not save the model in {folder} ({error}). Check its space and rights."
        ) from error


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_weights(header: Header, stream: Iterator[np.ndarray], folder: Path, max_shard_bytes: int) -> None:
    """Writes one file, or shards and their index."""
    shards = list(_shards(header, max_shard_bytes))
    weight_map: dict[str, str] = {}
    for i, shard in enumerate(shards):
        filename = f"model-{i + 1:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else WEIGHTS
        write_safetensors(shard, stream, folder / filename)
        weight_map |= dict.fromkeys(shard, filename)
    if len(shards) > 1:
        total_bytes = sum(map(_bytes, header.values()))
        write_json(folder / INDEX, {"metadata": {"total_size": total_bytes}, "weight_map": weight_map})


def write_safetensors(header: Header, stream: Iterator[np.ndarray], path: Path) -> None:
    """Writes arrays from `stream` until the header's tensors are full.

    The safetensors library wants all of a file's tensors in memory at once.
    """
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name, tensor in header.items():
        offsets = [size, size := size + _bytes(tensor)]
        entries[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # Aligns the data.
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        while size:
            size -= file.write(next(stream).ravel().view(np.uint8).data)


def _shards(header: Header, max_bytes: int) -> Iterator[Header]:
    """A tensor larger than `max_bytes` gets a shard to itself."""
    shard: Header = {}
    size = 0
    for name, tensor in header.items():
        if shard and size + _bytes(tensor) > max_bytes:
            yield shard
            shard, size = {}, 0
        shard[name] = tensor
        size += _bytes(tensor)
    yield shard


def _bytes(tensor: jax.ShapeDtypeStruct) -> int:
    return tensor.size * tensor.dtype.itemsize


def _broadcast(message: str) -> str:
    """The first process's message, on all."""
    padded = message.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES)
    received = multihost_utils.broadcast_one_to_all(np.frombuffer(padded, np.uint8))
    return received.tobytes().decode(errors="ignore").rstrip()


def _swap(folder: Path, new: Path, old: Path, config: str, stale: re.Pattern[str]) -> None:
    """Moves the older export to `old` and the new one in; on an error, moves everything back.

    `config` leaves first and arrives last, so even a kill leaves no mixture that would load.
    """
    arriving = {path.name for path in new.iterdir()}
    leaving = [path.name for path in folder.iterdir() if path.name in arriving or stale.fullmatch(path.name)]
    moves = [
        (folder / name, old / name)
        for name in sorted(leaving, key=lambda name: name not in (CONFIG, ADAPTER_CONFIG))
    ]
    moves += [(new / name, folder / name) for name in sorted(arriving, key=lambda name: name == config)]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
