"""The map's places: what they are, where, and when they are open."""

from pathlib import Path

from tools_env.world.indexes import cached
from tools_env.world.places.index import Places
from tools_env.world.places.osm import read_map
from tools_env.world.places.own import with_own
from tools_env.world.places.place import SETTLEMENTS, Hit, Place

__all__ = ["SETTLEMENTS", "Hit", "Place", "Places", "load_places"]


def load_places(osm: Path, own: Path | None) -> Places:
    """The places of an OpenStreetMap file, with those of the user's own file."""

    def build() -> Places:
        places, borders = cached("map-places", lambda: read_map(osm), osm)  # It outlasts edits to `own`.
        return Places(with_own(places, own) if own else places, borders)

    return cached("places", build, osm, own)
