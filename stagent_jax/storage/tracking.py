"""Sends a run's config and metrics to Weights & Biases, if it names a project there."""

import asyncio
import contextlib
import importlib.util
import os
import tempfile
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal

from absl import logging
from pydantic import field_validator

from stagent_jax.errors import InputError, describe
from stagent_jax.files.writing import write_whole
from stagent_jax.settings import Settings
from stagent_jax.storage import workdir
from stagent_jax.storage.logs import Logs


class WandbConfig(Settings):
    project: str = ""
    """The Weights & Biases project that gets the config and the metrics. Without one, nothing is sent."""
    entity: str = ""
    """The team or user that owns the project. By default, your account's default."""
    group: str = ""
    """A name under which W&B shows runs together, such as a cascade's stages or a sweep's trials."""
    mode: Literal["online", "offline"] = "online"
    """`offline` only writes to `wandb/` in the workdir, for a later `wandb sync`."""

    @field_validator("project")
    @classmethod
    def _check_installed(cls, project: str) -> str:
        if project and not ((found := importlib.util.find_spec("wandb")) and found.origin):
            raise ValueError("it needs the package wandb. Install that, or the extra stagent-jax[wandb]")
        return project


@contextlib.asynccontextmanager
async def tracking(config: WandbConfig, logs: Logs, stored: dict[str, Any]) -> AsyncIterator[None]:
    """Sends W&B each row that is logged in the block. Once it has started, no fault of it ends a run."""
    if not config.project:
        yield
        return
    run, status = await asyncio.to_thread(_start, config, logs.folder, stored), 1

    def send(row: dict[str, Any]) -> None:
        try:
            run.log({name: value for name, value in row.items() if value is not None})
        except Exception as error:
            logging.log_every_n_seconds(logging.WARNING, "W&B took no metrics (%s).", 600, describe(error))

    logs.listeners.append(send)
    try:
        yield
        status = 0
    finally:
        try:
            await asyncio.to_thread(run.finish, exit_code=status)
        except Exception as error:
            logging.warning("W&B did not finish its upload (%s).", describe(error))


def _start(config: WandbConfig, folder: Path, stored: dict[str, Any]) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if not (name := folder / "wandb_id").exists():  # So that a run that resumes goes on in the same W&B run.
        write_whole(name, [uuid.uuid4().hex])
    home = workdir.home(folder.absolute())
    try:
        run = wandb.init(
            project=config.project,
            entity=config.entity or None,
            group=config.group or None,
            mode=config.mode,
            id=name.read_text().strip(),
            name="/".join(home.parts[-2:]),
            resume="allow" if config.mode == "online" else None,
            reinit="create_new",
            job_type=stored["command"],
            config=stored,
            dir=folder if home == folder.absolute() or config.mode == "offline" else tempfile.gettempdir(),
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
                symlink=False,
            ),
        )
        run.define_metric("*", step_metric="step")  # W&B's own step cannot go back, as a resumed run's does.
    except Exception as error:
        raise InputError(
            f"Weights & Biases did not start ({describe(error)}). Run `wandb login`, set wandb.mode=offline, "
            "or remove wandb.project."
        ) from error
    return run
