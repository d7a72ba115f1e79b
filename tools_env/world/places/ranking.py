"""Ranks places by the best evidence that there is for them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tools_env.text import fold
from tools_env.world.places import vocabulary
from tools_env.world.places.categories import listed
from tools_env.world.places.criteria import figures
from tools_env.world.places.index import distances
from tools_env.world.places.place import SAME_SITE, Place


class Basis(NamedTuple):
    title: str
    covers: Callable[[Place], bool]
    score: Callable[[Place], float]  # Ties go to the better known.
    evidence: Callable[[Place], list[str]]


class Ranking(NamedTuple):
    topic: str  # The category or cuisine of a narrower list. Empty for the list of all.
    basis: Basis
    places: list[Place]


def _fame(place: Place) -> list[str]:
    translations = f"{place.translations} translation{'s' * (place.translations != 1)}"
    return [", ".join(["in Wikidata"] * place.notable + [translations] * bool(place.translations))]


_RATING = Basis("by rating", lambda place: place.rating is not None, lambda place: place.rating or 0, figures)
_STARS = Basis(
    "by hotel stars (no ratings)",
    lambda place: place.stars > 0,
    lambda place: place.stars,
    lambda place: [f"{place.stars}-star"],
)
_FAME = Basis(
    "by Wikidata entry and name translations (no ratings)",
    lambda place: place.notable or place.translations > 0,
    lambda place: 0,
    _fame,
)


def rankings(places: Sequence[Place], length: int) -> list[Ranking]:
    """The list of all, then one for each category or cuisine among them, the largest first.

    A place with no evidence is in no list, and a list that would repeat another is left out.
    """
    named = [place for place in places if place.name]
    several = len({place.category for place in named}) > 1
    topics = defaultdict(list)
    for place in named:
        for topic in {*place.cuisines, *([place.category] if several else [])}:
            topics[topic].append(place)
    lists: dict[tuple[Place, ...], Ranking] = {}
    for topic, members in [("", named), *sorted(topics.items(), key=lambda item: (-len(item[1]), item[0]))]:
        if basis := _basis(members):
            leaders = _leaders(members, basis, length)
            lists.setdefault(tuple(leaders), Ranking(topic, basis, leaders))
    return list(lists.values())


def _basis(places: Sequence[Place]) -> Basis | None:
    lodging = set(listed(vocabulary.LODGING))
    all_lodging = all(lodging.intersection(place.categories) for place in places)
    bases = [_RATING, _STARS, _FAME] if all_lodging else [_RATING, _FAME]
    return next((basis for basis in bases if any(map(basis.covers, places))), None)


def _leaders(places: Sequence[Place], basis: Basis, length: int) -> list[Place]:
    """A place that is mapped twice, as a point and as its building, is listed once."""
    leaders: list[Place] = []
    for place in sorted(
        filter(basis.covers, places),
        key=lambda place: (-basis.score(place), not place.notable, -place.translations, place.name),
    ):
        twins = [leader for leader in leaders if fold(leader.name) == fold(place.name)]
        if not (twins and distances(twins, place.point).min() <= SAME_SITE):
            leaders.append(place)
        if len(leaders) == length:
            break
    return leaders
