"""Tells whether a file or a folder has changed, wherever it has moved to."""

import hashlib
import json
from pathlib import Path
from typing import Any

_BLOCK, _SAMPLED_BLOCKS = 1 << 20, 64


def digest(path: Path) -> str:
    """A hash of a file's contents, or of the names and contents of the visible files directly in a folder."""
    if not path.is_dir():
        return _of_file(path)
    files = [file for file in sorted(path.glob("[!.]*")) if file.is_file()]
    return hashlib.sha256(repr([(file.name, _of_file(file)) for file in files]).encode()).hexdigest()[:16]


def digest_of(value: Any) -> str:
    """A hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def contents(name: str) -> str:
    """The digest of a local file or folder. Any other name, such as a hub id, stands for itself."""
    path = Path(name).expanduser()
    return digest(path) if name and path.exists() else name


def _of_file(path: Path) -> str:
    return digest_of_start(path, path.stat().st_size)


def digest_of_start(path: Path, size: int) -> str:
    """Hashes a file's first bytes. Of weights it reads only 64 blocks, since training changes every part."""
    stride = max(_BLOCK, size // _SAMPLED_BLOCKS) if path.suffix == ".safetensors" else _BLOCK
    contents = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, stride):
            file.seek(start)
            contents.update(file.read(min(_BLOCK, size - start)))
    return contents.hexdigest()[:16]
