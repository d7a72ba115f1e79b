"""Where a run's rows and conversations come from: the user's files, or else the domain's generators."""

import json
from typing import Any

from stagent_jax.data.conversations import read_conversations
from stagent_jax.data.queries import read_queries, read_rows
from stagent_jax.data.stream import hold_out
from stagent_jax.errors import InputError
from stagent_jax.runs.services import Services
from stagent_jax.trajectory import Row


def split_rows(services: Services, *, uncut: bool = False) -> tuple[list[Row], list[Row]]:
    """The training rows and the held-out ones. `uncut` gives those of a file past `eval.queries` too."""
    config, data = services.config, services.config.data
    train = read(services, data.queries) if data.queries else services.domain.tasks("train")
    if not train:
        raise InputError("There is nothing to train on. Set data.queries to a file, such as rows.jsonl.")
    if data.queries and not data.eval_queries:
        train, held_out = hold_out(train, data.held_out, _contents if config.env.factory else _query)
    else:
        held_out = _held_out(services)
    return train, held_out[: None if uncut else config.eval.queries]


def held_out_rows(services: Services) -> list[Row]:
    """The held-out rows alone. A domain's tasks say nothing of a user's own conversations."""
    data = services.config.data
    if data.queries and not data.eval_queries:
        return split_rows(services)[1]
    if data.conversations and not data.eval_queries:
        return []
    return _held_out(services)[: services.config.eval.queries]


async def conversations(services: Services) -> list[dict[str, Any]]:
    """SFT's conversations, each with `messages`, `tools` and `source`."""
    file = services.config.data.conversations
    if found := read_conversations(file) if file else await services.domain.demonstrations(services.tools):
        return found
    raise InputError("There is nothing to train on. Set data.conversations to a file of conversations.")


def read(services: Services, file: str) -> list[Row]:
    """A file's rows: as they stand for a user's `Env`, and otherwise as queries."""
    return read_rows(file) if services.config.env.factory else read_queries(file, services.domain.fields)


def _held_out(services: Services) -> list[Row]:
    file = services.config.data.eval_queries
    return read(services, file) if file else services.domain.tasks("heldout")


def _query(row: Row) -> str:
    return row["query"]


def _contents(row: Row) -> str:
    """Rows that differ only in their ids are the same task."""
    return json.dumps(row | {"id": None}, sort_keys=True)
