"""Variations of a task for SFT: with made-up names, or with no answer.

The map has under a thousand training places. A small model that learns from their real names recalls
them instead of copying them, and then misspells every place that it has not seen.
"""

import datetime
import functools
import random
import re
from collections.abc import Mapping
from typing import Any

from tools_env.tasks.split import places_of


def rename_places[T](value: T, row: Mapping[str, Any]) -> T:
    """Renames a training task's places alike throughout `value`, such as the task's conversation."""
    check, generator = row["check"], random.Random(row["id"])
    arguments = [values[0] for call in check["calls"] for values in call["arguments"].values()]
    names = {name for name in arguments + check["facts"] if isinstance(name, str) and name in _real_names()}
    new = {name: _make_up(generator) for name in sorted(names, key=lambda name: (-len(name), name))}
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, new))})(?!\w)")

    def rename(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rename(item) for key, item in value.items()}
        if isinstance(value, list):
            return [rename(item) for item in value]
        return pattern.sub(lambda found: new[found[0]], value) if isinstance(value, str) else value

    return rename(value) if new else value


def unanswerable(row: dict[str, Any]) -> dict[str, Any]:
    """The task asked about places that are not on the map or, for the weather, about a day long past."""
    if row["family"] != "weather":
        return rename_places(row, row)
    later = datetime.datetime.fromisoformat(row["time"]) + datetime.timedelta(days=60)
    return row | {"time": later.isoformat()}


@functools.cache
def _real_names() -> list[str]:
    return [place.name for place in places_of("train")]


def _make_up(generator: random.Random) -> str:
    """Has a real name's shape: each of its words begins as it did, and ends as another name's does."""

    def splice(word: str) -> str:
        other = generator.choice(generator.choice(_real_names()).split())
        return word[: generator.randint(1, len(word))] + other[generator.randint(1, len(other)) :]

    return " ".join(map(splice, generator.choice(_real_names()).split()))
