"""The type of a config field that names a file of records, or holds the records themselves."""

import contextlib
import datetime
import decimal
import math
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Annotated, Any

import pydantic

from stagent_jax.errors import InputError
from stagent_jax.files.digests import digest_of
from stagent_jax.files.json_values import MAX_DEPTH
from stagent_jax.files.records import NoHeaderError, Record, read_records

type Source = str | os.PathLike[str] | list[Any]


def records_of(source: Source, columns: Sequence[str], name: str, *, nulls: bool = False) -> Iterator[Record]:
    """As `read_records`. Those of a list are numbered from 1, and messages call the list `name`."""
    if isinstance(source, list):
        return (Record(Path(name), number, value) for number, value in enumerate(source, 1))
    return _of_file(source, columns, nulls)


def _of_file(path: str | os.PathLike[str], columns: Sequence[str], nulls: bool) -> Iterator[Record]:
    """A table without any of `columns` gives its first row, so that a refusal can name its own."""
    try:
        yield from read_records(path, columns, nulls=nulls)
    except NoHeaderError:
        with contextlib.suppress(InputError):
            yield next(read_records(path))
        raise


def describe_source(source: Source) -> str:
    """A file's name, or for records a description that changes when they do."""
    if isinstance(source, list):
        return f"{len(source):,} records from Python ({digest_of(repr(source))})"
    return os.fspath(source)


def _check_source(given: Any, info: pydantic.ValidationInfo) -> Source:
    """Copies records, so that a run does not see later changes to them."""
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if isinstance(given, Mapping) or not isinstance(given, Sized) or hasattr(given, "columns"):
        raise ValueError(
            "give a file, a list of dicts or a datasets.Dataset. Of a DatasetDict, give one split, and of a "
            'data frame, frame.to_dict("records")'
        )
    if not len(given):
        raise ValueError("it has no records")
    # A `Dataset` gives each call every other's arguments, as nulls, which SFT must not learn to write.
    nulls = not (info.field_name == "conversations" and hasattr(given, "features"))
    return [_plain(each, nulls) for each in given]  # type: ignore[attr-defined]


def _plain(value: Any, nulls: bool, depth: int = 0) -> Any:
    """As JSON holds it, since episodes are stored with their rows."""
    if depth > MAX_DEPTH:
        raise ValueError(f"a record is nested over {MAX_DEPTH} levels deep")
    match value:
        case _ if hasattr(value, "tolist"):  # NumPy's floats are Python's too.
            return _plain(value.tolist(), nulls, depth + 1)
        case None | str() | int():
            return value
        case float() | decimal.Decimal():  # A data frame has NaN for a missing value.
            return None if math.isnan(value) else float(value)
        case Mapping() if all(isinstance(name, str) for name in value):
            return {
                k: _plain(each, nulls, depth + 1) for k, each in value.items() if nulls or each is not None
            }
        case list() | tuple():
            return [_plain(each, nulls, depth + 1) for each in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
    raise ValueError(
        f"a record holds {reprlib.repr(value)}, which JSON cannot. Give text, numbers, lists, and dicts "
        "whose keys are text"
    )


SourceField = Annotated[
    Any, pydantic.AfterValidator(_check_source), pydantic.PlainSerializer(describe_source, when_used="json")
]
