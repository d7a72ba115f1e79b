"""The texts that `web_search` searches."""

from pathlib import Path

from tools_env.world.gazetteer import Gazetteer
from tools_env.world.places import Places


class Corpus:
    def __init__(self, corpus: Path | None, osm: Path, places: Places, gazetteer: Gazetteer) -> None:
        raise NotImplementedError
