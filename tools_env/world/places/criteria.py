"""What the place searches share: filters on a user's ratings and prices, and the lines of a result."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Literal

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.world.places import hours
from tools_env.world.places.index import Places
from tools_env.world.places.place import Place

PriceCategory = Literal["average_cost", "price"]
MAX_LIMIT = 100  # Places in a result.


@dataclasses.dataclass(frozen=True)
class Criteria:
    min_rating: float | None
    price_min: float | None
    price_max: float | None
    price_category: PriceCategory | None
    sort_by: str

    def check(self, places: Places) -> None:
        """Raises `RefusalError` if no place could be judged by these criteria."""
        if (self.min_rating is not None or self.sort_by == "rating:d") and "rating" not in places.known:
            raise RefusalError("the map has no ratings")
        prices = places.known - {"rating"}
        if (self._compares_prices or self.price_category) and not prices:
            raise RefusalError("the map has no prices")
        if self.price_category and self.price_category not in prices:
            raise RefusalError(f"the map has no {self.price_category}: set price_category to {min(prices)}")
        if self.price_max is not None and self.price_max < (self.price_min or 0):
            raise RefusalError("price_min is above price_max")

    def check_currencies(self, places: Sequence[Place]) -> None:
        """Raises `RefusalError` if these places' prices would have to be compared across currencies."""
        currencies = {place.currency for place in places if self.price(place) is not None} - {""}
        if self._compares_prices and len(currencies) > 1:
            raise RefusalError(
                f"prices here are in {' and '.join(sorted(currencies))}: search a smaller area"
            )

    def price(self, place: Place) -> float | None:
        """The price of the category asked for or, if none was, whichever the place has."""
        if self.price_category:
            return place.price if self.price_category == "price" else place.average_cost
        return place.price if place.average_cost is None else place.average_cost

    def accepts(self, place: Place) -> bool:
        """What is unknown passes no filter."""
        if self.min_rating is not None and (place.rating is None or place.rating < self.min_rating):
            return False
        if (price := self.price(place)) is None:
            return (self.price_min, self.price_max, self.price_category) == (None, None, None)
        return price >= (self.price_min or 0) and (self.price_max is None or price <= self.price_max)

    @property
    def _compares_prices(self) -> bool:
        return (self.price_min, self.price_max) != (None, None) or self.sort_by.startswith("price")


def result_line(place: Place, metres: Sequence[float], now: datetime.datetime) -> str:
    """`name | category | distances | lat,lon | hours`, and any figures."""
    away = ", ".join(map(text.distance, metres))
    name = place.name or "unnamed"
    return text.line(name, place.category, away, place.point, hours.field(place, now), *figures(place))


def figures(place: Place) -> list[str]:
    """The fields for the rating and prices that a user's file gives."""
    fields = [] if place.rating is None else [f"rating {round(place.rating, 2):g}"]
    for label, amount in (("cost", place.average_cost), ("price", place.price)):
        if amount is not None:
            fields.append(f"{label} {f'{amount:.2f}'.removesuffix('.00')} {place.currency}".strip())
    return fields
