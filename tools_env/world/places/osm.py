"""Reads places and borders from an OpenStreetMap file."""

import re
from pathlib import Path

import osmium
from osmium.osm import Area, Node, Way

from tools_env.world.geo import Point
from tools_env.world.osm import Tags, reading
from tools_env.world.places.place import Place
from tools_env.world.places.regions import Border

# The first of these keys that an object has gives its category.
_PLACE_KEYS = ("amenity", "shop", "tourism", "leisure", "historic", "railway", "place", "office", "building")
# Failing those, these tags do.
_OTHER_PLACES = {
    ("aeroway", "aerodrome"): "airport",
    ("aeroway", "heliport"): "heliport",
    ("highway", "bus_stop"): "bus stop",
    ("natural", "beach"): "beach",
    ("natural", "peak"): "peak",
}
_RAILWAY_PLACES = frozenset({"station", "halt", "tram_stop", "subway_entrance"})
_NOT_TRAINS = ("subway", "light_rail", "monorail", "funicular", "miniature", "tram")
# What a place is found as, though another key gives its category: a hotel that is mapped as its restaurant.
_SECOND_CATEGORIES = frozenset({"attraction", "castle", "hostel", "hotel", "monument", "museum", "viewpoint"})
_NOT_CALLED_SHOP = frozenset({"bakery", "florist", "hairdresser", "kiosk", "mall", "optician", "supermarket"})
_SHOP_WORDS = {"books": "book", "shoes": "shoe", "toys": "toy"}
_HOUSES_OF_WORSHIP = {
    "buddhist": "temple",
    "christian": "church",
    "hindu": "temple",
    "jewish": "synagogue",
    "muslim": "mosque",
    "taoist": "temple",
}
_LANGUAGE = r"[a-z]{2,3}(?:[-_][\w-]+)?"
_TRANSLATION = re.compile(f"name:{_LANGUAGE}")
_ALIAS = re.compile(f"name:{_LANGUAGE}|(?:alt|short|official|int)_name(?::{_LANGUAGE})?")


def read_map(path: Path) -> tuple[list[Place], list[Border]]:
    places, borders = [], []
    keys = (*_PLACE_KEYS, "aeroway", "natural", "boundary", "train")
    with reading(path):
        objects = osmium.FileProcessor(path).with_areas(osmium.filter.KeyFilter(*keys))
        for item in objects.with_filter(osmium.filter.KeyFilter(*keys, "highway")):
            if isinstance(item, Way) and not any(key in item.tags for key in keys):
                continue  # A street.
            tags = dict(item.tags)
            if isinstance(item, Node | Way | Area) and (place := _place(item, tags)):
                places.append(place)
            if isinstance(item, Area) and (border := _border(item, tags)):
                borders.append(border)
    return places, borders


def plain_name(name: str) -> str:
    """The name as a result spells it: results are split at bars and lines."""
    return " ".join(name.replace("|", "/").split())


def _place(item: Node | Way | Area, tags: Tags) -> Place | None:
    name = plain_name(tags.get("name", ""))
    category = _category(tags)
    if not category or not (name or "amenity" in tags) or not (outline := _outline(item)):
        return None
    lats, lons = zip(*outline, strict=True)
    diets = [diet for diet in ("vegetarian", "vegan", "halal") if tags.get(f"diet:{diet}") in ("yes", "only")]
    stars = re.match("[1-7]", tags.get("stars", ""))
    return Place(
        name=name,
        category=category,
        point=Point.rounded((min(lats) + max(lats)) / 2, (min(lons) + max(lons)) / 2),
        also=tuple(sorted(_other_categories(tags) - {category})),
        aliases=_aliases(tags),
        brand=tags.get("brand", "" if name else tags.get("operator", "")),
        cuisine=";".join(dict.fromkeys(filter(None, [*tags.get("cuisine", "").split(";"), *diets]))),
        hours=tags.get("opening_hours", ""),
        notable="wikidata" in tags or "wikipedia" in tags,
        translations=len({key[5:].partition("-")[0] for key in tags if _is_translation(key, tags)}),
        stars=int(stars[0]) if stars else 0,
    )


def _border(area: Area, tags: Tags) -> Border | None:
    """A border that the extract clips makes no area, or one with no rings."""
    if tags.get("boundary") != "administrative" or "name" not in tags or not area.num_rings()[0]:
        return None
    wkb = bytes.fromhex(osmium.geom.WKBFactory().create_multipolygon(area))
    return Border(plain_name(tags["name"]), _aliases(tags), wkb)


def _aliases(tags: Tags) -> tuple[str, ...]:
    values = [value for key, value in tags.items() if _ALIAS.fullmatch(key)]
    # Chinese names are often given in both scripts, as "安道尔 / 安道爾".
    parts = [part for value in values for part in re.split(r";|(?<=[\u3400-\u9fff]) ?/", value)]
    return tuple(dict.fromkeys(filter(None, map(plain_name, parts))))


def _is_translation(key: str, tags: Tags) -> bool:
    return bool(_TRANSLATION.fullmatch(key)) and tags[key] != tags.get("name")


def _category(tags: Tags) -> str | None:
    key = next((key for key in _PLACE_KEYS if key in tags), None)
    if key in (None, "railway", "building") and (station := _station(tags)):
        return station
    if key is None:
        return next((name for (key, value), name in _OTHER_PLACES.items() if tags.get(key) == value), None)
    if key == "railway" and tags[key] not in _RAILWAY_PLACES:
        return None
    if (key, tags[key]) == ("office", "diplomatic") and tags.get("diplomatic") in ("embassy", "consulate"):
        return tags["diplomatic"]
    return _called(key, tags[key].split(";")[0])


def _station(tags: Tags) -> str | None:
    """The category of a place where rail vehicles stop. Only trains stop at a "station" or a "halt"."""
    kind = tags.get("railway") or (tags.get("train") == "yes" and tags.get("public_transport") == "station")
    if kind not in ("station", "halt", True):
        return None
    if "yes" in (tags.get("disused"), tags.get("abandoned")):
        return "disused station"
    for other in _NOT_TRAINS if tags.get("train") != "yes" else ():
        if tags.get("station") == other or tags.get(other) == "yes":
            return "tram stop" if other == "tram" else f"{other.replace('_', ' ')} station"
    return "halt" if kind == "halt" else "station"


def _called(key: str, value: str) -> str:
    if value == "yes":
        return f"other {key}" if key in ("shop", "office") else key
    if key in ("office", "building") or (key == "shop" and value not in _NOT_CALLED_SHOP):
        value = f"{_SHOP_WORDS.get(value, value)} {key}"
    return value.replace("_", " ")


def _other_categories(tags: Tags) -> set[str]:
    found = {tags[key] for key in ("tourism", "historic") if tags.get(key) in _SECOND_CATEGORIES}
    found |= {name for (key, value), name in _OTHER_PLACES.items() if tags.get(key) == value}
    if station := _station(tags):
        found.add("station" if station == "halt" else station)
        if tags.get("station") == "subway" or tags.get("subway") == "yes":
            found.add("subway entrance")
    if "shop" in tags:
        found.add("shop")
    if tags.get("atm") == "yes":
        found.add("atm")
    if tags.get("amenity") == "place_of_worship":
        found |= {_HOUSES_OF_WORSHIP.get(tags.get("religion", ""), "place of worship")}
        found |= {"landmark"} if "wikidata" in tags or "wikipedia" in tags else set()
    return found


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
