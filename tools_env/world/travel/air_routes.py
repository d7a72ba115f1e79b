"""Reads which airlines fly between which airports."""

import contextlib
import csv
import logging
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from tools_env.errors import DataError
from tools_env.text import clean
from tools_env.world.records import read_rows

type Routes = dict[str, dict[str, tuple[str, ...]]]
"""The airlines by origin and destination. An airline that the file does not name is ""."""

_ORIGIN = ("src", "source", "source airport", "source_airport", "origin", "from")
_DESTINATION = ("dst", "dest", "destination", "destination airport", "destination_airport", "to")
_AIRLINE = ("airline", "carrier")
_ROUTES_DAT = ("airline", "airline_id", "src", "src_id", "dst", "dst_id", "codeshare", "stops", "equipment")
_KNOWN = {*_ORIGIN, *_DESTINATION, *_AIRLINE, "codeshare", "stops"}
_NULL = "\\N"  # "NA" is an airline and "NAN" an airport.


class _Row(NamedTuple):
    origin: str
    destination: str
    airline: str
    is_codeshare: bool
    is_direct: bool


def read_routes(path: Path, airports: Collection[str]) -> Routes:
    """The direct routes between `airports`, each with those who fly it rather than all who sell it."""
    rows = [row for row in read_rows(path, _ORIGIN, _KNOWN, _parse) if row.is_direct]
    if unknown := sorted({code for row in rows for code in row[:2] if code not in airports}):
        logging.getLogger(__name__).warning(
            "%s: the routes of %d unknown airports are left out, such as %s.", path, len(unknown), unknown[0]
        )
    grouped = defaultdict(list)
    for row in rows:
        if row.origin in airports and row.destination in airports and row.origin != row.destination:
            grouped[row.origin, row.destination].append(row)
    if not grouped:
        raise DataError(f"{path}: no direct route joins two known airports. Give their IATA codes.")
    routes: Routes = {}
    for (origin, destination), sold in grouped.items():
        flown = [row for row in sold if not row.is_codeshare] or sold
        routes.setdefault(origin, {})[destination] = tuple(sorted({row.airline for row in flown}))
    return routes


def _parse(fields: dict[str, Any] | str) -> _Row:
    if isinstance(fields, str):
        cells = next(csv.reader([fields]))
        if len(cells) != len(_ROUTES_DAT):
            raise ValueError(
                f"{fields[:60]!r} is not the nine cells of OpenFlights' routes.dat. Complete the line, or "
                "give the file a header with `src` and `dst`."
            )
        fields = dict(zip(_ROUTES_DAT, cells, strict=True))
    return _Row(
        _code(fields, _ORIGIN),
        _code(fields, _DESTINATION),
        _airline(_cell(fields, _AIRLINE)),
        _cell(fields, ["codeshare"]).lower() in ("y", "yes", "true", "1"),
        _stops(_cell(fields, ["stops"])) == 0,
    )


def _cell(fields: dict[str, Any], names: Collection[str]) -> str:
    cells = (clean(str(fields[name])) for name in names if fields.get(name) not in (None, _NULL))
    return next(cells, "")


def _code(fields: dict[str, Any], names: tuple[str, ...]) -> str:
    code = _cell(fields, names)
    if not re.fullmatch("[A-Za-z0-9]{3,4}", code):
        raise ValueError(
            f"`{names[0]}` is {repr(code[:40]) if code else 'missing'}. Give an IATA airport code."
        )
    return code.upper()


def _stops(cell: str) -> float:
    with contextlib.suppress(ValueError):
        if (stops := float(cell.replace(",", ".") or 0)).is_integer():
            return stops
    raise ValueError(f"`stops` is {cell[:40]!r}. Make it a whole number, or leave it empty.")


def _airline(name: str) -> str:
    return name.upper() if len(name) <= 3 else name[:40]
