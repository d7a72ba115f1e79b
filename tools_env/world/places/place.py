"""One place, as the map and the user's file describe it."""

import dataclasses
from typing import NamedTuple

from tools_env.world.geo import Point

SETTLEMENTS = frozenset({"city", "town", "village", "hamlet", "suburb", "quarter", "neighbourhood"})
SAME_SITE = 100.0  # Metres within which namesakes are one place, such as a museum and its building.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Place:
    name: str  # Empty where the map has none, as for most chargers.
    category: str
    point: Point
    also: tuple[str, ...] = ()  # Its other categories: a church may be an attraction, and a bank an ATM.
    aliases: tuple[str, ...] = ()
    brand: str = ""
    cuisine: str = ""  # Several are separated by semicolons.
    hours: str = ""  # OpenStreetMap's `opening_hours`. Empty means unknown.
    notable: bool = False  # It has a Wikidata or Wikipedia entry.
    translations: int = 0  # The languages in which the map gives it a different name.
    stars: int = 0  # A hotel's class.
    # Only a user's file gives these.
    rating: float | None = None
    average_cost: float | None = None
    price: float | None = None
    currency: str = ""

    @property
    def categories(self) -> tuple[str, ...]:
        return (self.category, *self.also)

    @property
    def cuisines(self) -> list[str]:
        return [name for part in self.cuisine.split(";") if (name := part.replace("_", " ").strip().lower())]


class Hit(NamedTuple):
    place: Place
    metres: float
