"""Flights between real airports."""

from pathlib import Path

from tools_env.world.gazetteer import Gazetteer


class Flights:
    def __init__(self, air_routes: Path | None, gazetteer: Gazetteer, seed: int) -> None:
        raise NotImplementedError
