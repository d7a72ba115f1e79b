"""Trains between cities."""

from pathlib import Path

from tools_env.world.gazetteer import Gazetteer


class Trains:
    def __init__(self, gtfs: Path | None, gazetteer: Gazetteer, seed: int) -> None:
        raise NotImplementedError
