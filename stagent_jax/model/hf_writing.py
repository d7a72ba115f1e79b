"""Writing a checkpoint's files, and putting them in place of an older one's only once all are whole."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from stagent_jax.errors import InputError, RunError
from stagent_jax.model.hf_source import CONFIG, INDEX, WEIGHTS, read_json

_SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")


def check_destination(folder: Path) -> None:
    """Refuses a place where an export would destroy something other than an older export."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to save the model in.")
    if (folder / CONFIG).exists() and "model_type" not in read_json(folder / CONFIG):
        raise InputError(
            f"{folder / CONFIG} is not a model's, and would be overwritten. Give another folder."
        )


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives an empty folder to write in. Its files move to `folder` if the block ends without an error."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-export-", dir=folder) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new
            _swap(folder, new, old)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(
            f"Could not save the model in {folder} ({error}). Check its space and rights."
        ) from error


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_weights(tensors: Iterable[tuple[str, np.ndarray]], folder: Path, max_shard_bytes: int) -> None:
    """Writes one file, or shards and their index, holding one shard in memory at a time."""
    shards: list[list[str]] = []
    total_bytes = 0
    for shard in _batches(tensors, max_shard_bytes):
        _write_shard(shard, folder / str(len(shards)))
        shards.append(list(shard))
        total_bytes += sum(tensor.nbytes for tensor in shard.values())
        shard.clear()

    weight_map: dict[str, str] = {}
    for i, names in enumerate(shards):
        filename = f"model-{i + 1:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else WEIGHTS
        (folder / str(i)).rename(folder / filename)
        weight_map |= dict.fromkeys(names, filename)
    if len(shards) > 1:
        write_json(folder / INDEX, {"metadata": {"total_size": total_bytes}, "weight_map": weight_map})


def _batches(tensors: Iterable[tuple[str, np.ndarray]], max_bytes: int) -> Iterator[dict[str, np.ndarray]]:
    """A tensor larger than `max_bytes` gets a batch to itself."""
    batch: dict[str, np.ndarray] = {}
    size = 0
    for name, tensor in tensors:
        if batch and size + tensor.nbytes > max_bytes:
            yield batch
            batch, size = {}, 0
        batch[name] = tensor
        size += tensor.nbytes
    yield batch


def _write_shard(tensors: dict[str, np.ndarray], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
    path.chmod(mode)  # safetensors ignores the umask, and lets only the owner read.


def _swap(folder: Path, new: Path, old: Path) -> None:
    """Moves the older export to `old` and the new one in; on an error, moves everything back.

    config.json leaves first and arrives last, so even a kill leaves no mixture that would load.
    """
    arriving = {path.name for path in new.iterdir()}
    replaced = arriving | {WEIGHTS, INDEX}
    leaving = [path.name for path in folder.iterdir() if path.name in replaced or _SHARD.fullmatch(path.name)]
    moves = [(folder / name, old / name) for name in sorted(leaving, key=lambda name: name != CONFIG)]
    moves += [(new / name, folder / name) for name in sorted(arriving, key=lambda name: name == CONFIG)]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
