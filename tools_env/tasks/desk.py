"""The tool calls of a task's scripted solution, answered by a server or by the world itself."""

import datetime
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from tools_env.text import SEPARATOR
from tools_env.tools import Request

type Call = Callable[[str, dict[str, Any]], Awaitable[str]]
type Table = list[list[str]]

_CLOCK = re.compile(r"(\d\d):(\d\d)(?: \(\+(\d+) days?\))?")
_NOTHING = re.compile(r"no \w+ found")
_DAY = 24 * 60  # minutes


class NoAnswerError(ValueError):
    """A tool gave no result, or none that meets the constraints."""


class TieError(NoAnswerError):
    """The results leave the answer in doubt."""


class Lookup:
    """One tool call. The checker holds an episode to the arguments given here, and to no others."""

    def __init__(self, request: type[Request], **checked: Any) -> None:
        self.request, self.checked, self.needed = request, checked, True
        self.arguments = {name: value for name, value in checked.items() if not self.is_default(name)}

    def using(self, **arguments: Any) -> Self:
        """Adds arguments that another right solution might choose differently."""
        self.arguments |= arguments
        return self

    def optional(self) -> Self:
        """Marks a call that another right solution might not make."""
        self.needed = False
        return self

    def is_default(self, name: str) -> bool:
        value = self.checked[name]
        return self.request.model_fields[name].default == (tuple(value) if isinstance(value, list) else value)


class CallLog:
    """Makes a solution's calls, and keeps them with their results, turn by turn."""

    def __init__(self, call: Call) -> None:
        self.turns: list[list[tuple[Lookup, str]]] = []
        self._call = call

    async def read(self, lookup: Lookup) -> Table:
        """The fields of each line of the result. A result without a second field is taken for a refusal."""
        return (await self.read_all([lookup]))[0]

    async def read_all(self, lookups: Sequence[Lookup]) -> list[Table]:
        """Makes calls that do not depend on one another, in one turn."""
        turn = [(lookup, await self._call(lookup.request.tool, lookup.arguments)) for lookup in lookups]
        self.turns.append(turn)
        for lookup, result in turn:
            if SEPARATOR not in result or _NOTHING.match(result):
                raise NoAnswerError(f"{lookup.request.tool} did not answer {lookup.arguments}: {result}")
        return [[line.split(SEPARATOR) for line in result.splitlines()] for _, result in turn]


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoAnswerError(otherwise)


def require_clear(condition: object) -> None:
    if not condition:
        raise TieError("it is too close to call")


def clear_best[T](candidates: Sequence[T], cost: Callable[[T], float], lead: float) -> T:
    """The candidate of least cost, which must beat the next by `lead`."""
    require(candidates, "nothing meets the constraints")
    best, *others = sorted(candidates, key=cost)
    require_clear(not others or cost(others[0]) - cost(best) >= lead)
    return best


def metres(field: str) -> float:
    """Reads `150 m` and `12.5 km along`."""
    amount, unit, *_ = field.split()
    return float(amount) * (1000 if unit == "km" else 1)


def minutes(field: str) -> int:
    """Reads `3 min` and `6 h 52 min`."""
    return sum(int(amount) * (60 if unit == "h" else 1) for amount, unit in re.findall(r"(\d+) (\w+)", field))


def times(field: str) -> list[int]:
    """Each clock time in a field, in minutes after the first day's midnight."""
    return [
        int(days or 0) * _DAY + int(hour) * 60 + int(minute) for hour, minute, days in _CLOCK.findall(field)
    ]


def clock(minute: int) -> str:
    return f"{datetime.time(*divmod(minute % _DAY, 60)):%H:%M}"
