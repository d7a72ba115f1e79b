"""Reads places from an OpenStreetMap file."""

from pathlib import Path

import osmium
from osmium.osm import Area, Node, Way

from tools_env.world.geo import Point
from tools_env.world.osm import Tags, reading
from tools_env.world.places.index import Place

# The first of these keys that an object has gives its category.
_PLACE_KEYS = ("amenity", "shop", "tourism", "leisure", "historic", "railway", "place", "office", "building")
_ALIAS_KEYS = ("name:en", "name:sv", "name:zh", "alt_name", "short_name", "official_name")
_RAILWAY_PLACES = frozenset({"station", "halt", "tram_stop", "subway_entrance"})
_NOT_CALLED_SHOP = frozenset({"bakery", "florist", "hairdresser", "kiosk", "mall", "optician", "supermarket"})
_SHOP_WORDS = {"books": "book", "shoes": "shoe", "toys": "toy"}


def read_places(path: Path) -> list[Place]:
    with reading(path):
        objects = osmium.FileProcessor(path).with_areas(osmium.filter.KeyFilter(*_PLACE_KEYS))
        return [
            place
            for item in objects.with_filter(osmium.filter.KeyFilter(*_PLACE_KEYS))
            if isinstance(item, Node | Way | Area) and (place := _place(item, dict(item.tags)))
        ]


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
        hours=tags.get("opening_hours", ""),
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
