"""Where a run's rows and conversations come from: the user's files, or else the domain's generators."""

import collections
import contextlib
import dataclasses
import itertools
import json
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import grain
from absl import logging

from stagent_jax.config import Config
from stagent_jax.data.conversations import ONLY_FOR_SFT, read_conversations
from stagent_jax.data.queries import read_queries, read_rows
from stagent_jax.data.sources import Source
from stagent_jax.data.stream import easy_to_hard, endless, hold_out, mixture
from stagent_jax.envs.prompt import opening
from stagent_jax.errors import InputError
from stagent_jax.runs.services import Services, in_dataset
from stagent_jax.trajectory import DATASET, HISTORY, Row

_ASKING = ("prompt", "question", "problem", "query")


def split_rows(services: Services, *, uncut: bool = False) -> tuple[list[Row], list[Row]]:
    """The training rows and the held-out ones. `uncut` gives those of a file past `eval.queries` too."""
    if services.datasets:
        return _split_each(services, uncut=uncut)
    config, data = services.config, services.config.data
    train = read(services, data.queries) if data.queries else services.domain.tasks("train")
    if not train:
        raise InputError("There is nothing to train on. Set data.queries to a file, such as rows.jsonl.")
    if not config.eval.queries:
        return train, []
    if data.queries and not data.eval_queries:
        train, held_out = _hold_out(config, train)
    else:
        held_out = _held_out(services)
    if data.queries or data.eval_queries:  # A domain keeps its own splits apart.
        train = without_held_out(config, train, held_out, _called(data.queries, "the generated tasks"))
    return train, held_out[: None if uncut else config.eval.queries]


def former_training_rows(services: Services) -> Iterator[list[Row]]:
    """What a run that now evaluates nothing may have trained on: all but the rows that it held out."""
    config, data = services.config, services.config.data
    if data.queries and not data.eval_queries and not config.datasets:  # As release 4cd38c3 did regardless.
        yield _hold_out(config, read(services, data.queries))[0]

    def evaluating(one: Services) -> Services:
        changed = one.config.model_copy(update={"eval": config.eval.model_copy(update={"queries": 1})})
        datasets = {name: evaluating(each) for name, each in one.datasets.items()}
        return dataclasses.replace(one, config=changed, datasets=datasets)

    with contextlib.suppress(InputError):
        yield split_rows(evaluating(services))[0]


def stream(config: Config, train: Sequence[Row]) -> grain.MapDataset:
    """The endless order in which RL meets the training rows. It follows from the config alone."""
    if not config.datasets:
        return (easy_to_hard if config.data.by_difficulty else endless)(train, config.seed)
    weights = {name: each.weight for name, each in config.datasets.items() if each.weight}
    own = (
        stream(config.of_dataset(name), [row for row in train if row[DATASET] == name]) for name in weights
    )
    return mixture(list(own), list(weights.values()))


def without_held_out(config: Config, rows: list[Row], held_out: Sequence[Row], source: str) -> list[Row]:
    """The rows that repeat no held-out one. Queries differ in words, or in what agent, tools or user get."""
    if config.env.code:
        return _kept(rows, _repeats(rows, held_out if config.eval.queries else ()), source)
    fields = *config.agent.prompt.show, *config.tools.meta, "followups", "user_profile", HISTORY
    by_text = collections.defaultdict(list)
    for row in held_out if config.eval.queries else ():
        by_text[_folded(row["query"])].append({field: row[field] for field in fields if field in row})

    def is_held_out(row: Row) -> bool:
        others = by_text.get(_folded(row["query"]), ())
        return any(all(row.get(field, value) == value for field, value in other.items()) for other in others)

    return _kept(rows, list(map(is_held_out, rows)), source)


def held_out_rows(services: Services, *, uncut: bool = False) -> list[Row]:
    """The held-out rows alone. A domain's tasks say nothing of a user's own conversations."""
    data = services.config.data
    if services.datasets:
        return _split_each(services, uncut=uncut, train=False)[1]
    if data.queries and not data.eval_queries:
        return split_rows(services, uncut=uncut)[1]
    if data.conversations and not data.eval_queries:
        return []
    return _held_out(services)[: None if uncut else services.config.eval.queries]


async def conversations(services: Services) -> list[dict[str, Any]]:
    """SFT's conversations, each with `messages`, `tools` and `source`. None asks a held-out query."""
    config, file = services.config, services.config.data.conversations
    found = (
        read_conversations(file, config.data.columns)
        if file
        else await services.domain.demonstrations(services.tools)
    )
    if not found:
        raise InputError("There is nothing to train on. Set data.conversations to a file of conversations.")
    if not (config.eval.queries and (config.data.queries or config.data.eval_queries or config.datasets)):
        return found
    held_out = held_out_rows(services, uncut=True)
    asked = [row for row in held_out if isinstance(row.get("query"), str)]
    unseen = {_folded(row["query"]) for row in asked}
    if 2 * len(questions := set(map(_question, held_out)) - {""}) > len(held_out):  # An `Env`'s own.
        unseen |= questions
    unseen |= {_folded(opening(config.agent.prompt, row)[-1]["content"]) for row in asked}
    said = ({_folded(m["content"]) for m in each["messages"] if m["role"] == "user"} for each in found)
    return _kept(found, [not unseen.isdisjoint(texts) for texts in said], _called(file, "the demonstrations"))


def read(services: Services, source: Source, field: str = "data.queries") -> list[Row]:
    """A file's rows: as they stand for a user's `Env`, and otherwise as queries."""
    data = services.config.data
    columns = {k: v for k, v in data.columns.items() if not (data.conversations and k in ONLY_FOR_SFT)}
    if services.config.env.code:
        return read_rows(source, columns, field)
    return read_queries(source, services.domain.fields, columns, field)


def _split_each(services: Services, *, uncut: bool, train: bool = True) -> tuple[list[Row], list[Row]]:
    """The rows of all datasets, each marked with its own. None trains on what another holds out."""
    config, splits, trained, held_out = services.config, {}, [], []
    for name, own in services.datasets.items():
        with in_dataset(name):
            is_trained = train and config.datasets[name].weight
            splits[name] = split_rows(own, uncut=True) if is_trained else ([], held_out_rows(own, uncut=True))
    for name, (rows, held) in splits.items():
        for other in sorted(splits.keys() - {name}) if config.eval.queries else ():
            rows = _without_others(services, name, rows, other, splits[other][1])
        trained += [row | {DATASET: name} for row in rows]
        held_out += [row | {DATASET: name} for row in held[: None if uncut else config.eval.queries]]
    return trained, held_out


def _without_others(
    services: Services, name: str, rows: list[Row], other: str, held_out: list[Row]
) -> list[Row]:
    """As `without_held_out`, for another dataset's. An `Env`'s row repeats any query that is in a field."""
    ours, theirs = (bool(services.datasets[each].config.env.code) for each in (name, other))
    if not (ours or theirs):
        return without_held_out(services.datasets[name].config, rows, held_out, f"datasets.{name}")
    if ours and theirs:  # Two may read one file, and add different fields to it.
        added = dict.fromkeys(
            field for each in (name, other) for field in services.datasets[each].config.data.columns
        )
        repeats = _repeats([row | added for row in rows], [row | added for row in held_out])
        return _kept(rows, repeats, f"datasets.{name}")
    unseen = {_folded(text) for row in held_out for text in _texts(row if theirs else row["query"])}
    repeats = [not unseen.isdisjoint(map(_folded, _texts(row if ours else row["query"]))) for row in rows]
    return _kept(rows, repeats, f"datasets.{name}")


def _repeats(rows: Sequence[Row], held_out: Sequence[Row]) -> list[bool]:
    """Whether each of an `Env`'s rows equals a held-out one, or asks the same where most ask otherwise."""

    def asked(row: Row) -> str:
        prompt = next((row[name] for name in _ASKING if row.get(name)), "")
        return _folded(" ".join(_texts(prompt)))

    asks, same = list(map(asked, rows)), set(map(contents_of, held_out))
    unseen = set(map(asked, held_out)) - {""} if 2 * len(set(asks)) > len(rows) else set()
    return [ask in unseen or contents_of(row) in same for ask, row in zip(asks, rows, strict=True)]


def _question(row: Row) -> str:
    """What a row of any layout asks: its text, or the last of its messages."""
    match row.get("query") or next((row[name] for name in _ASKING if row.get(name)), None):
        case str(text) | [*_, {"content": str(text)}]:
            return _folded(text)
    return ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _called(source: Source, otherwise: str) -> str:
    return "the list" if isinstance(source, list) else str(source) or otherwise


def _hold_out(config: Config, rows: list[Row]) -> tuple[list[Row], list[Row]]:
    return hold_out(rows, config.data.held_out, contents_of if config.env.code else _query)


def _held_out(services: Services) -> list[Row]:
    file = services.config.data.eval_queries
    return read(services, file, "data.eval_queries") if file else services.domain.tasks("heldout")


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


def contents_of(row: Row) -> str:
    """Rows that differ only in their ids are the same task."""
    return json.dumps(row | {"id": None}, sort_keys=True)
