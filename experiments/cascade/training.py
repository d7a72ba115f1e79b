"""The three stages that train. Each is the workdir of `experiments.sft` or `experiments.gspo`."""

import dataclasses
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from experiments.cascade import report, travel
from experiments.cascade.stage import Cascade, Metrics
from stagent_jax import hosts
from stagent_jax.config import Config
from stagent_jax.config.cascade import TRAINING_STAGES, CascadeConfig, SftStage
from stagent_jax.config.schema import ExportConfig
from stagent_jax.errors import InputError
from stagent_jax.runs import disk, loops, prepare
from stagent_jax.runs.run import run_rl
from stagent_jax.settings import Settings
from stagent_jax.storage import workdir
from stagent_jax.training import LossConfig


async def seed_sft(cascade: Cascade, folder: Path) -> Metrics:
    return await _sft(cascade, cascade.config, "seed_sft", "seed_data", folder)


async def second_sft(cascade: Cascade, folder: Path) -> Metrics:
    config = starting_from(cascade, "seed_sft")
    return await _sft(cascade, config, "sft", "sft_data", folder)


async def rl(cascade: Cascade, folder: Path) -> Metrics:
    config = starting_from(cascade, "sft")
    queries = str(cascade.folder / "split/rl.jsonl")
    config = _on_files(cascade, config, queries=queries, by_difficulty=config.data.by_difficulty)
    await run_rl(cascade.services_for(config), folder, loops.gspo)
    return await hosts.from_first(report.final_metrics, folder)


def starting_from(cascade: Cascade, stage: str) -> Config:
    """The config, with the model and tokenizer that a stage has left."""
    config, path = cascade.config, str(cascade.folder / stage / "model")
    return _with(config, model=_with(config.model, path=path, architecture=None, tokenizer=""))


def check(config: Config, folder: Path) -> None:
    """Refuses at the start what would stop a training stage, after the teacher has been paid."""
    if config.env.code:
        raise InputError(
            f"The cascade cannot use {config.env.field}, since its stages need queries and a teacher. Set "
            "data.queries, tools.servers, teacher.url and a reward, or train your Env with experiments.gspo."
        )
    if config.fork and ("://" in config.fork or workdir.home(folder) != folder):
        raise InputError("A cascade is forked only between folders, not URLs. Mount the bucket.")
    if config.datasets:
        raise InputError(
            "The cascade has one pool. Set data.queries, or train datasets with experiments.gspo."
        )
    if config.cascade.store and ("://" in config.cascade.store or workdir.home(folder) != folder):
        raise InputError(
            "cascade.store works only between folders, not URLs. Remove it, or mount the bucket."
        )
    if config.data.conversations:
        raise InputError(
            "The cascade makes its own SFT sets. Move data.conversations to cascade.mix.general."
        )
    if config.export.folder:
        raise InputError("The cascade leaves its model in the workdir, as rl/model. Remove export.folder.")
    prepare.check_minibatches(config)
    prepare.objective(config)


def disk_needs(config: Config, folder: Path, chosen: Collection[str]) -> list[disk.Need]:
    """What the unfinished training stages will write. Each also checks its own needs when it starts."""
    due = [
        name for name in TRAINING_STAGES if not (workdir.home(folder / name) / "model/config.json").exists()
    ]
    if "seed_sft" not in chosen or config.cascade.store or not due:  # A store may have them, to link to.
        return []
    model, found = prepare.model_of(config), []
    for name in filter(chosen.__contains__, due):
        own = _with(config, export=config.export if name == "rl" else ExportConfig())
        own = own if name == "seed_sft" else _with(own, model=_with(config.model, path=""))  # No download.
        own = own if name == "rl" else _with(own, optimizer=getattr(config.cascade, name).optimizer)
        found += disk.needs(own, model, folder / name, folder / name / "model")
    return disk.in_turn(found)


async def _sft(cascade: Cascade, config: Config, name: str, source: str, folder: Path) -> Metrics:
    stage: SftStage = getattr(config.cascade, name)
    conversations = cascade.folder / source / "conversations.jsonl"
    with conversations.open("rb") as file:
        count = sum(map(bool, map(bytes.strip, file)))
    config = _with(
        _on_files(cascade, config, conversations=str(conversations), skip_long=True),
        steps=max(1, math.ceil(stage.epochs * count / stage.conversations)),
        batch=_with(config.batch, conversations=stage.conversations),
        loss=_with(config.loss, **dict(LossConfig(balance=stage.balance))),
        optimizer=_with(config.optimizer, **dict(stage.optimizer)),
        eval=config.eval if stage.eval_every is None else _with(config.eval, every=stage.eval_every),
        export=_with(config.export, **dict(ExportConfig())),  # Merged, in float32, to be trained further.
    )
    services = cascade.services_for(config)
    own = {"optimizer.kind": services.fingerprints[f"cascade.{name}.optimizer.kind"]}
    await loops.run_sft(dataclasses.replace(services, fingerprints={**services.fingerprints, **own}), folder)
    return await hosts.from_first(report.final_metrics, folder)


def _on_files(cascade: Cascade, config: Config, **data: Any) -> Config:
    """Leaves in the config only what the stage's own command reads."""
    held_out = cascade.folder / "pool/held_out.jsonl"
    if held_out.stat().st_size:
        data["eval_queries"] = str(held_out)
    data = dict(travel.default_data(config)) | {"held_out": 0.0} | data
    return _with(
        config, data=_with(config.data, **data), cascade=_with(config.cascade, **dict(CascadeConfig()))
    )


def _with[T: Settings](settings: T, **changes: Any) -> T:
    """A changed copy, of the same class: a domain's group has fields that the library's lacks."""
    return settings.model_copy(update=changes)
