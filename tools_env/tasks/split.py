"""Divides places, cities and trips between the training and the held-out tasks."""

import functools
import re
import zlib
from typing import Literal

from tools_env.text import fold
from tools_env.world import World
from tools_env.world.places import Place

Split = Literal["train", "heldout"]
SPLITS: tuple[Split, ...] = ("train", "heldout")

_HELD_OUT_ONE_IN = 5
# 3 to 24 characters, without punctuation that would blur where the name ends in a sentence.
_PLAIN_NAME = re.compile(r"\w[\w &'-]{1,22}\w")


def split_of(*names: str) -> Split:
    """That of a place or a city, or of the trips either way between two."""
    return "heldout" if zlib.crc32(" ".join(sorted(names)).encode()) % _HELD_OUT_ONE_IN == 0 else "train"


@functools.cache
def places_of(world: World, split: Split) -> tuple[Place, ...]:
    """The places that a split's tasks may name. No name here is even a part of one in the other split."""
    places, gazetteer = world.places, world.gazetteer
    categories = {place.category for place in places.all}
    usable = [
        place
        for place in places.all
        if _PLAIN_NAME.fullmatch(place.name)
        and place.name[0].isupper()
        and len(places.named(place.name)) == 1
        and fold(place.name) not in categories
        and not gazetteer.is_major_city(place.name)
    ]
    other_names = "\n".join(fold(place.name) for place in usable if split_of(place.name) != split)
    return tuple(
        place for place in usable if split_of(place.name) == split and fold(place.name) not in other_names
    )


@functools.cache
def places_by_name(world: World, split: Split) -> dict[str, Place]:
    return {place.name: place for place in places_of(world, split)}


def may_name(world: World, split: Split, fact: str) -> bool:
    """Whether a split's answer may state `fact`: it is one of the split's places, or no place on the map."""
    return fact in places_by_name(world, split) or not (fact == "unnamed" or world.places.named(fact))
