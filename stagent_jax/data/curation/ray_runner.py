"""Runs the stages' tasks on Ray Data. They read and write the workdir, so only their numbers are sent."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from pydantic import Field, NonNegativeInt

from stagent_jax.data.curation.stages import Runner, in_this_process
from stagent_jax.errors import InputError, RunError, describe, disk_errors
from stagent_jax.local_ray import import_ray, start_local_ray
from stagent_jax.settings import Settings

_ERRORS = {kind.__name__: kind for kind in (InputError, RunError)}


class RayConfig(Settings):
    workers: NonNegativeInt = 0
    """Starts Ray on this machine, on loopback, with this many workers. With 0, this process does the work."""
    address: str = ""
    """A running cluster to use instead, or `auto`. Every node must see the input and the workdir."""
    encoder_resources: dict[str, float] = Field(default={})
    """What a cluster reserves for each task of the encoder, such as {"TPU": 4} or {"GPU": 1}."""


class Runners(NamedTuple):
    tables: Runner = in_this_process
    encoder: Runner = in_this_process


@contextlib.contextmanager
def open_runners(config: RayConfig) -> Iterator[Runners]:
    if not (config.workers or config.address):
        yield Runners()
        return
    ray = _start(config)
    try:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        if config.address:
            resources = dict(config.encoder_resources)
            gpus = resources.pop("GPU", 0)
            yield Runners(_on_ray, functools.partial(_on_ray, num_gpus=gpus, resources=resources))
        else:  # Local workers cannot share an accelerator.
            yield Runners(_on_ray, _on_ray if jax.default_backend() == "cpu" else in_this_process)
    finally:
        ray.shutdown()


def _start(config: RayConfig) -> Any:
    if not config.address:
        return start_local_ray(config.workers, "ray.workers", "ray.data")
    ray = import_ray("ray.address", "ray.data")
    try:
        ray.init(config.address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"ray.address names no running cluster ({describe(error)}). Start one.") from None
    return ray


def _on_ray(task: Callable[[int], None], numbers: Sequence[int], **reserved: Any) -> Iterator[None]:
    import ray.data

    tasks = ray.data.from_items(list(numbers), override_num_blocks=len(numbers))
    for end in tasks.map(functools.partial(_run, task), **reserved).iter_rows():
        if end["kind"]:
            raise _ERRORS[end["kind"]](end["message"])
        yield


def _run(task: Callable[[int], None], row: dict[str, Any]) -> dict[str, str]:
    """Runs a task, and returns a user's error as its message, which Ray would bury in tracebacks."""
    try:
        with disk_errors("the workdir"):
            task(int(row["item"]))
    except (InputError, RunError) as error:
        return {"kind": "InputError" if isinstance(error, InputError) else "RunError", "message": str(error)}
    return {"kind": "", "message": ""}
