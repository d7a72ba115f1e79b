"""Takes a pool of queries to a trained agent: SFT on a teacher's episodes, a probe, more SFT, then GSPO.

python -m experiments.cascade --config=cascade_demo [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

import contextlib
import itertools
from pathlib import Path

from experiments.cascade import pool, probe, report, teaching, training, travel
from experiments.cascade.forks import Fork
from experiments.cascade.stage import Cascade, Metrics, Stage
from stagent_jax import hosts
from stagent_jax.agent import load_tokenizer
from stagent_jax.config import Config
from stagent_jax.files.writing import write_json
from stagent_jax.llm.config import REPLY_FIELDS
from stagent_jax.report import Report
from stagent_jax.runs import disk, distilling, stopping
from stagent_jax.runs.services import open_services
from stagent_jax.runs.starting import with_model_folder
from stagent_jax.settings import fields
from stagent_jax.storage import workdir
from stagent_jax.storage.multihost import claim_together
from stagent_jax.storage.stages import StageFolder


def _endpoint(name: str) -> tuple[str, ...]:
    return tuple(f"{name}.{field}" for field in REPLY_FIELDS)


_GRADING = ("domain", "reward.function", "reward.rubric", *travel.GRADING_FIELDS, *_endpoint("reward.judge"))
_WEIGHTING = (
    *("reward.veto", "reward.soft_penalty", *travel.WEIGHTING_FIELDS),
    *("reward.planning", "reward.retrieval", "reward.consultation"),
)
_EPISODE = ("agent", "tools.servers", "tools.max_result_chars", *_endpoint("user"))
_TEACHING = (
    *(*_EPISODE, *_GRADING, *_endpoint("teacher")),
    *("cascade.synthesis.samples", "cascade.synthesis.pass_mark"),
)
_MIXING = (
    *("seed", *travel.MIXING_FIELDS, "pool/held_out.jsonl"),
    *("cascade.mix.negative_share", "cascade.mix.general", "cascade.mix.general_share"),
)
_SAMPLING = (*_EPISODE, *_GRADING, *_WEIGHTING, "rollout.temperature")
_TRAINING = (
    *("seed", "model.dtype", "model.scan", "model.lora"),
    *("agent.prompt.tools", "agent.thinking", "agent.max_tokens"),
)
_EVALUATING = ("pool/held_out.jsonl", "eval", *_SAMPLING)

STAGES = (
    Stage(
        "pool",
        pool.gather,
        fields=(
            "domain",
            *("data.queries", "data.eval_queries", "data.held_out", "eval.queries", "cascade.mix.negatives"),
            "data.columns",
            *travel.POOL_FIELDS,
        ),
        writes=("queries.jsonl", "negatives.jsonl", "held_out.jsonl"),
    ),
    Stage(
        "seed_data",
        teaching.for_seed,
        reads=("pool/queries.jsonl", "pool/negatives.jsonl"),
        fields=_TEACHING,
        extent=(*_MIXING, "cascade.seed_share", "cascade.synthesis.long_tail"),
        writes=("conversations.jsonl", "domain.jsonl", "negatives.jsonl"),
    ),
    Stage(
        "seed_sft",
        training.seed_sft,
        reads=("seed_data/conversations.jsonl",),
        fields=(*_TRAINING, "model.path", "model.architecture", "model.tokenizer", "cascade.seed_sft"),
        extent=_EVALUATING,
        writes=("model",),
        on_devices=True,
    ),
    Stage(
        "probe",
        probe.sample,
        reads=("pool/queries.jsonl", "seed_sft/model"),
        fields=(*_SAMPLING, "seed", "model.dtype", "cascade.probe"),
        writes=("rewards.jsonl",),
        on_devices=True,
    ),
    Stage(
        "split",
        probe.split,
        reads=("pool/queries.jsonl", "pool/negatives.jsonl", "probe/rewards.jsonl"),
        fields=("seed", "cascade.curriculum", "cascade.synthesis.samples", "cascade.mix.negative_share"),
        writes=("sft.jsonl", "rl.jsonl", "regions.jsonl", "regions.png"),
    ),
    Stage(
        "sft_data",
        teaching.for_sft,
        reads=("split/sft.jsonl",),
        fields=_TEACHING,
        extent=(*_MIXING, "cascade.mix.replay_share", "seed_data/domain.jsonl", "seed_data/negatives.jsonl"),
        writes=("conversations.jsonl",),
    ),
    Stage(
        "sft",
        training.second_sft,
        reads=("sft_data/conversations.jsonl", "seed_sft/model"),
        fields=(*_TRAINING, "cascade.sft"),
        extent=_EVALUATING,
        writes=("model",),
        on_devices=True,
    ),
    Stage(
        "rl",
        training.rl,
        reads=("split/rl.jsonl", "sft/model"),
        fields=(
            *(*_TRAINING, *_SAMPLING, "loss", "optimizer", "batch.minibatches", "shuffle_rewards"),
            *("rollout.queries", "rollout.group_size", "rollout.staleness", "data.by_difficulty"),
            *("reward.group", "rollout.replace_flat", "rollout.routes"),
        ),
        extent=("steps", "export", *_EVALUATING),
        writes=("model",),
        on_devices=True,
    ),
)
NAMES = tuple(stage.name for stage in STAGES)


async def train(config: Config, folder: Path) -> None:
    """Runs the stages that are not done, and prints the held-out metrics of those that train."""
    training.check(config, folder)
    stored = await hosts.from_first(report.stored_fork, folder)
    fork = Fork.parse(name, STAGES) if (name := config.fork or stored) else None
    config = await with_model_folder(config.model_copy(update={"fork": ""}), folder)
    own = [stage.name for stage in (fork.later if fork else STAGES)]
    chosen = [name for name in own if name in (config.cascade.stages or NAMES)]
    if config.loss.distill_from and "rl" in chosen:  # Before the earlier stages are paid for.
        path = config.model.tokenizer or config.model.path
        distilling.check_teacher(config, load_tokenizer(path) if path else None, folder / "rl")
    needs_teacher = not {"seed_data", "sft_data"}.isdisjoint(chosen)
    async with open_services(config, folder, teacher=needs_teacher) as services:
        cascade = Cascade(services, folder, _common_fields(config))
        if fork:
            fork.check(cascade, resumes=fork.name == stored)
        if "pool" in chosen:
            rows = await pool.check(cascade)
            if "seed_data" in chosen:
                teaching.check(cascade, rows)
        await disk.check(training.disk_needs(config, folder, chosen))
        page = Report(folder, NAMES, view=services.domain.episode_view)
        async with claim_together(folder), stopping.watching(lambda: workdir.check_held(folder)) as watch:
            await hosts.from_first(report.write_config, cascade, fork.name if fork else "")
            if fork:
                await hosts.from_first(fork.copy_to, folder)
            with page.refreshing() if hosts.is_first() else contextlib.nullcontext():
                for stage in filter(lambda stage: stage.name in chosen, STAGES):
                    await watch.look()
                    try:
                        await stage.run(cascade)
                    finally:
                        if hosts.is_first():
                            write_json(folder / "stages.json", _trained(cascade))
        if hosts.is_first():
            print(report.table(_trained(cascade)))


def _common_fields(config: Config) -> tuple[str, ...]:
    """The fields that every stage depends on. Any stage may read one that a user's domain adds."""
    known = {*dict(fields(Config)), *(name for stage in STAGES for name in (*stage.fields, *stage.extent))}
    return ("tools.meta", *(name for name, _ in fields(type(config)) if name not in known))


def _trained(cascade: Cascade) -> dict[str, Metrics]:
    """The metrics of the finished stages that train, up to the first stage that is out of date."""
    current = itertools.takewhile(lambda stage: not stage.is_outdated(cascade), STAGES)
    found = (StageFolder.read(cascade.folder / stage.name) for stage in current if "model" in stage.writes)
    return {each.path.name: each.metrics for each in found if each and each.metrics is not None}
