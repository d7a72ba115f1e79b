"""Where a run's rows and conversations come from: the user's files, or else the domain's generators."""

import collections
import itertools
import json
import unicodedata
from collections.abc import Sequence
from typing import Any

from absl import logging

from stagent_jax.config import Config
from stagent_jax.data.conversations import read_conversations
from stagent_jax.data.queries import read_queries, read_rows
from stagent_jax.data.stream import hold_out
from stagent_jax.envs.prompt import opening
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
    if data.queries or data.eval_queries:  # A domain keeps its own splits apart.
        train = without_held_out(config, train, held_out, data.queries or "the generated tasks")
    return train, held_out[: None if uncut else config.eval.queries]


def without_held_out(config: Config, rows: list[Row], held_out: Sequence[Row], source: str) -> list[Row]:
    """The rows that repeat no held-out one. Queries differ in words, or in what agent, tools or user get."""
    text_of = _contents if config.env.factory else lambda row: _folded(row["query"])
    fields = *config.agent.prompt.show, *config.tools.meta, "followups", "user_profile"
    by_text = collections.defaultdict(list)
    for row in held_out if config.eval.queries else ():
        by_text[text_of(row)].append({field: row[field] for field in fields if field in row})

    def is_held_out(row: Row) -> bool:
        others = by_text.get(text_of(row), ())
        return any(all(row.get(field, value) == value for field, value in other.items()) for other in others)

    return _kept(rows, list(map(is_held_out, rows)), source)


def held_out_rows(services: Services, *, uncut: bool = False) -> list[Row]:
    """The held-out rows alone. A domain's tasks say nothing of a user's own conversations."""
    data = services.config.data
    if data.queries and not data.eval_queries:
        return split_rows(services, uncut=uncut)[1]
    if data.conversations and not data.eval_queries:
        return []
    return _held_out(services)[: None if uncut else services.config.eval.queries]


async def conversations(services: Services) -> list[dict[str, Any]]:
    """SFT's conversations, each with `messages`, `tools` and `source`. None asks a held-out query."""
    config, file = services.config, services.config.data.conversations
    found = read_conversations(file) if file else await services.domain.demonstrations(services.tools)
    if not found:
        raise InputError("There is nothing to train on. Set data.conversations to a file of conversations.")
    if not (config.eval.queries and (config.data.queries or config.data.eval_queries)):
        return found
    asked = [row for row in held_out_rows(services, uncut=True) if isinstance(row.get("query"), str)]
    unseen = {_folded(row["query"]) for row in asked}
    unseen |= {_folded(opening(config.agent.prompt, row)[-1]["content"]) for row in asked}
    said = ({_folded(m["content"]) for m in each["messages"] if m["role"] == "user"} for each in found)
    return _kept(found, [not unseen.isdisjoint(texts) for texts in said], file or "the demonstrations")


def read(services: Services, file: str) -> list[Row]:
    """A file's rows: as they stand for a user's `Env`, and otherwise as queries."""
    return read_rows(file) if services.config.env.factory else read_queries(file, services.domain.fields)


def _held_out(services: Services) -> list[Row]:
    file = services.config.data.eval_queries
    return read(services, file) if file else services.domain.tasks("heldout")


def _kept(records: list[Row], is_held_out: list[bool], source: str) -> list[Row]:
    if records and all(is_held_out):
        raise InputError(
            f"All of {source} repeats held-out queries, so there is nothing to train on. Set "
            "data.eval_queries to a file of other queries, or eval.queries=0 to hold none out."
        )
    if count := sum(is_held_out):
        message = "%d of the %d records of %s repeat held-out queries, and are not trained on."
        logging.warning(message, count, len(records), source)
    return list(itertools.compress(records, (not each for each in is_held_out)))


def _folded(text: str) -> str:
    """Without regard to case, spacing and the closing mark."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".?!。 ")


def _query(row: Row) -> str:
    return row["query"]


def _contents(row: Row) -> str:
    """Rows that differ only in their ids are the same task."""
    return json.dumps(row | {"id": None}, sort_keys=True)
