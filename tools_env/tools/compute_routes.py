"""The tool `map_compute_routes`."""

import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.request import LocalTime, Location, Request, Situation
from tools_env.world import World
from tools_env.world.intercity.trips import Planner
from tools_env.world.streets import traffic
from tools_env.world.streets.modes import MODES, Preference

ModeName = Literal["driving", "walking", "bicycling", "transit", "motorcycle", "truck"]


class ComputeRoutes(Request):
    """Finds the fastest route along the streets. Each line is: mode | distance | time."""

    tool = "map_compute_routes"

    origin: Location = Field(description="Place name or lat,lon.")
    destination: Location = Field(description="Place name or lat,lon.")
    intermediates: tuple[Location, ...] = Field((), max_length=25, description="Stops on the way, in order.")
    modes: tuple[ModeName, ...] = Field(("driving",), description="One route is given for each.")
    departure_time: LocalTime | None = Field(None, description="ISO 8601. Adds when you arrive.")
    arrival_time: LocalTime | None = Field(None, description="ISO 8601. Adds when to leave. Give one time.")
    traffic_aware: bool = Field(False, description="Slows motor vehicles by simulated traffic.")
    preference: Preference | None = Field(None, description="Roads for motor vehicles to seek or avoid.")

    @model_validator(mode="after")
    def _refuse_what_cannot_be_routed(self) -> Self:
        if not self.modes:
            raise ValueError("modes: give at least one")
        if "transit" in self.modes:
            raise ValueError("transit is not available: no timetable is loaded")
        if self.departure_time and self.arrival_time:
            raise ValueError("give departure_time or arrival_time, not both")
        if self.preference and not any(MODES[mode].motorised for mode in self.modes):
            raise ValueError("preference applies only to motor vehicles")
        return self

    def situated(self, situation: Situation) -> Self:
        if self.traffic_aware and not (self.departure_time or self.arrival_time):
            return self.model_copy(update={"departure_time": situation.time})
        return self

    def answer(self, world: World, now: datetime.datetime) -> str:
        lines, refusals = [], []
        for mode in self.modes:
            try:
                lines.append(self._by_road(world, mode))
            except RefusalError as refusal:
                lines.append(text.line(mode, f"no route: {refusal}"))
                refusals.append(refusal)
        if len(refusals) == len(lines):
            raise refusals[0]
        return "\n".join(lines)

    def _by_road(self, world: World, mode: str) -> str:
        legs = Planner(world, mode, self.preference).plan(
            [self.origin, *self.intermediates, self.destination]
        )
        metres, seconds = sum(leg.metres for leg in legs), sum(leg.seconds for leg in legs)
        notes = []
        if (
            MODES[mode].motorised
            and self.traffic_aware
            and (time := self.departure_time or self.arrival_time)
        ):
            seconds = traffic.delayed(seconds, time, arriving=not self.departure_time)
            notes.append("simulated traffic")
        if not all(leg.streets for leg in legs):
            notes.append("simulated road")
        return text.line(mode, text.distance(metres), text.duration(seconds), *self._clock(seconds), *notes)

    def _clock(self, seconds: float) -> list[str]:
        """The time at the other end of the trip, if the request has one for either end."""
        trip = datetime.timedelta(minutes=text.whole_minutes(seconds))
        if self.departure_time:
            return [f"arrive {self.departure_time + trip:%Y-%m-%d %H:%M}"]
        if self.arrival_time:
            return [f"leave {self.arrival_time - trip:%Y-%m-%d %H:%M}"]
        return []
