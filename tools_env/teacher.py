"""A scripted teacher for the generated tasks.

It takes what the question asks from the row's expected calls, and every fact of its answer from the tools.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from tools_env.text import SEPARATOR
from tools_env.tools import ComputeRoutes, ForecastDays, SearchPlaces

__all__ = ["solve"]

Message = dict[str, Any]
Call = Callable[[str, dict[str, Any]], Awaitable[str]]


async def solve(row: Mapping[str, Any], call: Call, *, may_fail: bool = False) -> list[Message]:
    """Returns the whole conversation that solves a generated task, as OpenAI-format messages.

    Args:
        row: One of `tools_env.tasks.generate_tasks`.
        call: Runs a tool at the row's time and position, and returns its text.
        may_fail: Whether a tool's error is expected. The teacher then says that it has no answer.

    Raises:
        ValueError: The row is no generated task, or a tool did not answer it and `may_fail` is off.
    """
    if row.get("family") not in _SOLUTIONS:
        raise ValueError(f"the scripted teacher solves only generated tasks: {', '.join(_SOLUTIONS)}")
    episode = _Episode(row, call)
    try:
        answer = await _SOLUTIONS[row["family"]](episode)
    except _UnansweredError:
        if not may_fail:
            raise
        answer = "I could not look that up."
    return [*episode.messages, {"role": "assistant", "content": answer}]


class _UnansweredError(ValueError):
    """A tool gave an error in place of a result."""


class _Episode:
    def __init__(self, row: Mapping[str, Any], call: Call) -> None:
        self.messages: list[Message] = [{"role": "user", "content": row["query"]}]
        self._expected = {expected["tool"]: expected["arguments"] for expected in row["check"]["calls"]}
        self._call = call

    async def ask(self, tool: str, **overrides: Any) -> list[str]:
        """Calls a tool with the fewest arguments that the task accepts. Returns its first line's fields."""
        needed = {name: values[0] for name, values in self._expected[tool].items() if None not in values}
        arguments = needed | overrides
        result = await self._call(tool, arguments)
        call_id = f"call_{len(self.messages) // 2}"
        tool_call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
        self.messages += [
            {"role": "assistant", "content": "", "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
        if SEPARATOR not in result:
            raise _UnansweredError(f"{tool} did not answer {arguments}: {result}")
        return result.splitlines()[0].split(SEPARATOR)


async def _nearest_place(episode: _Episode) -> str:
    name, _, distance, *_ = await episode.ask(SearchPlaces.tool, limit=1)
    return f"The nearest is {name}, {distance} away."


async def _route(episode: _Episode) -> str:
    _, distance, duration = await episode.ask(ComputeRoutes.tool)
    return f"It is {distance} and takes {duration}."


async def _weather(episode: _Episode) -> str:
    _, _, span, _ = await episode.ask(ForecastDays.tool)
    low, high = span.split(" to ")
    return f"The low is {low} and the high is {high}."


async def _nearest_then_route(episode: _Episode) -> str:
    name, *_ = await episode.ask(SearchPlaces.tool, limit=1)
    _, _, duration = await episode.ask(ComputeRoutes.tool, destination=name)
    return f"The nearest is {name}, and the trip takes {duration}."


_SOLUTIONS = {
    "nearest_place": _nearest_place,
    "route": _route,
    "weather": _weather,
    "nearest_then_route": _nearest_then_route,
}
