"""Seeded tasks on the embedded map, each with the calls and the facts that solve it."""

import datetime
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from tools_env.tasks.families import FAMILIES, Scene
from tools_env.tasks.split import Split, places_of
from tools_env.tools import ComputeRoutes, ForecastDays, SearchPlaces
from tools_env.world import embedded_world

__all__ = ["generate_tasks"]

_FIRST_DAY = datetime.datetime(2026, 1, 1)
_DAYS = 3 * 365
_PATIENCE = 2000  # Draws in a row without a new query, after which a family has run out.


def generate_tasks(
    split: Split,
    count: int,
    seed: int = 0,
    *,
    families: Sequence[str] = (),
    languages: Sequence[str] = ("en", "zh"),
) -> list[dict[str, Any]]:
    """Returns `count` JSON-able rows with distinct queries, taking the families in turn.

    A longer list begins with the shorter one. Whatever the seeds, no place is named in both splits.

    Raises:
        ValueError: The split is unknown, or does not have `count` distinct tasks.
    """
    if split not in get_args(Split):
        raise ValueError(f"split must be 'train' or 'heldout', not {split!r}")
    if count < 0:
        raise ValueError(f"count must be 0 or more, not {count}")
    streams = [_tasks(family, split, seed) for family in families or FAMILIES]
    rows = list(itertools.islice(itertools.chain.from_iterable(zip(*streams, strict=False)), count))
    if len(rows) < count:
        raise ValueError(
            f"the {split} split has about {len(rows)} distinct tasks: ask for fewer than {count}"
        )
    return [{"id": f"{split}-{seed}-{index}", **row} for index, row in enumerate(rows)]


def _tasks(name: str, split: Split, seed: int) -> Iterator[dict[str, Any]]:
    """One family's tasks, until it has no new ones."""
    family, places = FAMILIES[name], places_of(split)
    names = frozenset(place.name for place in places)
    generator = random.Random(f"{name} {split} {seed}")
    seen: set[str] = set()
    misses = 0
    while misses < _PATIENCE:
        time = _FIRST_DAY + datetime.timedelta(generator.randrange(_DAYS), hours=generator.randrange(7, 22))
        draft = family.draw(Scene(embedded_world(), places, names, generator, time))
        if not draft or (query := generator.choice(family.wordings).format(**draft.slots)) in seen:
            misses += 1
            continue
        seen.add(query)
        misses = 0
        yield {
            "query": query,
            "time": time.isoformat(),
            "position": str(generator.choice(places).point),
            "tools": [request.tool for request in (SearchPlaces, ComputeRoutes, ForecastDays)],
            "family": name,
            "intent": family.intent,
            "difficulty": family.difficulty,
            "scenario": family.scenario,
            "check": {"calls": draft.calls, "facts": draft.facts},
        }
