"""The two stages that make SFT sets from the teacher's perfect episodes."""

import asyncio
import collections
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import logging

from experiments.cascade import pool, travel
from experiments.cascade.stage import Cascade, Metrics
from stagent_jax.agent import EndpointAgent
from stagent_jax.data import long_tail, read_conversations
from stagent_jax.data.journal import work_through
from stagent_jax.data.mixing import count_for, mix
from stagent_jax.data.synthesis import synthesize, tools_used
from stagent_jax.errors import InputError, RunError
from stagent_jax.files.writing import write_lines
from stagent_jax.llm import Endpoint, EndpointError
from stagent_jax.trajectory import Row, Trajectory

type Conversation = dict[str, Any]

_EXAMPLES = 5


def check(cascade: Cascade, rows: list[Row]) -> None:
    """Refuses queries that there is no teacher or no reward for, and a wrong file of general data."""
    config, services = cascade.config, cascade.services
    _check_teacher(cascade, rows)
    if services.teacher and config.cascade.synthesis.long_tail and config.reward.is_offline:
        raise InputError(
            "The queries that cascade.synthesis.long_tail asks for have no checker. "
            "Set reward.judge.url or reward.function, or make it 0."
        )
    if config.cascade.mix.general:
        read_conversations(config.cascade.mix.general)


async def for_seed(cascade: Cascade, folder: Path) -> Metrics:
    """Makes the seed's SFT set: a random fraction of the pool, its long tail, and negatives."""
    config, settings, metrics = cascade.config, cascade.config.cascade, collections.Counter[str]()
    everything = cascade.queries("pool/queries.jsonl")
    rows = pool.shuffled(everything, config.seed)[: math.ceil(settings.seed_share * len(everything))]
    domain = await _teach(cascade, rows, folder / "pool_episodes.jsonl", metrics)

    if settings.synthesis.long_tail:
        written = await _write_long_tail(cascade, rows, domain)
        write_lines(folder / "long_tail.jsonl", written)
        metrics["long_tail"] = len(written)
        domain += await _teach(cascade, written, folder / "long_tail_episodes.jsonl", metrics)

    fraction = settings.mix.negative_share
    wanted = count_for(fraction, len(rows) + metrics["long_tail"], fraction)
    rows = pool.shuffled(cascade.queries("pool/negatives.jsonl"), config.seed)[:wanted]
    negatives = await _teach(cascade, rows, folder / "negative_episodes.jsonl", metrics)
    if fraction and not negatives:
        logging.warning("There is no negative to mix in, so nothing teaches the agent to ask or decline.")

    write_lines(folder / "domain.jsonl", domain)
    write_lines(folder / "negatives.jsonl", negatives)
    return dict(metrics) | _write_mixture(cascade, folder, domain, (negatives, fraction))


async def for_sft(cascade: Cascade, folder: Path) -> Metrics:
    """Makes the second SFT set: the queries of high certainty, each tried `teacher_budget` times."""
    fractions, metrics = cascade.config.cascade.mix, collections.Counter[str]()
    if not (rows := cascade.queries("split/sft.jsonl")):
        raise InputError("split/sft.jsonl has no query. Delete the folder split to have it made again.")
    for row in rows:
        if not (isinstance(budget := row.get("teacher_budget", 1), int) and budget > 0):
            raise InputError(
                f"split/sft.jsonl: the teacher_budget of {row['id']} must be a number from 1 up."
            )
    domain = await _teach(cascade, rows, folder / "pool_episodes.jsonl", metrics, budgeted=True)
    negatives, seed = (_read(cascade.folder / f"seed_data/{name}.jsonl") for name in ("negatives", "domain"))
    extras = (negatives, fractions.negative_share), (seed, fractions.replay_share)
    return dict(metrics) | _write_mixture(cascade, folder, domain, *extras)


def _check_teacher(cascade: Cascade, rows: list[Row]) -> None:
    if cascade.services.teacher:
        return
    if not (scripted := travel.scripted_teacher(cascade.services.domain)):
        raise InputError(
            "The cascade needs a teacher to write its SFT sets. Set teacher.url and teacher.model."
        )
    if unknown := [row for row in rows if not scripted.can_solve(row)]:
        raise InputError(
            f"Query {unknown[0]['id']} is no generated task, so the scripted teacher cannot solve it. "
            "Set teacher.url and teacher.model."
        )


async def _teach(
    cascade: Cascade,
    rows: list[Row],
    path: Path,
    metrics: collections.Counter[str],
    *,
    budgeted: bool = False,
) -> list[Conversation]:
    """The conversations that the judge passes. `path` gets each query's record, and `metrics` the counts."""
    config, services, settings = cascade.config, cascade.services, cascade.config.cascade.synthesis
    if not rows:
        return []
    _check_teacher(cascade, rows)
    scripted = travel.scripted_teacher(services.domain)
    envs, judge = services.envs_for(rows), services.judge_for(rows)

    async def teacher(row: Row, sample: int) -> Trajectory:
        if services.teacher:  # Any `config.seed` or stage gets the same episode, and pays once.
            return await EndpointAgent(services.teacher, envs, config.agent).run(row, seed=sample)
        assert scripted
        episode = await scripted.domain.demonstrate(services.tools, row)
        episode.score = await judge(row, episode)
        return episode

    async def work(row: Row) -> dict[str, Any]:
        samples = row.get("teacher_budget", settings.samples) if budgeted else settings.samples
        return await synthesize(teacher, row, samples, settings.pass_mark)

    at_once, max_failures = config.teacher.concurrency, config.rollout.max_failures
    records = await work_through(rows, work, path, at_once=at_once, max_failures=max_failures)
    kept, rejected = (sum(len(record[name]) for record in records) for name in ("kept", "rejected"))
    metrics.update(queries=len(rows), kept=kept, rejected=rejected)
    if not metrics["kept"]:
        raise _nothing_kept(records, path)
    metrics.update(failed_queries=cascade.check_failures(records))
    print(f"{path.stem}: {kept:,} kept and {rejected:,} rejected, on {len(rows):,} queries")
    name = config.teacher.model or "scripted"
    return [
        {"id": row["id"], "teacher": name, "messages": messages, "tools": services.tools.schemas_for(row)}
        for row, record in zip(rows, records, strict=True)
        for messages in (scripted.renamed(row, record["kept"]) if scripted else record["kept"])
    ]


def _nothing_kept(records: list[dict[str, Any]], path: Path) -> RunError:
    # A mended tool or reward function may keep its settings, so a rerun must not reuse these verdicts.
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
    scripted = None if teacher else travel.scripted_teacher(cascade.services.domain)
    candidates = list(scripted.combinations()) if scripted else long_tail.all_combinations(offered)
    used = [tools_used(conversation["messages"]) for conversation in seen]
    wanted = long_tail.rare_combinations(candidates, used, config.cascade.synthesis.long_tail, config.seed)

    async def write(teacher: Endpoint, number: int, combination: long_tail.Combination) -> Row:
        examples = random.Random(f"{config.seed} {number}").sample(rows, min(_EXAMPLES, len(rows)))
        schemas = [tools.schemas[name] for name in sorted(combination)]
        try:
            return await long_tail.write_query(teacher, schemas, examples, number, config.tools.meta)
        except EndpointError as error:
            return {"failed": str(error)}

    if teacher:
        written = await asyncio.gather(*(write(teacher, *each) for each in enumerate(wanted)))
        cascade.check_failures(written)
    else:
        assert scripted
        written = scripted.write_tasks(wanted)
    known = {
        row["query"] for name in ("queries", "held_out") for row in cascade.queries(f"pool/{name}.jsonl")
    }
    new = {row["query"]: row for row in written if "query" in row and row["query"] not in known}
    return [row | {"id": f"long-tail-{pool.query_hash(row)}", "tools": offered} for row in new.values()]


def _write_mixture(
    cascade: Cascade, folder: Path, domain: list[Conversation], *extras: tuple[Sequence[Conversation], float]
) -> Metrics:
    fractions = cascade.config.cascade.mix
    general = _read(Path(fractions.general).expanduser()) if fractions.general else []
    unseen = {row["query"] for row in cascade.queries("pool/held_out.jsonl")}
    general = [each for each in general if unseen.isdisjoint(m["content"].strip() for m in each["messages"])]
    mixture = mix(domain, *extras, (general, fractions.general_share), seed=cascade.config.seed)
    write_lines(folder / "conversations.jsonl", mixture)
    return {"conversations": len(mixture)}


def _read(path: Path) -> list[Conversation]:
    conversations = read_conversations(path) if path.stat().st_size else []
    return [{"messages": each["messages"], "tools": each["tools"]} for each in conversations]
