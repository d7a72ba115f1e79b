"""The first stage: sorts the queries into the pool, the negative set and the held-out set."""

import hashlib
import random
from pathlib import Path

from experiments.cascade.stage import Cascade, Figures
from experiments.common import scripted, task_world
from stagent_jax.config import Config
from stagent_jax.data import read_conversations, read_queries
from stagent_jax.errors import InputError
from stagent_jax.files.writing import write_lines
from stagent_jax.runs import datasets, prepare
from stagent_jax.trajectory import Row
from tools_env.tasks.renaming import as_negative

_FEW_TASKS = 64


async def gather(cascade: Cascade, folder: Path) -> Figures:
    sets = dict(zip(("queries", "negatives", "held_out"), _sets(cascade.config), strict=True))
    for name, rows in sets.items():
        write_lines(folder / f"{name}.jsonl", rows)
    return {name: len(rows) for name, rows in sets.items()}


def shuffled(rows: list[Row], seed: int) -> list[Row]:
    """In a random order that follows from their text, so that a pool that grows keeps what was paid for."""
    return sorted(rows, key=lambda row: name_of(row, seed))


def name_of(row: Row, salt: int = 0) -> str:
    """Hexadecimal digits that follow from the query's text."""
    return hashlib.sha256(f"{salt} {row['query']!a}".encode()).hexdigest()[:12]


def check(cascade: Cascade, *, teaching: bool) -> None:
    """Refuses at the start the queries and files that a later stage would fail on."""
    config, services = cascade.config, cascade.services
    few = {  # Generated tasks are alike, and all of them would take a while.
        "data": config.data.model_copy(update={"tasks": min(config.data.tasks, _FEW_TASKS)}),
    }
    queries, negatives, held_out = _sets(config.model_copy(update=few))
    prepare.check_queries(config, services, queries + negatives, held_out)
    prepare.check_model(config, services, queries)
    if not teaching:
        return
    if not services.teacher and (
        unknown := [row for row in queries + negatives if not scripted.can_solve(row)]
    ):
        raise InputError(
            f"Query {unknown[0]['id']} is no generated task, so the scripted teacher cannot solve it. "
            "Set teacher.url and teacher.model."
        )
    if (
        services.teacher
        and config.cascade.synthesis.long_tail
        and not (services.judge or config.reward.function)
    ):
        raise InputError(
            "The queries that cascade.synthesis.long_tail asks for have no checker. "
            "Set reward.judge.url or reward.function, or make it 0."
        )
    if config.cascade.mix.general:
        read_conversations(config.cascade.mix.general)


def _sets(config: Config) -> tuple[list[Row], list[Row], list[Row]]:
    rows, held_out = datasets.queries(config, uncut=True)
    if file := config.cascade.mix.negatives:
        extra = [row | {"id": f"negative-{row['id']}"} for row in read_queries(file)]
    else:
        extra = []
    if not config.data.queries:
        chosen = (row for row in rows if random.Random(row["query"]).random() < config.data.unanswerable)
        world = task_world.load(config)
        extra += filter(None, (as_negative(row, world) for row in chosen))

    unseen = {row["query"] for row in held_out}
    queries = [row for row in rows if row.get("difficulty", 1) > 0 and row["query"] not in unseen]
    negatives = [row for row in rows if row.get("difficulty", 1) <= 0] + extra
    if not queries:
        raise InputError("The pool is empty: every query is held out, or has a difficulty of 0 or less.")
    return queries, [row for row in negatives if row["query"] not in unseen], held_out[: config.eval.queries]
