"""Reads a user's tables and JSON files, with the reader that the training commands use."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError
from stagent_jax.files.records import read_records
from tools_env.errors import DataError


def read_rows[T](
    path: Path, columns: Sequence[str], known: Collection[str], parse: Callable[[Any], T]
) -> list[T]:
    """Parses each record of a CSV, TSV, JSON or JSONL file, gzipped or not.

    Args:
        path: The file.
        columns: A table's header is the first line with one of these names.
        known: The fields that reach `parse` in lower case, however they were written.
        parse: Takes a record's fields, or the text of a plain line. It raises `ValueError` with the remedy.

    Raises:
        DataError: The message gives the file, the line and the cause.
    """
    rows = []
    with _as_data_error(InputError):
        for record in read_records(path, columns):
            with _as_data_error(ValueError, f"{record.source}: "):
                rows.append(parse(record.value if isinstance(record.value, str) else record.fields(known)))
    return rows


@contextlib.contextmanager
def _as_data_error(kind: type[Exception], prefix: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise DataError(f"{prefix}{error}") from None
