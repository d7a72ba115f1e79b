"""Starts a Ray instance that stays on this machine."""

import importlib
import logging
import os
from typing import Any
from unittest import mock

from stagent_jax.errors import InputError

_OBJECT_STORE_BYTES = 2**28


def import_ray(wanted_by: str, module: str = "ray") -> Any:
    """Returns the module `ray`, with usage statistics off. `wanted_by` names the setting, for an error."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        importlib.import_module(module)
    except ImportError:
        raise InputError(f"{wanted_by} needs Ray. Install it, or the extra stagent-jax[ray].") from None
    return importlib.import_module("ray")


def start_local_ray(cpus: int, wanted_by: str, module: str = "ray") -> Any:
    """Starts Ray on loopback, and returns the module `ray` for the caller to shut down."""
    # Without this, Ray listens on the public address. It is read on import.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray = import_ray(wanted_by, module)
    # Even with the dashboard and usage statistics off, Ray's API server asks three clouds' metadata services
    # where it is. Nothing here needs that server, and Ray has no public switch for it, so it is patched out.
    # A TPU would be asked about too, so none is declared.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=0,
            resources={"TPU": 0},
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    return ray
