"""The tool `map_search_places`."""

import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.request import Location, Request, Situation, Words
from tools_env.world import World
from tools_env.world.places import hours

_NEEDS_DATA = "Refused where the map has no {}."


class SearchPlaces(Request):
    """Finds places by category, cuisine or name. Each line is: name | category | straight-line distance |
    lat,lon | hours today."""

    tool = "map_search_places"

    query: Words = Field(description="A category (cafe, hotel), a cuisine, or words of a name.")
    center: Location | None = Field(None, description="Place name or lat,lon. Default: the user's position.")
    radius: int = Field(5000, ge=100, le=20000, description="Metres from the center.")
    region: Location | None = Field(None, description="A city or district to search around, as the center.")
    sort_by: Literal["weight", "distance", "rating:d", "price:a", "price:d"] = Field(
        "weight", description="weight puts exact names first, then well-known places, then near ones."
    )
    min_rating: float | None = Field(None, description=_NEEDS_DATA.format("ratings"))
    price_min: float | None = Field(None, description=_NEEDS_DATA.format("prices"))
    price_max: float | None = Field(None, description=_NEEDS_DATA.format("prices"))
    price_category: Literal["average_cost", "price"] | None = Field(
        None, description=_NEEDS_DATA.format("prices")
    )
    limit: int = Field(10, ge=1, description="The most places to list.")

    @model_validator(mode="after")
    def _refuse_what_the_map_lacks(self) -> Self:
        if self.min_rating is not None or self.sort_by.startswith("rating"):
            raise ValueError("the map has no ratings")
        if {self.price_min, self.price_max, self.price_category} != {None} or "price" in self.sort_by:
            raise ValueError("the map has no prices")
        if self.center and self.region:
            raise ValueError("the map has no region borders: give center or region, not both")
        return self

    def situated(self, situation: Situation) -> Self:
        center = self.center or self.region or situation.position
        return self.model_copy(update={"center": center, "region": None})

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return now

    def answer(self, world: World, now: datetime.datetime) -> str:
        if self.center is None:
            raise RefusalError("the user's position is unknown: give center")
        hits = world.places.search(self.query, world.locate_on_map(self.center))
        hits = [hit for hit in hits if hit.metres <= self.radius]
        if self.sort_by == "weight":
            exact = set(world.places.named(self.query))
            hits.sort(key=lambda hit: (hit.place not in exact, not hit.place.notable))
        lines = [
            text.line(
                place.name or "unnamed",
                place.category,
                text.distance(metres),
                place.point,
                hours.describe(place.hours, now),
            )
            for place, metres in hits[: self.limit]
        ]
        return "\n".join(lines) or "no places found"
