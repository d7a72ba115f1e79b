"""The tool `map_compute_routes`."""

import datetime
import itertools
import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.request import Location, Request, Situation, Time, local_time
from tools_env.world import World
from tools_env.world.geo import Point
from tools_env.world.intercity.trips import Planner
from tools_env.world.streets import traffic
from tools_env.world.streets.modes import MODES, Preference

ModeName = Literal["driving", "walking", "bicycling", "transit", "motorcycle", "truck"]
type Zones = tuple[datetime.tzinfo, datetime.tzinfo]  # At the origin and at the destination.

_ONE_CLOCK = datetime.UTC, datetime.UTC
_LONG_WALK = (
    400  # Metres to and from the streets that a vehicle may use, beyond which they may be pointed out.
)
_NO_WALK = 5  # Metres. So short a walk would be spelled "0 m".


class ComputeRoutes(Request):
    """Finds the fastest route on the map, or a drive between cities. Each line: mode | distance | time."""

    tool = "map_compute_routes"

    origin: Location = Field(description="Place name or lat,lon.")
    destination: Location = Field(description="Place name or lat,lon.")
    intermediates: tuple[Location, ...] = Field((), max_length=25, description="Stops on the way, in order.")
    modes: tuple[ModeName, ...] = Field(("driving",), description="One route is given for each.")
    departure_time: Time | None = Field(None, description="ISO 8601. Adds when you arrive.")
    arrival_time: Time | None = Field(None, description="ISO 8601. Adds when to leave. Give one time.")
    traffic_aware: bool = Field(False, description="Slows motor vehicles by the traffic.")
    preference: Preference | None = Field(None, description="Roads for motor vehicles to seek or avoid.")

    @field_validator("modes")
    @classmethod
    def _once_each(cls, modes: tuple[ModeName, ...]) -> tuple[ModeName, ...]:
        if not modes:
            raise ValueError("give at least one")
        return tuple(dict.fromkeys(modes))

    @field_validator("departure_time", "arrival_time", mode="before")
    @classmethod
    def _with_a_clock_time(cls, time: Any) -> Any:
        if isinstance(time, str) and re.fullmatch(r"\d{4}-?\d\d-?\d\d([-+]\d\d:?\d\d)?", time.strip()):
            raise ValueError("give the time of day too, as in 2026-06-03T09:30")
        return time

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.departure_time and self.arrival_time:
            raise ValueError("give departure_time or arrival_time, not both")
        if self.preference and not any(mode in MODES and MODES[mode].motorised for mode in self.modes):
            raise ValueError("preference applies only to motor vehicles")
        return self

    def situated(self, situation: Situation) -> Self:
        if self.traffic_aware and not self._time:
            return self.model_copy(update={"departure_time": situation.time})
        return self

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        return datetime.datetime.min.replace(
            hour=now.hour if "transit" in self.modes and not self._time else 0
        )

    def answer(self, world: World, now: datetime.datetime) -> str:
        lines, refusals = [], []
        for mode in self.modes:
            try:
                lines.append(
                    self._by_transit(world, now) if mode == "transit" else self._by_road(world, mode)
                )
            except RefusalError as refusal:
                lines.append(text.line(mode, f"no route: {refusal}"))
                refusals.append(refusal)
        if len(refusals) == len(lines):
            raise refusals[0]
        return "\n".join(lines)

    @property
    def _stops(self) -> tuple[str, ...]:
        return self.origin, *self.intermediates, self.destination

    @property
    def _time(self) -> datetime.datetime | None:
        return self.departure_time or self.arrival_time

    def _by_road(self, world: World, mode: str) -> str:
        planner = Planner(world, mode, self.preference)
        legs = planner.plan(self._stops)
        metres, seconds = sum(leg.metres for leg in legs), sum(leg.seconds for leg in legs)
        zones = self._zones(world, planner.locate(self._stops)) if self._time else _ONE_CLOCK
        notes = []
        walk = sum(planner.roads.walk(*leg.streets) for leg in legs if leg.streets)
        if MODES[mode].is_vehicle and walk > max(_LONG_WALK, metres / 3):
            notes.append(f"{text.distance(walk)} of it on foot")
        if MODES[mode].motorised and self.traffic_aware and self._time:
            arriving = not self.departure_time
            seconds = traffic.delayed(seconds, local_time(self._time, zones[arriving]), arriving=arriving)
            notes.append("simulated traffic")
        if not all(leg.streets for leg in legs):
            notes.append("simulated road")
        return self.line(mode, metres, seconds, *notes, zones=zones)

    def _by_transit(self, world: World, now: datetime.datetime) -> str:
        points = [world.locate_on_map(stop) for stop in self._stops]
        zones = self._zones(world, points) if self._time else _ONE_CLOCK
        hour = local_time(self._time or now, zones[0]).hour
        stages = [stage for a, b in itertools.pairwise(points) for stage in world.streets.transit(a, b, hour)]
        metres, seconds = sum(stage.metres for stage in stages), sum(stage.seconds for stage in stages)
        legs = "walk all the way: no line is faster"
        if any(stage.ride for stage in stages):
            shown = [stage for stage in stages if stage.ride or stage.metres > _NO_WALK]
            legs = "; ".join(stage.ride or f"walk {text.distance(stage.metres)}" for stage in shown)
        return self.line("transit", metres, seconds, legs, "simulated timing", zones=zones)

    def _zones(self, world: World, points: Sequence[Point]) -> Zones:
        """Those of the trip's ends."""
        first, last = (
            world.timezone(world.center if world.on_map(p) else p) for p in (points[0], points[-1])
        )
        return first, last

    def line(self, mode: str, metres: float, seconds: float, *notes: str, zones: Zones = _ONE_CLOCK) -> str:
        clock = self._clock(seconds, zones)
        return text.line(mode, text.distance(metres), text.duration(seconds), *clock, *notes)

    def _clock(self, seconds: float, zones: Zones) -> list[str]:
        """The local time at the other end of the trip, if the request has a time for either end."""
        if not (time := self._time):
            return []
        word, sign, (here, there) = (
            ("arrive", 1, zones) if self.departure_time else ("leave", -1, zones[::-1])
        )
        start = time.replace(tzinfo=time.tzinfo or here).astimezone(datetime.UTC)
        end = start + sign * datetime.timedelta(minutes=text.whole_minutes(seconds))
        return [f"{word} {end.astimezone(there):%Y-%m-%d %H:%M}"]
