"""A folder of `<tool>_cache.json`, each one object from a call's key to its result."""

import collections
import datetime
import functools
import heapq
import json
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from tools_env.errors import DataError
from tools_env.sandbox.checks import CHINA
from tools_env.tools import TRAVELBENCH_TOOLS
from tools_env.tools.request import local_time, read_time
from tools_env.world.corpus.terms import text_terms

_COORDINATE = re.compile(r"(\d+\.\d\d)\d*")


class Call(NamedTuple):
    arguments: str
    """As JSON with sorted keys. So 5 and 5.0 differ, as they do in the benchmark."""
    time: datetime.datetime


class Recordings:
    """Reads every tool's file at once, and never writes. With no folder there are no results."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        tools = [request.tool for request in TRAVELBENCH_TOOLS]
        named = {tool: Path(folder).expanduser() / f"{tool}_cache.json" for tool in tools if folder}
        self.files = {tool: path for tool, path in named.items() if path.is_file()}
        if folder and not self.files:
            raise DataError(f"{folder} has no file such as {tools[0]}_cache.json. Give one that does.")
        self._results = {tool: _read(path) for tool, path in self.files.items()}
        self._index = functools.cache(lambda tool: _Index(list(self._results.get(tool, ()))))

    def find(self, tool: str, arguments: dict[str, Any], time: Any) -> str | None:
        return self._results.get(tool, {}).get(_call(arguments, time))

    def nearest(self, tool: str, arguments: dict[str, Any], time: Any, count: int) -> list[tuple[Call, str]]:
        """The calls with the most alike arguments, and of those the closest in time, with their results."""
        calls = self._index(tool).nearest(_call(arguments, time), count)
        return [(call, self._results[tool][call]) for call in calls]


class _Index:
    """The cosine of sets of terms, each weighted by its rarity."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls, terms = calls, [_terms(call) for call in calls]
        self._holders = collections.defaultdict[str, list[int]](list)
        for number, own in enumerate(terms):
            for term in own:
                self._holders[term].append(number)
        self._weights = {term: math.log(1 + len(calls) / len(each)) for term, each in self._holders.items()}
        self._lengths = [math.hypot(*map(self._weights.__getitem__, own)) for own in terms]

    def nearest(self, call: Call, count: int) -> list[Call]:
        likeness = collections.defaultdict[int, float](float)
        for term in filter(self._weights.__contains__, _terms(call)):
            for number in self._holders[term]:
                likeness[number] += self._weights[term] ** 2 / self._lengths[number]
        for number in range(min(count, len(self._calls))):  # Any call shows the form of a result.
            likeness.setdefault(number, 0.0)
        best = heapq.nsmallest(
            count, likeness, key=lambda each: (-likeness[each], abs(self._calls[each].time - call.time), each)
        )
        return [self._calls[number] for number in best]


def _call(arguments: dict[str, Any], time: Any) -> Call:
    return Call(json.dumps(arguments, sort_keys=True, ensure_ascii=False), local_time(read_time(time), CHINA))


def _terms(call: Call) -> list[str]:
    """A coordinate is cut to cells of about 1, 10 and 100 km, so that near points share terms."""
    text = " ".join(map(str, json.loads(call.arguments).values()))
    cells = [number[: len(number) - cut] for number in _COORDINATE.findall(text) for cut in range(3)]
    return sorted({*text_terms(_COORDINATE.sub(" ", text)), *cells})


def _read(path: Path) -> dict[Call, str]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is not readable JSON ({error}). Copy it again, as UTF-8.") from None
    if not isinstance(stored, dict):
        raise DataError(f"{path} is not one JSON object from keys to results. Copy it again.")
    results = {}
    for key, result in stored.items():
        try:
            parts = dict(json.loads(key))
            call = _call({**json.loads(parts["params"])}, parts["time"])
        except (ValueError, TypeError, KeyError, RecursionError):
            raise DataError(
                f'{path}: the key {key[:80]!r} is not [["params", JSON_TEXT], ["time", TIME]]. Remove it.'
            ) from None
        if result is not None:
            results[call] = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return results
