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


def _words(text: str) -> str:
    if len(text) > _MAX_TEXT or not (words := fold(text)):
        raise ValueError(f"must be 1 to {_MAX_TEXT} characters")
    return words


def _location(text: str) -> str:
    words = _words(text)
    return str(Point.parse(words) or words)


def _day(value: Any) -> datetime.date:
    if not (parts := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", str(value).strip())):
        raise ValueError("must be YYYY-MM-DD")
    return datetime.date(*map(int, parts.groups()))


def local_time(value: Any) -> datetime.datetime:
    """Reads ISO 8601 to the minute. The clock time is taken as the map's, whatever offset follows it."""
    try:
        time = datetime.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("must be ISO 8601, such as 2026-06-03T09:30") from None
    if not 1900 <= time.year <= 2999:
        raise ValueError("must be in the years 1900 to 2999")
    return time.replace(second=0, microsecond=0, tzinfo=None)


Words = Annotated[str, AfterValidator(_words)]
Location = Annotated[str, AfterValidator(_location)]
Day = Annotated[datetime.date, BeforeValidator(_day)]
LocalTime = Annotated[datetime.datetime, BeforeValidator(local_time)]


class Situation(pydantic.BaseModel):
    """When and where the user asks."""

    time: LocalTime
    position: Location | None = None


class Request(pydantic.BaseModel, abc.ABC):
    """One tool. Its fields are the tool's parameters, and its docstring is the tool's description."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tool: ClassVar[str]

    def situated(self, situation: Situation) -> Self:
        """This request with all that it needs of the situation filled in. The result is the cache key."""
        return self

    @abc.abstractmethod
    def answer(self, world: World) -> str:
        """The result, one line per entry. Raises `RefusalError` if there can be none."""
