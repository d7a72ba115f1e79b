"""Turns the names of files, folders and patterns into a list of files."""

import glob
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from stagent_jax.errors import InputError

_DATA = re.compile(r"\.(jsonl?|ndjson|[ct]sv|xlsx|parquet|txt)(\.gz)?$", re.I)
_HIDDEN = (".", "_", "~$")  # The last is the lock of a workbook that is open.
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|notice)([^.]*|.*\.(txt|md))$", re.I)


def list_files(names: Iterable[str], field: str, outside: Path | None = None) -> list[Path]:
    """Each file once, in the order of `names`, and in the order of their paths within a folder or pattern.

    Args:
        names: A folder stands for the data files in it and below it, and so does one that a pattern matches.
            A warning names the files there that are of no known kind.
        field: The config's, for messages.
        outside: A folder that no search enters, such as the one that the results go to.
    """
    files: dict[Path, Path] = {}
    for name in names:
        if "://" in name:
            raise InputError(f"{field} is the URL {name}. Copy or mount the files, and give their path.")
        for file in _files_of(name, field, outside):
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _files_of(name: str, field: str, outside: Path | None) -> list[Path]:
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return [path]
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    is_data: dict[Path, bool] = {}
    for match in sorted(matches if name else []):
        if match.is_dir():
            for file in _files_below(match):
                is_data.setdefault(file, bool(_DATA.search(file.name)))
        else:
            is_data[match] = True
    if not any(is_data.values()):
        raise InputError(
            f"{field}: {name!r} is no file, and no folder or pattern with a JSONL, JSON, CSV, TSV, "
            "Excel, Parquet or .txt file in it. Check the path."
        )
    allowed = [file for file in is_data if not (outside and file.resolve().is_relative_to(outside.resolve()))]
    if not (files := [file for file in allowed if is_data[file]]):
        raise InputError(
            f"{field}: the files of {name!r} are in {outside}, where the results go. Name each file, or "
            "choose another --workdir."
        )
    if others := [file for file in allowed if not is_data[file]]:
        logging.getLogger(__name__).warning(
            "%s: %d file(s) of no known kind are not read, such as %s. To read them, give a pattern.",
            *(field, len(others), others[0]),
        )
    return files


def _files_below(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if not any(part.startswith(_HIDDEN) for part in file.relative_to(folder).parts)
        and not _ABOUT_THE_DATA.match(file.name)
        and file.is_file()
    )
