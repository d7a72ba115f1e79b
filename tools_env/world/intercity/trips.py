"""Trips that keep to the street map where they can, and take the simulated roads where they must."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from tools_env.errors import RefusalError
from tools_env.world import World
from tools_env.world.gazetteer.china import divisions_named
from tools_env.world.geo import Point, cartesian, metres_between
from tools_env.world.intercity import TOWN_SPEED, Stop
from tools_env.world.streets.modes import MODES, Preference

_MAX_APPROACH = 150_000.0  # Metres from the street map to the city at which it joins the simulated roads.
_APPROACH_DETOUR = 1.3


class Leg(NamedTuple):
    metres: float
    seconds: float
    streets: tuple[Point, Point] | None = (
        None  # Its ends, if it is on the street map. If not it is simulated.
    )
    stops: Sequence[tuple[float, Stop]] = ()  # Simulated ones, each with its metres from the leg's start.


class Planner:
    """Plans one mode's trips. A trip that cannot be made raises `RefusalError`."""

    def __init__(self, world: World, mode: str, preference: Preference | None = None) -> None:
        self._world = world
        self._mode = mode
        self._preference = preference if MODES[mode].motorised else None
        self.roads = world.streets.roads(mode, self._preference)

    def plan(self, locations: Sequence[str]) -> list[Leg]:
        """The legs of the trip through places that are given by name or as "lat,lon"."""
        ends = itertools.pairwise(self.locate(locations))
        if self._leaves_the_map(locations):
            return [leg for origin, destination in ends for leg in self._drive(origin, destination)]
        return list(itertools.starmap(self._by_street, ends))

    def locate(self, locations: Sequence[str]) -> list[Point]:
        """A cafe named after a town is the cafe, unless a drive leaves the map or the town is large."""
        if self._leaves_the_map(locations):
            return [self._world.intercity.named(location) or self._find(location) for location in locations]
        return [self._world.locate_on_map(location) for location in locations]

    def _leaves_the_map(self, locations: Sequence[str]) -> bool:
        return MODES[self._mode].motorised and any(map(self._is_away, locations))

    def _is_away(self, location: str) -> bool:
        """Whether it may be off the street map. A trip that stays on it seldom loads the simulated roads."""
        world = self._world
        if point := Point.parse(location):
            return not self._on_streets(point)
        if not world.places.named(location):
            return True
        city = world.intercity.named(location) if world.gazetteer.is_major_city(location) else None
        return city is not None and not world.on_map(city)

    def _find(self, location: str) -> Point:
        world = self._world
        point = (
            world.places.resolve(location).point if world.places.named(location) else world.locate(location)
        )
        if self._on_streets(point) or world.intercity.has(point):
            return point
        if world.on_map(point):
            self.roads.check(point)
        elif divisions_named(location) and world.intercity.has(city := world.gazetteer.find(location).point):
            return city
        countries = textwrap.shorten(", ".join(world.intercity.countries), 40, placeholder="...")
        raise RefusalError(
            f"{location} is off the map, and at no city or stop of the simulated roads ({countries})"
        )

    def _on_streets(self, point: Point) -> bool:
        return self._world.on_map(point) and self.roads.reaches(point)

    def _by_street(self, origin: Point, destination: Point) -> Leg:
        return Leg(*self.roads.route(origin, destination), streets=(origin, destination))

    def _drive(self, origin: Point, destination: Point) -> list[Leg]:
        if self._on_streets(origin) and self._on_streets(destination):
            return [self._by_street(origin, destination)]
        if self._preference:
            raise RefusalError(
                "preference needs the street map: the simulated roads have no classes or tolls"
            )
        start, before = self._approach(origin, leaving=True)
        end, after = self._approach(destination, leaving=False)
        if not (drive := self._world.intercity.drive(start, end, self._mode)):
            first, last = (self._world.gazetteer.nearest_city(point).name for point in (start, end))
            raise RefusalError(f"no simulated road joins {first} and {last}: none crosses the sea")
        # Where the map knows the real chargers, it shows no others.
        stops = [(metres, stop) for metres, stop in drive.stops if not self._on_streets(stop.point)]
        return [*before, Leg(drive.metres, drive.seconds, stops=stops), *after]

    def _approach(self, point: Point, *, leaving: bool) -> tuple[Point, list[Leg]]:
        """Where a trip from or to `point` meets the simulated roads, and the legs between the two."""
        if not self._on_streets(point):
            return point, []
        city = self._world.gazetteer.nearest_city(point)
        if point == city.point and self._world.intercity.has(point):
            return point, [self._by_street(point, point)]
        gate = self.roads.nearest_node(city.point)
        metres = _APPROACH_DETOUR * float(metres_between(cartesian(gate), cartesian(city.point)))
        if metres > _MAX_APPROACH or not self._world.intercity.has(city.point):
            raise RefusalError(f"the simulated roads do not reach the street map at {point}")
        link = Leg(metres, metres / TOWN_SPEED)
        legs = [self._by_street(point, gate), link] if leaving else [link, self._by_street(gate, point)]
        return city.point, legs
