"""Reads places and streets from an OpenStreetMap file."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osmium
from osmium.osm import Area, Node, Way

from tools_env.errors import DataError
from tools_env.world.geo import Point
from tools_env.world.modes import Tags
from tools_env.world.places import Place
from tools_env.world.roads import Street

# The first of these keys that an object has gives its category.
_PLACE_KEYS = ("amenity", "shop", "tourism", "leisure", "historic", "railway", "place", "office", "building")
_ALIAS_KEYS = ("name:en", "name:sv", "name:zh", "alt_name", "short_name", "official_name")
_RAILWAY_PLACES = frozenset({"station", "halt", "tram_stop", "subway_entrance"})
_NOT_CALLED_SHOP = frozenset({"bakery", "florist", "hairdresser", "kiosk", "mall", "optician", "supermarket"})
_SHOP_WORDS = {"books": "book", "shoes": "shoe", "toys": "toy"}


class Extract(NamedTuple):
    places: list[Place]
    streets: list[Street]
    nodes: np.ndarray  # [node, (lat, lon)]


def read_osm(path: Path) -> Extract:
    """Reads a PBF or XML file. It may be clipped, so that ways refer to nodes that it lacks."""
    if not path.is_file():
        raise DataError(f"{path}: no such file. Give the path of an OpenStreetMap extract (.osm.pbf).")
    try:
        extract = _read(path)
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        raise DataError(f"{path}: {error}. Give a complete OpenStreetMap extract (.osm.pbf).") from error
    if not extract.streets:
        raise DataError(f"{path}: it has no streets. Give an extract that keeps highways and their nodes.")
    return extract


def _read(path: Path) -> Extract:
    places, streets = [], []
    rows: dict[int, int] = {}
    coordinates: list[tuple[float, float]] = []
    objects = osmium.FileProcessor(path).with_areas(osmium.filter.KeyFilter(*_PLACE_KEYS))
    for item in objects.with_filter(osmium.filter.KeyFilter("highway", *_PLACE_KEYS)):
        if not isinstance(item, Node | Way | Area):
            continue
        tags = dict(item.tags)
        if place := _place(item, tags):
            places.append(place)
        if isinstance(item, Way) and "highway" in tags:
            for run in _unbroken_runs(item):
                for node in run:
                    if node.ref not in rows:
                        rows[node.ref] = len(coordinates)
                        coordinates.append((node.lat, node.lon))
                streets.append(Street([rows[node.ref] for node in run], tags))
    return Extract(places, streets, np.array(coordinates))


def _unbroken_runs(way: Way) -> Iterator[list[osmium.osm.NodeRef]]:
    for present, group in itertools.groupby(way.nodes, lambda node: node.location.valid()):
        if present and len(run := list(group)) > 1:
            yield run


def _place(item: Node | Way | Area, tags: Tags) -> Place | None:
    name = " ".join(tags.get("name", "").replace("|", "/").split())  # Results are split at bars and lines.
    category = _category(tags)
    if not category or not (name or "amenity" in tags) or not (outline := _outline(item)):
        return None
    lats, lons = zip(*outline, strict=True)
    return Place(
        name=name,
        category=category,
        point=Point.rounded((min(lats) + max(lats)) / 2, (min(lons) + max(lons)) / 2),
        aliases=tuple(tags[key] for key in _ALIAS_KEYS if key in tags),
        cuisine=tags.get("cuisine", ""),
        notable="wikidata" in tags or "wikipedia" in tags,
    )


def _category(tags: Tags) -> str | None:
    key = next((key for key in _PLACE_KEYS if key in tags), None)
    if key is None or (key == "railway" and tags[key] not in _RAILWAY_PLACES):
        return None
    value = tags[key].split(";")[0]
    if value == "yes":
        return f"other {key}" if key in ("shop", "office") else key  # So that "shop" finds every kind.
    if key in ("office", "building") or (key == "shop" and value not in _NOT_CALLED_SHOP):
        value = f"{_SHOP_WORDS.get(value, value)} {key}"
    return value.replace("_", " ")


def _outline(item: Node | Way | Area) -> list[tuple[float, float]]:
    if isinstance(item, Node):
        locations = [item.location]
    elif isinstance(item, Way):
        locations = [node.location for node in item.nodes]
    elif item.from_way():
        return []  # It has been read as a way.
    else:
        locations = [node.location for ring in item.outer_rings() for node in ring]
    return [(location.lat, location.lon) for location in locations if location.valid()]
