"""Runs the stages' tasks on Ray Data. They read and write the workdir, so only their numbers travel."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import jax
from pydantic import Field, NonNegativeInt

from stagent_jax.data.curation.stages import Runner, in_this_process
from stagent_jax.errors import InputError, RunError, describe, disk_errors
from stagent_jax.settings import Settings

_ERRORS = {kind.__name__: kind for kind in (InputError, RunError)}
_OBJECT_STORE_BYTES = 2**28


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
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not config.address:  # Or Ray finds this machine's public address, and listens on it. Read on import.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray.data
    except ImportError:
        raise InputError("ray.workers and ray.address need Ray. Run: pip install -e '.[ray]'") from None
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if config.address:
        try:
            ray.init(config.address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise InputError(
                f"ray.address names no running cluster ({describe(error)}). Start one."
            ) from None
        return ray
    # Even with the dashboard and usage statistics off, Ray's API server asks three clouds' metadata services
    # where it is. Nothing here needs that server. A TPU would be asked about too, so none is declared.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            num_cpus=config.workers,
            num_gpus=0,
            resources={"TPU": 0},
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            **quiet,
        )
    return ray


def _on_ray(task: Callable[[int], None], numbers: Sequence[int], **reserved: Any) -> Iterator[None]:
    import ray.data

    tasks = ray.data.from_items(list(numbers), override_num_blocks=len(numbers))
    for end in tasks.map(functools.partial(_run, task), **reserved).iter_rows():
        if end["kind"]:
            raise _ERRORS[end["kind"]](end["message"])
        yield


def _run(task: Callable[[int], None], row: dict[str, Any]) -> dict[str, str]:
    """An error that is the user's to mend comes back as its message, which Ray would bury in tracebacks."""
    try:
        with disk_errors("the workdir"):
            task(int(row["item"]))
    except (InputError, RunError) as error:
        return {"kind": "InputError" if isinstance(error, InputError) else "RunError", "message": str(error)}
    return {"kind": "", "message": ""}
