"""Divides the map's places between the training and the held-out tasks."""

import functools
import re
import zlib
from typing import Literal

from tools_env.text import fold
from tools_env.world import embedded_world
from tools_env.world.places import Place

Split = Literal["train", "heldout"]

_HELD_OUT_ONE_IN = 5
# 3 to 24 characters, without punctuation that would blur where the name ends in a sentence.
_PLAIN_NAME = re.compile(r"\w[\w &'-]{1,22}\w")


@functools.cache
def places_of(split: Split) -> tuple[Place, ...]:
    """The places that a split's tasks may name. No name here is even a part of one in the other split."""
    places, gazetteer = embedded_world().places, embedded_world().gazetteer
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
    other_names = "\n".join(fold(place.name) for place in usable if _split_of(place) != split)
    return tuple(
        place for place in usable if _split_of(place) == split and fold(place.name) not in other_names
    )


def _split_of(place: Place) -> Split:
    return "heldout" if zlib.crc32(place.name.encode()) % _HELD_OUT_ONE_IN == 0 else "train"
