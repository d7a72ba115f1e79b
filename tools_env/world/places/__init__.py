"""The map's places: what they are, where, and when they are open."""

from pathlib import Path

from tools_env.world.indexes import cached
from tools_env.world.places.index import SETTLEMENTS, Hit, Place, Places
from tools_env.world.places.osm import read_places

__all__ = ["SETTLEMENTS", "Hit", "Place", "Places", "load_places"]


def load_places(osm: Path, own: Path | None) -> Places:
    """The places of an OpenStreetMap file, with those of the user's own file."""
    return cached("places", lambda: Places(read_places(osm)), osm, own)
