"""A simulated driving network between the real cities of a region."""

from collections.abc import Sequence

from tools_env.world.gazetteer import Gazetteer


class Intercity:
    def __init__(self, gazetteer: Gazetteer, countries: Sequence[str], seed: int) -> None:
        raise NotImplementedError
