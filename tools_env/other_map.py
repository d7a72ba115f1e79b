"""Generated tasks on another world than the embedded one.

The task families take their world from `embedded_world`, and keep what they derive from it for the life of
the process. So another world's tasks are drawn in a process of their own, where that name stands for it.
"""

import contextlib
import dataclasses
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tools_env.world
from tools_env.errors import DataError, RefusalError
from tools_env.world import Sources, World


def changes_to_the_world(server_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `create_server`'s arguments that the tasks' answers depend on, where they are given."""
    names = (field.name for field in dataclasses.fields(Sources))
    return {name: server_arguments[name] for name in names if server_arguments.get(name)}


def held_out_tasks(
    world: Mapping[str, Any], count: int, families: Sequence[str], languages: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """As `generate_tasks` gives them, and the families that this world has no task of.

    Raises:
        DataError: A file is wrong, a family is unknown, or there are not `count` tasks.
    """
    asked = json.dumps([world, count, families, languages], default=str)
    drawn = subprocess.run([sys.executable, "-m", __name__], input=asked, capture_output=True, text=True)
    if drawn.returncode:
        raise DataError((drawn.stderr.splitlines() or [f"it ended with status {drawn.returncode}"])[-1])
    rows, left_out = json.loads(drawn.stdout)
    return rows, left_out


def _draw(given: dict[str, Any], count: int, families: list[str], languages: list[Any]) -> list[Any]:
    codes, seed = given.pop("countries", ()), given.pop("seed", 0)
    countries = tuple(
        code.strip().upper() for code in (codes.split(",") if isinstance(codes, str) else codes)
    )
    files = {name: Path(file).expanduser() for name, file in given.items()}
    world = World(Sources(**files, countries=countries, seed=seed))
    tools_env.world.embedded_world = lambda: world  # type: ignore[assignment]
    from tools_env.tasks import FAMILIES, generate_tasks

    for name, family in FAMILIES.items():
        FAMILIES[name] = dataclasses.replace(family, draw=functools.partial(_try_to, family.draw))

    def has_tasks(name: str) -> bool:
        with contextlib.suppress(ValueError):
            return bool(generate_tasks("heldout", 1, families=[name], languages=languages[:1]))
        return name not in FAMILIES  # So that it is refused by name.

    wanted = families or list(FAMILIES)
    if not (possible := list(filter(has_tasks, wanted))):
        raise ValueError(f"the map has no task of {', '.join(wanted)}")
    rows = generate_tasks("heldout", count, families=possible, languages=languages)
    return [rows, [family for family in wanted if family not in possible]]


def _try_to(draw: Callable[[Any], Any], scene: Any) -> Any:
    """A draw counts on what the embedded map has plenty of, such as two pharmacies. Here it may miss."""
    with contextlib.suppress(ValueError, IndexError, RefusalError):
        return draw(scene)
    return None


if __name__ == "__main__":
    try:
        json.dump(_draw(*json.load(sys.stdin)), sys.stdout)
    except (DataError, ValueError) as error:
        sys.exit(str(error))
