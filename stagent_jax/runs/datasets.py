"""Where a run's queries and conversations come from: the user's files, or tasks on the tools' map."""

import asyncio
import itertools
import random
from typing import Any

from absl import logging

from experiments.common import scripted, task_world
from experiments.schema import Config
from stagent_jax.agent import Toolbox
from stagent_jax.trajectory import Row
from stagent_jax.data import read_conversations, read_queries
from stagent_jax.data.stream import hold_out
from stagent_jax.errors import InputError
from tools_env.tasks import generate_tasks
from tools_env.tasks.families import FAMILIES
from tools_env.tasks.renaming import rename_places, unanswerable

_TEACHERS_AT_ONCE = 64


def queries(config: Config, *, uncut: bool = False) -> tuple[list[Row], list[Row]]:
    """The training queries and the held-out ones. `uncut` gives those of a file past `eval.queries` too."""
    data, wanted = config.data, None if uncut else config.eval.queries
    train = read_queries(data.queries) if data.queries else _tasks("train", config)
    if data.queries and not data.eval_queries:
        train, held_out = hold_out(train, data.held_out)
    else:
        held_out = _held_out(config)
    return train, held_out[:wanted]


def eval_queries(config: Config) -> list[Row]:
    """The held-out queries for SFT. The generated tasks say nothing of a user's own conversations."""
    if config.data.queries and not config.data.eval_queries:
        return queries(config)[1]
    if config.data.conversations and not config.data.eval_queries:
        return []
    return _held_out(config)[: config.eval.queries]


async def conversations(config: Config, tools: Toolbox) -> list[dict[str, Any]]:
    """Each has `messages`, `tools` and `source`, and opens as an episode would."""
    if config.data.conversations:
        return read_conversations(config.data.conversations)
    world = task_world.load(config)

    async def demonstrate(task: Row) -> dict[str, Any]:
        fails = random.Random(task["query"]).random() < config.data.unanswerable
        row = unanswerable(task, world) | {"unanswerable": True} if fails else task
        messages = (await scripted.demonstrate(config, tools, row)).messages
        if config.data.rename_places:
            messages = rename_places(messages, row, world)
        return {"messages": messages, "tools": tools.schemas_for(row), "source": row["id"]}

    rows = _tasks("train", config)
    check_tools(rows, tools, "data.conversations")
    solved = []
    for some in itertools.batched(rows, _TEACHERS_AT_ONCE):
        solved += await asyncio.gather(*map(demonstrate, some))
    return solved


def check_tools(rows: list[Row], tools: Toolbox, field: str) -> None:
    for row in rows:
        if missing := [name for name in tools.offered(row) if name not in tools.schemas]:
            raise InputError(
                f"Query {row['id']} uses the tool {missing[0]}, which no server has. "
                f"Add its server to tools.servers, or set {field} to a file that suits your tools."
            )


def _held_out(config: Config) -> list[Row]:
    file = config.data.eval_queries
    return read_queries(file) if file else _tasks("heldout", config)


def _tasks(split: Any, config: Config) -> list[Row]:
    train = split == "train"
    field, count = ("data.tasks", config.data.tasks) if train else ("eval.queries", config.eval.queries)
    seed = config.data.task_seed if train else 0
    families, world = config.data.families or list(FAMILIES), task_world.load(config)
    try:
        rows = generate_tasks(
            split, count, seed, families=families, languages=config.data.languages, world=world
        )
    except ValueError as error:
        raise InputError(f"The config's {field} or data.families is wrong: {error}.") from error
    drawn = {row["family"] for row in rows}
    if count >= len(families) and (lacking := [name for name in families if name not in drawn]):
        logging.warning("This map has no %s task of the families %s.", split, ", ".join(lacking))
    return rows
