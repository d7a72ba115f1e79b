"""Writes files so that a kill, a power cut or a full disk leaves either the old one or all of the new one."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write_whole(path: Path, parts: Iterable[str]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, [json.dumps(value, indent=2, ensure_ascii=False), "\n"])


def write_lines(path: Path, rows: Iterable[Any]) -> None:
    write_whole(path, map(json_line, rows))


def json_line(row: Any) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"
