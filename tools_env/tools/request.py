"""What the tools share: a call is a validated, normalised and hashable request."""

import abc
import datetime
import re
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator

from tools_env.text import fold
from tools_env.world import World
from tools_env.world.geo import Point

_MAX_TEXT = 200  # characters
_DATE = re.compile(r"(\d{4})(?:[-/.年](\d\d?)[-/.月](\d\d?)日?|(\d\d)(\d\d))")


def _words(text: str) -> str:
    if len(text) > _MAX_TEXT or not (words := fold(text)):
        raise ValueError(f"must be 1 to {_MAX_TEXT} characters")
    return words


def _location(text: str) -> str:
    words = _words(text)
    return str(Point.parse(words) or words)


def _day(value: Any) -> datetime.date:
    if not (parts := _DATE.fullmatch(fold(str(value)))):
        raise ValueError("must be YYYY-MM-DD")
    year, month, day = map(int, filter(None, parts.groups()))
    if not 1900 <= year <= 2999:
        raise ValueError("must be in the years 1900 to 2999")
    return datetime.date(year, month, day)


def read_time(value: Any) -> datetime.datetime:
    """Reads ISO 8601 to the minute, with its UTC offset if it has one."""
    try:
        time = datetime.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("must be ISO 8601, such as 2026-06-03T09:30") from None
    if not 1900 <= time.year <= 2999:
        raise ValueError("must be in the years 1900 to 2999")
    return time.replace(second=0, microsecond=0)


def local_time(time: datetime.datetime, zone: datetime.tzinfo) -> datetime.datetime:
    """What the clocks of `zone` show at `time`. A time without an offset is already theirs."""
    return time.astimezone(zone).replace(tzinfo=None) if time.tzinfo else time


Words = Annotated[str, AfterValidator(_words)]
Location = Annotated[str, AfterValidator(_location)]
Day = Annotated[datetime.date, BeforeValidator(_day)]
Time = Annotated[datetime.datetime, BeforeValidator(read_time)]


class Situation(pydantic.BaseModel):
    """When and where the user asks."""

    time: Time
    position: Location | None = None

    def on_map(self, world: World) -> Self:
        """The same, by the map's clocks."""
        if not self.time.tzinfo:
            return self
        return self.model_copy(update={"time": local_time(self.time, world.timezone(world.center))})


class Request(pydantic.BaseModel, abc.ABC):
    """One tool. Its fields are the tool's parameters, and its docstring is the tool's description."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tool: ClassVar[str]

    def situated(self, situation: Situation) -> Self:
        """This request with the defaults that the situation gives. It is part of the cache key."""
        return self

    def as_of(self, now: datetime.datetime) -> datetime.datetime:
        """`now`, rounded down as far as leaves the answer the same. It is the rest of the cache key."""
        return datetime.datetime.min

    @abc.abstractmethod
    def answer(self, world: World, now: datetime.datetime) -> str:
        """The result as of `as_of(now)`, one line per entry. Raises `RefusalError` if there can be none."""

    def run(self, world: World, situation: Situation) -> str:
        """The result, without a server or a cache."""
        situation = situation.on_map(world)
        request = self.situated(situation)
        return request.answer(world, request.as_of(situation.time))
