"""The two stages that find what the seed policy can learn from: its rewards on the pool, and the split."""

import collections
import dataclasses
import statistics
from pathlib import Path
from typing import Any

from absl import logging

from experiments.cascade import plot, pool, training
from experiments.cascade.stage import Cascade, Metrics
from stagent_jax.data.curriculum import CurriculumConfig, Placement, place_queries
from stagent_jax.data.journal import work_through
from stagent_jax.data.mixing import count_for
from stagent_jax.errors import InputError, RunError
from stagent_jax.files.records import read_records
from stagent_jax.files.writing import write_lines
from stagent_jax.hosts import on_device
from stagent_jax.rollout import roll_out, summarize
from stagent_jax.runs import prepare
from stagent_jax.storage.stages import StageFolder
from stagent_jax.storage.workdir import home
from stagent_jax.trajectory import Row


async def sample(cascade: Cascade, folder: Path) -> Metrics:
    """Rolls out the seed policy on the pool, and writes each query's rewards."""
    config, settings = training.starting_from(cascade, "seed_sft"), cascade.config.cascade.probe
    rows = _least_taught_last(cascade, "pool/queries.jsonl")[-settings.queries :]
    inputs = await prepare.for_rl(cascade.services_for(config), (rows, []))

    async def work(row: Row) -> dict[str, Any]:
        seed = config.seed, int(pool.query_hash(row)[:8], 16)
        group = await roll_out(agent, row, settings.samples, seed, config.rollout.temperature)
        rewards = [score.reward for score in group.scores]
        if wrong := [reward for reward in rewards if reward is not None and not 0 <= reward <= 1]:
            raise RunError(f"The regions need rewards from 0 to 1, and one is {wrong[0]}. Scale the reward.")
        causes = [score.note for score in group.scores if score.failed]
        failure = {"failed": causes[0]} if causes and len(causes) > len(rewards) - 2 else {}
        return {"rewards": rewards, "figures": summarize([group]), **failure}

    # Some groups are judged while others fill the slots.
    at_once = max(2, 2 * config.engine.slots // settings.samples)
    async with inputs.agent(await on_device(inputs.reference_params)) as agent:
        records = await work_through(
            rows,
            work,
            folder / "rewards.jsonl",
            at_once=at_once,
            max_failures=config.rollout.max_failures,
            all_hosts=True,
        )
    if not (rewards := [each["figures"]["reward"] for each in records if "reward" in each["figures"]]):
        cause = records[0].get("failed", "the reward gave None")
        raise RunError(f"The probe scored no query, so the split would be empty: {cause}")
    counts = {"queries": len(rows), "failed_queries": cascade.check_failures(records)}
    unscored = statistics.fmean(reward is None for each in records for reward in each["rewards"])
    return counts | {"reward": statistics.fmean(rewards), "unscored": unscored}


async def split(cascade: Cascade, folder: Path) -> Metrics:
    """Splits the probed queries between the second SFT and RL."""
    config, settings = cascade.config, cascade.config.cascade
    rows, rewards = _probed(cascade)
    placements = place_queries(
        rewards, settings.curriculum, max_budget=settings.synthesis.samples, seed=config.seed
    )
    placed = list(zip(rows, placements, strict=True))
    write_lines(folder / "regions.jsonl", ({"id": row["id"], **dataclasses.asdict(at)} for row, at in placed))
    plot.draw_regions(placements, settings.curriculum, folder / "regions.png")

    regions = collections.Counter[str](placement.region for placement in placements)
    for_sft = [row | {"teacher_budget": at.budget} for row, at in placed if at.use == "sft"]
    for_rl = [row for row, at in placed if at.use == "rl"]
    found = ", ".join(f"{count} {region}" for region, count in regions.most_common())
    print(f"{found}: {len(for_sft)} go to SFT and {len(for_rl)} to RL. See {home(folder)}/regions.png.")
    if not (for_sft and for_rl):
        raise RunError(
            f"The probe found {found}, so the {'RL' if for_sft else 'second SFT'} set would be empty. Noise "
            "calls for a stronger seed (cascade.seed_share, cascade.seed_sft), and trivial queries "
            "for a harder pool."
        )
    uncertain = [(at, each) for at, each in zip(placements, rewards, strict=True) if at.use == "rl"]
    warnings = _warn_of_little_signal(uncertain, settings.curriculum)

    fraction = settings.mix.negative_share
    # Where a tool refuses, the checker cannot tell whether the agent tried it: RL would learn not to.
    negatives = _least_taught_last(cascade, "pool/negatives.jsonl")[::-1]
    negatives = [row for row in negatives if not row.get("unanswerable")]
    write_lines(folder / "sft.jsonl", for_sft)
    write_lines(folder / "rl.jsonl", for_rl + negatives[: count_for(fraction, len(for_rl), fraction)])
    return {**regions, "sft": len(for_sft), "rl": len(for_rl), **warnings}


def _least_taught_last(cascade: Cascade, name: str) -> list[Row]:
    """A file's rows in the order that `seed_data` took them in, whose seed a fork's may differ from."""
    taught = StageFolder.read(cascade.folder / "seed_data")
    return pool.shuffled(cascade.queries(name), taught.extent["seed"] if taught else cascade.config.seed)


def _probed(cascade: Cascade) -> tuple[list[Row], list[list[float | None]]]:
    by_id = {row["id"]: row for row in cascade.queries("pool/queries.jsonl")}
    rows, rewards = [], []
    for record in read_records(cascade.folder / "probe/rewards.jsonl", ["rewards"]):
        with record.located():
            match record.value:
                case {"id": str(name), "rewards": list(scores)} if name in by_id and all(
                    map(_is_reward, scores)
                ):
                    rows.append(by_id[name])
                    rewards.append(scores)
                case _:
                    raise InputError("it needs a pool query's `id`, and `rewards` from 0 to 1. Probe again.")
    return rows, rewards


def _is_reward(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and 0 <= value <= 1)


def _warn_of_little_signal(
    for_rl: list[tuple[Placement, list[float | None]]], config: CurriculumConfig
) -> Metrics:
    hopeless = statistics.fmean(max(filter(None, each), default=0) <= config.noise_mean for _, each in for_rl)
    constant = statistics.fmean((at.variance or 0) <= config.flat_variance for at, _ in for_rl)
    remedy = "Train a stronger seed, or change cascade.curriculum."
    if hopeless > 0.5:
        logging.warning("The seed never solved %.0f%% of the RL set. %s", 100 * hopeless, remedy)
    if constant > 0.5:
        logging.warning("%.0f%% of the RL set had no variance in the probe. %s", 100 * constant, remedy)
    return {"rl_hopeless": hopeless, "rl_flat": constant}
