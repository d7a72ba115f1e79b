"""Takes a pool of queries to a trained agent: SFT on a teacher's episodes, a probe, more SFT, then GSPO.

python -m experiments.cascade --config=cascade_demo [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

from pathlib import Path

from experiments.cascade import pool, probe, report, teaching, training
from experiments.cascade.stage import Cascade, Stage
from experiments.schema import REPLY_FIELDS, Config
from experiments.services import open_services
from stagent_jax.training import workdir


def _endpoint(name: str) -> tuple[str, ...]:
    return tuple(f"{name}.{field}" for field in REPLY_FIELDS)


_MARKING = (
    *("reward.function", "reward.rubric", "reward.concise_words", "reward.max_rivals", "reward.rounding"),
    *_endpoint("reward.judge"),
)
_WEIGHING = (
    *("reward.veto", "reward.soft_penalty", "reward.wrong_answer_cap"),
    *("reward.planning", "reward.retrieval", "reward.consultation"),
)
_PLAYING = ("agent", "tools.servers", "tools.max_result_chars", *_endpoint("user"))
_TEACHING = (*_PLAYING, *_MARKING, *_endpoint("teacher"), "seed", "cascade.synthesis", "data.rename_places")
_MIXING = ("cascade.mix.negative_share", "cascade.mix.general", "cascade.mix.general_share")
_SAMPLING = (*_PLAYING, *_MARKING, *_WEIGHING, "rollout.temperature")
_TRAINING = ("seed", "model.dtype", "model.scan", "agent.prompt.tools", "agent.thinking", "agent.max_tokens")
_EVALUATING = ("pool/held_out.jsonl", "eval", *_SAMPLING)

STAGES = (
    Stage(
        "pool",
        pool.gather,
        fields=(
            *("data.queries", "data.eval_queries", "data.held_out", "eval.queries", "cascade.mix.negatives"),
            *("data.tasks", "data.families", "data.languages", "data.task_seed", "data.unanswerable"),
        ),
        writes=("queries.jsonl", "negatives.jsonl", "held_out.jsonl"),
    ),
    Stage(
        "seed_data",
        teaching.for_seed,
        reads=("pool/queries.jsonl", "pool/negatives.jsonl"),
        fields=(*_TEACHING, *_MIXING, "cascade.seed_share"),
        writes=("conversations.jsonl", "domain.jsonl", "negatives.jsonl"),
    ),
    Stage(
        "seed_sft",
        training.seed_sft,
        reads=("seed_data/conversations.jsonl",),
        fields=(*_TRAINING, "model.path", "model.architecture", "model.tokenizer", "cascade.seed_sft"),
        extent=_EVALUATING,
        writes=("model",),
    ),
    Stage(
        "probe",
        probe.sample,
        reads=("pool/queries.jsonl", "seed_sft/model"),
        fields=(*_SAMPLING, "seed", "model.dtype", "cascade.probe"),
        writes=("rewards.jsonl",),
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
        reads=("split/sft.jsonl", "seed_data/domain.jsonl", "seed_data/negatives.jsonl"),
        fields=(*_TEACHING, *_MIXING, "cascade.mix.replay_share"),
        writes=("conversations.jsonl",),
    ),
    Stage(
        "sft",
        training.second_sft,
        reads=("sft_data/conversations.jsonl", "seed_sft/model"),
        fields=(*_TRAINING, "cascade.sft"),
        extent=_EVALUATING,
        writes=("model",),
    ),
    Stage(
        "rl",
        training.rl,
        reads=("split/rl.jsonl", "sft/model"),
        fields=(
            *(*_TRAINING, *_SAMPLING, "loss", "optimizer", "batch.minibatches", "shuffle_rewards"),
            *("rollout.queries", "rollout.group_size", "data.by_difficulty"),
        ),
        extent=("steps", "export", *_EVALUATING),
        writes=("metrics.jsonl",),
    ),
)


async def train(config: Config, folder: Path) -> None:
    async with open_services(config, folder, teacher=True) as services:
        cascade = Cascade(config, services, folder)
        training.check(cascade)
        pool.check(cascade)
        with workdir.claim(folder):
            report.write_config(cascade)
            for stage in STAGES:
                if stage.name in (config.cascade.stages or [stage.name]):
                    try:
                        await stage.run(cascade)
                    finally:
                        report.write_stages(cascade)
            print(report.table(cascade))
