"""Atomic writes: a kill, a power cut or a full disk leaves either the old file or all of the new one."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which replaces `path` when the block ends without an error."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, parts: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(part.encode(errors="backslashreplace") for part in parts)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, [json.dumps(value, indent=2, ensure_ascii=False), "\n"])


def write_lines(path: Path, rows: Iterable[Any]) -> None:
    write_whole(path, map(json_line, rows))


def json_line(row: Any) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"
