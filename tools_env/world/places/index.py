"""Places, looked up by name or searched for by what they are."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tools_env.errors import RefusalError
from tools_env.text import fold
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.places import categories, hours, vocabulary
from tools_env.world.places.categories import Phrase, Term, bare, listed, phrase, word_keys
from tools_env.world.places.place import SAME_SITE, SETTLEMENTS, Hit, Place
from tools_env.world.places.regions import Border, Borders

# What bears the name of a square or a sight nearby.
_NAMED_AFTER = frozenset({"tram stop", "subway entrance", "taxi", "bicycle rental", "parking", "information"})


class Places:
    """An index of places by name, category, cuisine and word.

    Bus stops are searched, but are not in `all` and answer to no name: most are named after a place nearby.
    """

    def __init__(self, places: Sequence[Place], borders: Iterable[Border] = ()) -> None:
        self.all = tuple(place for place in places if place.category != "bus stop")
        self.borders = Borders(borders)
        self.known = {
            field
            for field in ("rating", "average_cost", "price")
            if any(getattr(place, field) is not None for place in places)
        }
        """Which of a user's figures some place has."""
        self._places = tuple(places)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_alias: dict[str, list[int]] = defaultdict(list)
        self._by_bare_name: dict[str, list[int]] = defaultdict(list)
        self._by_category: dict[Phrase, set[int]] = defaultdict(set)
        self._by_cuisine: dict[str, set[int]] = defaultdict(set)
        self._by_word: dict[str, set[int]] = defaultdict(set)
        for index, place in enumerate(places):
            self._add(index, place)

    def named(self, name: str) -> list[Place]:
        """Every place that has this name or, failing that, this alias, or either but for punctuation."""
        return [self._places[index] for index in self._named(name)]

    def resolve(self, name: str) -> Place:
        """The one place that `name` means. A settlement wins over the stops and shops named after it,
        and a city or a town over smaller settlements, as Monaco does over its old town.
        """
        found = self.named(name)
        if not found:
            raise RefusalError(f"unknown place '{name}'")
        for kinds in (SETTLEMENTS, {"city", "town"}, {"city"}):
            found = [place for place in found if place.category in kinds] or found
        if _are_apart(found):
            found = [place for place in found if place.category not in _NAMED_AFTER] or found
        if _are_apart(found):
            raise RefusalError(f"{len(found)} places are named '{name}': give lat,lon")
        return found[0]

    def matching(self, query: str, now: datetime.datetime | None = None) -> list[Place]:
        """The places that `query` asks for, in the map's order. "Open now" is heeded if `now` is given."""
        found = [self._places[index] for index in sorted(self._matching(query))]
        if now and categories.wants_open(query) and not self._named(query):
            return [place for place in found if hours.is_open(place, now)]
        return found

    def search(self, query: str, center: Point, now: datetime.datetime | None = None) -> list[Hit]:
        """The `matching` places, nearest first."""
        found = self.matching(query, now)
        return sorted(map(Hit, found, distances(found, center).tolist()), key=lambda hit: hit.metres)

    def none_found(self, query: str) -> str:
        """The result of a search that found nothing. To say no more of "cheap hotel" would mislead."""
        kinds = categories.kinds_in(query)
        is_plain = all(term.kind != "words" for term in categories.terms(query))
        if is_plain or self._matching(query) or not (others := [k for k in kinds if self._matching(k)]):
            return "no places found"
        return f"no places found: none fits every word; try {' or '.join(map(repr, others[:3]))} alone"

    def _add(self, index: int, place: Place) -> None:
        if place.category != "bus stop":
            if place.name:
                self._by_name[fold(place.name)].append(index)
            for alias in {fold(alias) for alias in place.aliases}:
                self._by_alias[alias].append(index)
            for name in {bare(name) for name in (place.name, *place.aliases)} - {""}:
                self._by_bare_name[name].append(index)
        for category in place.categories:
            self._by_category[phrase(category)].add(index)
        # "Hanko Sushi" serves sushi whether or not the map says so, but the Italian embassy has no kitchen.
        is_eatery = not set(place.categories).isdisjoint(listed(vocabulary.EATERIES))
        for text in [*place.cuisines, *([place.name, place.category] if is_eatery else [])]:
            for word in phrase(text):
                self._by_cuisine[word].add(index)
        for text in [place.name, *place.aliases, place.brand, place.category, place.cuisine]:
            for key in word_keys(phrase(text)):
                self._by_word[key].add(index)

    def _named(self, name: str) -> list[int]:
        key = fold(name)
        return self._by_name.get(key) or self._by_alias.get(key) or self._by_bare_name.get(bare(name), [])

    def _matching(self, query: str) -> set[int]:
        terms, words = categories.terms(query), categories.subject(query)
        kinds = [term.kind for term in terms]
        found = _common(map(self._having, terms))
        if category := self._by_category.get(words):
            return category | found if kinds in (["category"], ["cuisine"]) else category
        # A name may read like anything: "Hotel Museum", "The Good Place".
        if "words" in kinds or not (found or kinds == ["category"]):
            found |= _common(self._by_word.get(key, set()) for key in word_keys(words))
        return found.union(self._named(query))

    def _having(self, term: Term) -> set[int]:
        found: set[int] = set()
        for value in term.values:
            if term.kind == "category":
                found.update(self._by_category.get(phrase(value), ()))
            elif term.kind == "cuisine":
                found.update(_common(self._by_cuisine.get(word, set()) for word in phrase(value)))
            else:
                found.update(self._by_word.get(value, ()))
        return found


def distances(places: Sequence[Place], point: Point) -> np.ndarray:
    """The metres from `point` to each place, in a straight line."""
    return metres_between(cartesian(np.reshape([place.point for place in places], (-1, 2))), cartesian(point))


def _are_apart(places: Sequence[Place]) -> bool:
    return len(places) > 1 and distances(places, places[0].point).max() > SAME_SITE


def _common(sets: Iterable[set[int]]) -> set[int]:
    return set.intersection(*(list(sets) or [set()]))
