"""The offline stand-ins for a teacher model, which know only the generated tasks."""

import collections
from collections.abc import Sequence

from experiments.common import task_world
from experiments.schema import Config
from stagent_jax.agent import Toolbox, Trajectory
from stagent_jax.data.long_tail import Combination
from stagent_jax.envs.prompt import opening
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Row
from tools_env import teacher
from tools_env.tasks import generate_tasks
from tools_env.tasks.drawing import draw_tasks
from tools_env.tasks.families import FAMILIES


async def demonstrate(config: Config, tools: Toolbox, row: Row) -> Trajectory:
    """The scripted teacher's episode. It has messages and tool uses, and no tokens."""
    episode = Trajectory()

    async def call(name: str, arguments: dict) -> str:
        episode.tool_uses.append(use := await tools.call(name, arguments, row))
        return use.result

    try:
        _, *replies = await teacher.solve(row, call, may_fail=row.get("unanswerable", False))
    except ValueError as error:
        raise InputError(
            f"The scripted teacher failed on task {row['id']} ({error}). It needs the offline travel "
            "tools, with any other map in the kwargs of tools_env:create_server: restore tools.servers, or "
            "set data.conversations (SFT) or teacher.url (the cascade)."
        ) from error
    episode.messages = opening(config.agent.prompt, row) + replies
    return episode


def can_solve(row: Row) -> bool:
    return isinstance(row.get("family"), str) and row["family"] in FAMILIES and "check" in row


def family_combinations(config: Config) -> dict[Combination, list[str]]:
    """The combinations of tools that tasks can be written for, each with its families."""
    families, world = collections.defaultdict(list), task_world.load(config)
    for name in config.data.families or FAMILIES:
        tools = frozenset(request.tool for request in FAMILIES[name].tools)
        tasks = draw_tasks(name, "train", "en", 0, [], set(), world)
        if tools and (task_world.is_embedded(config) or any(tasks)):  # Another map may lack a family.
            families[tools].append(name)
    return families


def write_tasks(config: Config, combinations: Sequence[Combination]) -> list[Row]:
    """A new task for each combination."""
    families, seed, rows = family_combinations(config), config.data.task_seed + 1, []
    languages, world = config.data.languages, task_world.load(config)
    for combination, count in collections.Counter(combinations).items():
        rows += generate_tasks(
            "train", count, seed, families=families[combination], languages=languages, world=world
        )
    return rows
