"""Variations of a task for SFT: with made-up names, or with no answer.

The map has under a thousand training places. A small model that learns from their real names recalls
them instead of copying them, and then misspells every place that it has not seen.
"""

import datetime
import functools
import random
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tools_env.tasks.drawing import given_of
from tools_env.tasks.split import places_by_name
from tools_env.world import World, embedded_world

_LETTER = r"[^\W\u3400-\u9fff]"  # Chinese puts no space before or after a name.
_NOT_FOUND = (
    *("could not", "couldn't", "cannot", "can't", "unable", "not found", "not available", "unavailable"),
    *("没有查到", "没查到", "查不到", "没有找到", "没找到", "找不到", "未找到", "无法"),
)


def rename_places[T](value: T, row: Mapping[str, Any], world: World | None = None) -> T:
    """Renames a training task's places alike throughout `value`, such as the task's conversation."""
    generator, real = random.Random(row["id"]), _real_names(world or embedded_world())
    names = _places_in([*given_of(row).values(), row["check"]["facts"]], world)
    new = {name: _make_up(generator, real) for name in sorted(names, key=lambda name: (-len(name), name))}
    pattern = re.compile(rf"(?<!{_LETTER})(?:{'|'.join(map(re.escape, new))})(?!{_LETTER})")

    def rename(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rename(item) for key, item in value.items()}
        if isinstance(value, list):
            return [rename(item) for item in value]
        return pattern.sub(lambda found: new[found[0]], value) if isinstance(value, str) else value

    return rename(value) if new else value


def unanswerable(row: dict[str, Any], world: World | None = None) -> dict[str, Any]:
    """The task asked about places that are not on the map or, for the weather, about a day long past.

    A task that looks up no place by name has no such variant, and is returned as it is.
    """
    if row["family"] == "weather":
        later = datetime.datetime.fromisoformat(row["time"]) + datetime.timedelta(days=60)
        return row | {"time": later.isoformat()}
    looks_up_a_name = row["check"]["calls"] and _places_in(given_of(row).values(), world)
    return rename_places(row, row, world) if looks_up_a_name else row


def as_negative(row: dict[str, Any], world: World | None = None) -> dict[str, Any] | None:
    """The task's `unanswerable` variant, if it has one, with a checker that asks the agent to say so."""
    if (variant := unanswerable(row, world)) is row:
        return None
    check = {"calls": [], "facts": [], "cues": [list(_NOT_FOUND)]}
    changes = {"check": check, "given": given_of(variant), "difficulty": -1, "scenario": "consultation"}
    return variant | changes | {"id": f"{row['id']}-unanswerable", "unanswerable": True}


def _places_in(values: Iterable[Any], world: World | None) -> set[str]:
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return {item for item in items if item in places_by_name(world or embedded_world(), "train")}


@functools.cache
def _real_names(world: World) -> list[str]:
    return list(places_by_name(world, "train"))


def _make_up(generator: random.Random, real: list[str]) -> str:
    """Has a real name's shape: each of its words begins as it did, and ends as another name's does."""

    def splice(word: str) -> str:
        other = generator.choice(generator.choice(real).split())
        return word[: generator.randint(1, len(word))] + other[generator.randint(1, len(other)) :]

    return " ".join(map(splice, generator.choice(real).split()))
