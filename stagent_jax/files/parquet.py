"""Parquet rows as the JSON values that the other formats give."""

import datetime
import decimal
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagent_jax.errors import InputError, describe
from stagent_jax.files.text import PARQUET, open_bytes

_BATCH = 4096


def is_parquet(path: Path) -> bool:
    """A file that cannot be opened is left to the text reader, which says why."""
    try:
        with open_bytes(path) as stream:
            return stream.read(len(PARQUET) + 1) == PARQUET + b"\x15"  # Every page header begins so.
    except Exception:
        return False


def stream_parquet(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row, with its number from 1."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open_bytes(path) as stream, pq.ParquetFile(stream) as file:
            names = file.schema_arrow.names
            if repeated := [name for name in names if names.count(name) > 1]:
                raise InputError(f"{path}: two columns are named `{repeated[0]}`. Rename one.")
            kept = [name for name in names if not name.startswith("__index_level_")]  # A data frame's index.
            batches = file.iter_batches(_BATCH, columns=kept)
            rows = (
                row for batch in batches for row in _in_microseconds(batch).to_pylist(maps_as_pydicts="lossy")
            )
            for number, row in enumerate(rows, 1):
                yield number, {name: _plain(value) for name, value in row.items()}
    except InputError:
        raise
    except (pa.ArrowException, OSError, EOFError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: the Parquet data cannot be read ({describe(error)}). Copy or export it again."
        ) from None


def _in_microseconds(batch: Any) -> Any:
    """Python's times have no nanoseconds."""
    import pyarrow as pa

    fields = [
        field.with_type(pa.timestamp("us", field.type.tz)) if pa.types.is_timestamp(field.type) else field
        for field in batch.schema
    ]
    return batch.cast(pa.schema(fields), safe=False)


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float() | decimal.Decimal():
            return float(value) if math.isfinite(value) else None
        case dict():  # A column of objects gives each of them every other's keys, as nulls.
            return {str(name): _plain(item) for name, item in value.items() if item is not None}
        case list() | tuple():
            return [_plain(item) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():  # Some writers store text without saying that it is.
            return value.decode(errors="backslashreplace")
    return str(value)
