"""Turns the names of files, folders and patterns into a list of files."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from stagent_jax.errors import InputError

_DATA = re.compile(r"\.(jsonl?|ndjson|[ct]sv|parquet|txt)(\.gz)?$", re.I)
_NOT_DATA = re.compile(r"[._]|readme|licen[cs]e|notice", re.I)


def list_files(names: Iterable[str], field: str, outside: Path | None = None) -> list[Path]:
    """Each file once, in the order of `names`, and in the order of their paths within a folder or pattern.

    Args:
        names: A folder stands for the data files in it and below it, and so does one that a pattern matches.
        field: The config's, for messages.
        outside: A folder that no search enters, such as the one that the results go to.
    """
    files: dict[Path, Path] = {}
    for name in names:
        if "://" in name:
            raise InputError(f"{field} is the URL {name}. Copy or mount the files, and give their path.")
        path = Path(name).expanduser()
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [
            file
            for match in sorted(matches if name else [])
            for file in (_data_files(match) if match.is_dir() else [match])
            if file == path or not (outside and file.resolve().is_relative_to(outside.resolve()))
        ]
        if not found:
            raise InputError(
                f"{field}: {name!r} is no file, and no folder or pattern with a JSONL, JSON, CSV, TSV, "
                "Parquet or .txt file in it. Check the path."
            )
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _data_files(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if _DATA.search(file.name)
        and not any(map(_NOT_DATA.match, file.relative_to(folder).parts))
        and file.is_file()
    )
