"""The two stages that make SFT sets from the teacher's perfect episodes."""

import asyncio
import collections
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import logging

from experiments.cascade import pool
from experiments.cascade.stage import Cascade, Figures
from experiments.common import scripted, task_world
from stagent_jax.agent import EndpointAgent
from stagent_jax.data import long_tail, read_conversations
from stagent_jax.data.journal import work_through
from stagent_jax.data.mixing import count_for, mix
from stagent_jax.data.synthesis import synthesize, tools_used
from stagent_jax.errors import InputError, RunError
from stagent_jax.files.writing import write_lines
from stagent_jax.llm import Endpoint, EndpointError
from stagent_jax.trajectory import Message, Row, Trajectory
from tools_env.tasks.renaming import rename_places
from tools_env.world import World

type Conversation = dict[str, Any]

_EXAMPLES = 5


async def for_seed(cascade: Cascade, folder: Path) -> Figures:
    """A random share of the pool, queries written for its long tail, and negatives."""
    config, settings, figures = cascade.config, cascade.config.cascade, collections.Counter[str]()
    everything = cascade.queries("pool/queries.jsonl")
    rows = pool.shuffled(everything, config.seed)[: math.ceil(settings.seed_share * len(everything))]
    domain = await _teach(cascade, rows, folder / "pool_episodes.jsonl", figures)

    if settings.synthesis.long_tail:
        written = await _write_long_tail(cascade, rows, domain)
        write_lines(folder / "long_tail.jsonl", written)
        figures["long_tail"] = len(written)
        domain += await _teach(cascade, written, folder / "long_tail_episodes.jsonl", figures)

    share = settings.mix.negative_share
    wanted = count_for(share, len(rows) + figures["long_tail"], share)
    rows = pool.shuffled(cascade.queries("pool/negatives.jsonl"), config.seed)[:wanted]
    negatives = await _teach(cascade, rows, folder / "negative_episodes.jsonl", figures)
    if share and not negatives:
        logging.warning("There is no negative to mix in, so nothing teaches the agent to ask or decline.")

    write_lines(folder / "domain.jsonl", domain)
    write_lines(folder / "negatives.jsonl", negatives)
    return dict(figures) | _write_mixture(cascade, folder, domain, (negatives, share))


async def for_sft(cascade: Cascade, folder: Path) -> Figures:
    """The queries of high certainty, each as often as its `budget` says."""
    shares, figures = cascade.config.cascade.mix, collections.Counter[str]()
    if not (rows := cascade.queries("split/sft.jsonl")):
        raise InputError("split/sft.jsonl has no query. Delete the folder split to have it made again.")
    for row in rows:
        if not (isinstance(budget := row.get("teacher_budget", 1), int) and budget > 0):
            raise InputError(
                f"split/sft.jsonl: the teacher_budget of {row['id']} must be a number from 1 up."
            )
    domain = await _teach(cascade, rows, folder / "pool_episodes.jsonl", figures, budgeted=True)
    negatives, seed = (_read(cascade.folder / f"seed_data/{name}.jsonl") for name in ("negatives", "domain"))
    extras = (negatives, shares.negative_share), (seed, shares.replay_share)
    return dict(figures) | _write_mixture(cascade, folder, domain, *extras)


async def _teach(
    cascade: Cascade,
    rows: list[Row],
    path: Path,
    figures: collections.Counter[str],
    *,
    budgeted: bool = False,
) -> list[Conversation]:
    """The conversations that the judge passes. `path` gets each query's record, and `figures` the counts."""
    config, services, settings = cascade.config, cascade.services, cascade.config.cascade.synthesis
    if not rows:
        return []
    judge = services.judge_for(config.reward, rows)

    async def teacher(row: Row, sample: int) -> Trajectory:
        if not services.teacher:
            return await scripted.demonstrate(config, services.tools, row)
        agent = EndpointAgent(services.teacher, services.tools, config.agent, services.users)
        return await agent.run(row, seed=sample)  # Any `seed` or stage gets the same episode, and pays once.

    async def work(row: Row) -> dict[str, Any]:
        samples = row.get("teacher_budget", settings.samples) if budgeted else settings.samples
        return await synthesize(teacher, judge, row, samples, settings.pass_mark)

    at_once, max_failures = config.teacher.concurrency, config.rollout.max_failures
    records = await work_through(rows, work, path, at_once=at_once, max_failures=max_failures)
    kept, rejected = (sum(len(record[name]) for record in records) for name in ("kept", "rejected"))
    figures.update(queries=len(rows), kept=kept, rejected=rejected)
    if not figures["kept"]:
        raise _nothing_kept(records, path)
    figures.update(failed_queries=cascade.check_failures(records))
    print(f"{path.stem}: {kept:,} kept and {rejected:,} rejected, on {len(rows):,} queries")
    renaming = task_world.load(config) if config.data.rename_places else None
    return [
        _conversation(cascade, row, number, messages, renaming)
        for row, record in zip(rows, records, strict=True)
        for number, messages in enumerate(record["kept"])
    ]


def _conversation(
    cascade: Cascade, row: Row, number: int, messages: list[Message], renaming: World | None
) -> Conversation:
    """`renaming` is the world whose places get made-up names, if any do."""
    if renaming and scripted.can_solve(row):
        messages = rename_places(messages, row | {"id": f"{row['id']}/{number}"}, renaming)
    teacher, tools = cascade.config.teacher.model or "scripted", cascade.services.tools.schemas_for(row)
    return {"id": row["id"], "teacher": teacher, "messages": messages, "tools": tools}


def _nothing_kept(records: list[dict[str, Any]], path: Path) -> RunError:
    # A mended tool or reward function may keep its settings, so these verdicts must not be gone on from.
    aside = path.replace(path.with_name("rejected.jsonl"))
    reasons = collections.Counter(reason for record in records for reason in record["rejected"])
    reasons.update(record["failed"] for record in records if "failed" in record)
    return RunError(
        f"None of the teacher's episodes on {len(records)} queries passed, so {path.parent.name} would be "
        f"empty. The commonest reason in {aside}: {reasons.most_common(1)[0][0][:300]}\nMend that, or lower "
        "cascade.synthesis.pass_mark. An endpoint repeats its cached replies under the same model name."
    )


async def _write_long_tail(cascade: Cascade, rows: list[Row], seen: list[Conversation]) -> list[Row]:
    config, teacher, tools = cascade.config, cascade.services.teacher, cascade.services.tools
    offered = sorted({name for row in rows for name in tools.offered(row)})
    candidates = (
        long_tail.all_combinations(offered) if teacher else list(scripted.family_combinations(config))
    )
    used = [tools_used(conversation["messages"]) for conversation in seen]
    wanted = long_tail.rare_combinations(candidates, used, config.cascade.synthesis.long_tail, config.seed)

    async def write(teacher: Endpoint, number: int, combination: long_tail.Combination) -> Row:
        examples = random.Random(f"{config.seed} {number}").sample(rows, min(_EXAMPLES, len(rows)))
        schemas = [tools.schemas[name] for name in sorted(combination)]
        try:
            return await long_tail.write_query(teacher, schemas, examples, sample=number)
        except EndpointError as error:
            return {"failed": str(error)}

    if teacher:
        written = await asyncio.gather(*(write(teacher, *each) for each in enumerate(wanted)))
        cascade.check_failures(written)
    else:
        written = list(scripted.write_tasks(config, wanted))
    known = {
        row["query"] for name in ("queries", "held_out") for row in cascade.queries(f"pool/{name}.jsonl")
    }
    new = {row["query"]: row for row in written if "query" in row and row["query"] not in known}
    return [row | {"id": f"long-tail-{pool.name_of(row)}", "tools": offered} for row in new.values()]


def _write_mixture(
    cascade: Cascade, folder: Path, domain: list[Conversation], *extras: tuple[Sequence[Conversation], float]
) -> Figures:
    shares = cascade.config.cascade.mix
    general = _read(Path(shares.general).expanduser()) if shares.general else []
    unseen = {row["query"] for row in cascade.queries("pool/held_out.jsonl")}
    general = [each for each in general if unseen.isdisjoint(m["content"].strip() for m in each["messages"])]
    mixture = mix(domain, *extras, (general, shares.general_share), seed=cascade.config.seed)
    write_lines(folder / "conversations.jsonl", mixture)
    return {"conversations": len(mixture)}


def _read(path: Path) -> list[Conversation]:
    conversations = read_conversations(path) if path.stat().st_size else []
    return [{"messages": each["messages"], "tools": each["tools"]} for each in conversations]
