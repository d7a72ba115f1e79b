"""Places, looked up by name or searched for by what they are."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tools_env.errors import RefusalError
from tools_env.text import fold, stems
from tools_env.world.geo import Point, cartesian, metres_between

SETTLEMENTS = frozenset({"city", "town", "village", "hamlet", "suburb", "quarter", "neighbourhood"})
SAME_SITE = 100.0  # Metres within which namesakes are one place, such as a museum and its building.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Place:
    name: str  # Empty where the map has none, as for most chargers.
    category: str
    point: Point
    aliases: tuple[str, ...] = ()
    cuisine: str = ""
    hours: str = ""  # OpenStreetMap's `opening_hours`. Empty means unknown.
    notable: bool = False  # It has a Wikidata or Wikipedia entry.


class Hit(NamedTuple):
    place: Place
    metres: float


class Places:
    """An index of places by name, category and word."""

    def __init__(self, places: Sequence[Place]) -> None:
        self.all = tuple(places)
        self._xyz = cartesian(np.reshape([place.point for place in places], (-1, 2)))
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_alias: dict[str, list[int]] = defaultdict(list)
        self._by_category: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_word: dict[str, set[int]] = defaultdict(set)
        for index, place in enumerate(places):
            if place.name:
                self._by_name[fold(place.name)].append(index)
            for alias in {fold(alias) for alias in place.aliases}:
                self._by_alias[alias].append(index)
            self._by_category[stems(place.category)].append(index)
            for word in stems(" ".join([place.name, *place.aliases, place.category, place.cuisine])):
                self._by_word[word].add(index)

    def named(self, name: str) -> list[Place]:
        """Every place that has this name or, failing that, this alias."""
        return [self.all[index] for index in self._named(name)]

    def resolve(self, name: str) -> Place:
        """The one place that `name` means. A settlement wins over the stops and shops named after it."""
        found = self._named(name)
        if not found:
            raise RefusalError(f"unknown place '{name}'")
        found = [index for index in found if self.all[index].category in SETTLEMENTS] or found
        if len(found) > 1 and metres_between(self._xyz[found], self._xyz[found[0]]).max() > SAME_SITE:
            raise RefusalError(f"{len(found)} places are named '{name}': give lat,lon")
        return self.all[found[0]]

    def search(self, query: str, center: Point) -> list[Hit]:
        """The places of the category `query` or, if it is none, those with all its words; nearest first."""
        words = stems(query)
        found = self._by_category.get(words) or self._with_words(words)
        metres = metres_between(self._xyz[found], cartesian(center)).tolist()
        return [Hit(self.all[index], away) for away, index in sorted(zip(metres, found, strict=True))]

    def _named(self, name: str) -> list[int]:
        key = fold(name)
        return self._by_name.get(key) or self._by_alias.get(key, [])

    def _with_words(self, words: Sequence[str]) -> list[int]:
        having = [self._by_word.get(word, set()) for word in words]
        return list(set.intersection(*having)) if having else []
