"""What the readers of OpenStreetMap files share."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import osmium

from tools_env.errors import DataError

Tags = Mapping[str, str]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns osmium's errors into one that names the file."""
    try:
        yield
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        raise DataError(f"{path}: {error}. Give a complete OpenStreetMap extract (.osm.pbf).") from error
