"""Reads a user's own places, and merges them into the map's."""

import dataclasses
import re
import reprlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tools_env.text import fold
from tools_env.world.geo import Point
from tools_env.world.places import cells, hours
from tools_env.world.places.categories import category_of, cuisine_of
from tools_env.world.places.index import distances
from tools_env.world.places.osm import plain_name
from tools_env.world.places.place import SAME_SITE, SETTLEMENTS, Place
from tools_env.world.records import read_rows

# Each field, and the other names that its column may have. Where a file has several, the first one wins.
_COLUMNS = {
    "name": ("place_name", "poi_name", "business_name", "title", "place", "名称"),
    "lat": ("latitude", "纬度", "y"),
    "lon": ("lng", "long", "longitude", "经度", "x"),
    "category": ("categories", "type", "kind", "amenity", "类别", "类型"),
    "cuisine": ("cuisines", "菜系"),
    "hours": ("opening_hours", "open_hours", "营业时间"),
    "rating": ("average_rating", "avg_rating", "score", "评分"),
    "average_cost": ("avg_cost", "cost", "cost_per_person", "人均", "人均消费"),
    "price": ("价格",),
    "currency": ("currency_code", "货币"),
    "aliases": ("alias", "alt_name", "other_names", "别名"),
}
_HEADERS = [name.replace("_", " ") for name in _COLUMNS["name"]]
_MAX_TEXT = 200  # characters
_MARGIN = 0.05  # Degrees beyond the map's outermost place that a row may lie.
# These are named after what stands beside them, so their namesake in a file is another place.
_STOPS = {"bus stop", "tram stop", "station", "halt", "subway station", "subway entrance"}
_NAMED_AFTER = SETTLEMENTS | _STOPS | {"parking", "square"}


def with_own(mapped: Sequence[Place], path: Path) -> list[Place]:
    """The map's places, with what the file says of them, and then the file's other places."""
    namesakes = defaultdict(list)
    for index, place in enumerate(mapped):
        for name in {fold(name) for name in (place.name, *place.aliases)}:
            namesakes[name].append(index)
    points = np.reshape([place.point for place in mapped], (-1, 2))
    corners = (points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN) if mapped else (-180, 180)
    rows: dict[tuple[str, Point], Place] = {}

    def twins(row: Place) -> list[tuple[bool, float, int]]:
        """The map's places that the row may be about. The likeliest sorts first."""
        found = namesakes.get(fold(row.name), [])
        return [
            (mapped[index].category != row.category, metres, index)
            for index, metres in zip(found, distances([mapped[i] for i in found], row.point), strict=True)
            if metres <= SAME_SITE and mapped[index].category not in _NAMED_AFTER - {row.category}
        ]

    def add(record: Any) -> None:
        row = _place(record)
        _check_on_map(row.point, *corners)
        if not row.category and not twins(row):
            raise ValueError(f"the map has no {row.name!r} at {row.point}. Give the row a `category`.")
        if rows.setdefault((fold(row.name), row.point), row) != row:
            raise ValueError(f"an earlier row says other things of {row.name!r} at {row.point}. Keep one.")

    read_rows(path, ["name", *_COLUMNS["name"], *_HEADERS, "lat", "latitude"], (), add)
    left = dict(enumerate(rows.values()))
    merged: dict[int, Place] = {}
    for _, _, index, number in sorted((*twin, number) for number, row in left.items() for twin in twins(row)):
        if number in left and index not in merged:
            merged[index] = _merge(mapped[index], left.pop(number))
    # Two branches of a chain may share a site, of which the map has only one.
    added = [
        dataclasses.replace(row, category=row.category or mapped[min(twins(row))[-1]].category)
        for row in left.values()
    ]
    return [*(merged.get(index, place) for index, place in enumerate(mapped)), *added]


def _merge(place: Place, row: Place) -> Place:
    category = row.category or place.category
    return dataclasses.replace(
        place,
        category=category,
        also=tuple(sorted({*place.categories, *row.also} - {category})),
        aliases=tuple(dict.fromkeys((*place.aliases, *row.aliases))),
        cuisine=row.cuisine or place.cuisine,
        hours=row.hours or place.hours,
        rating=row.rating,
        average_cost=row.average_cost,
        price=row.price,
        currency=row.currency,
    )


def _check_on_map(point: Point, south_west: Any, north_east: Any) -> None:
    def inside(point: tuple[float, float]) -> bool:
        return bool(np.all((south_west <= np.array(point)) & (np.array(point) <= north_east)))

    if not inside(point):
        remedy = (
            "Swap `lat` and `lon`." if inside(point[::-1]) else "Correct it, or give an `osm` that has it."
        )
        raise ValueError(f"{point} is off the map. {remedy}")


def _place(record: Any) -> Place:
    row = _fields(record)
    amounts = {name: cells.money(row[name], name) for name in ("average_cost", "price") if name in row}
    currencies = {cells.currency(row.get("currency", ""))}
    currencies = (currencies | {currency for _, currency in amounts.values()}) - {""}
    # "$25" beside "USD" is one currency.
    currencies = {code for code in currencies if code.isalpha()} or currencies
    if len(currencies) > 1:
        raise ValueError(f"the row has both {' and '.join(sorted(currencies))}. Use one currency.")
    if (times := cells.words(row.get("hours", ""), "hours")) and not hours.is_valid(times):
        raise ValueError(
            f"`hours` is {reprlib.repr(times)}. Write them as OpenStreetMap does, "
            "such as 'Mo-Fr 09:00-17:00; Sa 10:00-14:00', or leave them out."
        )
    kinds = cells.several(row.get("category", ""), "category", ";,|、；，")
    category, *also = [category_of(kind) or kind.replace("_", " ").lower() for kind in kinds] or [""]
    cuisines = cells.several(row.get("cuisine", ""), "cuisine", ";,|/、；，")
    name = plain_name(cells.words(row["name"], "name"))
    if max(len(name), len(category)) > _MAX_TEXT:
        raise ValueError(f"the name or the category is over {_MAX_TEXT} characters. Shorten it.")
    return Place(
        name=name,
        category=category,
        point=Point.rounded(
            cells.degrees(row["lat"], "lat", 90, "NS"), cells.degrees(row["lon"], "lon", 180, "EW")
        ),
        also=(*also, "shop") if category.endswith(" shop") else tuple(also),
        aliases=tuple(cells.several(row.get("aliases", ""), "aliases", ";|、；")),
        cuisine=";".join(cuisine_of(cuisine) or cuisine for cuisine in cuisines),
        hours=times,
        rating=cells.number(row["rating"], "rating", 0, 10) if "rating" in row else None,
        average_cost=amounts["average_cost"][0] if "average_cost" in amounts else None,
        price=amounts["price"][0] if "price" in amounts else None,
        currency=next(iter(currencies), ""),
    )


def _fields(record: Any) -> dict[str, Any]:
    """The record's filled cells, by their names in `_COLUMNS`."""
    if isinstance(record, str):
        raise ValueError(f"{reprlib.repr(record)} is no place. Give a table with `name`, `lat` and `lon`.")
    written: dict[str, Any] = {}
    for column, value in record.items():
        if (key := _key(column)) in written:
            raise ValueError(f"two fields are named `{column}`. Rename one.")
        written[key] = value
    row = {}
    for field, others in _COLUMNS.items():
        value = next((written[key] for key in map(_key, (field, *others)) if key in written), None)
        if not cells.is_blank(value) or (field == "name" and isinstance(value, str) and value.strip()):
            row[field] = value
    if missing := [field for field in ("name", "lat", "lon") if field not in row]:
        raise ValueError(f"the row has no `{missing[0]}`. Give each place a `name`, a `lat` and a `lon`.")
    return row


def _key(column: str) -> str:
    return re.sub(r"[\s_-]+", "", fold(column))
