"""Describes the hardware and the versions that a run was measured on."""

import contextlib
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import jax
import psutil

from experiments.bench import harness

PEERS = ("torch", "trl", "datasets", "accelerate")


def describe() -> dict[str, Any]:
    device = jax.devices()[0]
    return {
        "processor": _processor(),
        "cores": harness.cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "platform": device.platform,
        "device": device.device_kind,
        "device_bytes": (device.memory_stats() or {}).get("bytes_limit", 0),
        "versions": {"python": platform.python_version(), **versions()},
    }


def versions() -> dict[str, str]:
    """Returns the versions of the packages that matter and are installed."""
    found = {}
    for name in ("stagent-jax", "jax", "flax", "transformers", *PEERS):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def peak_bytes() -> int:
    """Returns the most that this process has held on its accelerator, or in main memory if it has none."""
    stats = jax.devices()[0].memory_stats()
    return stats["peak_bytes_in_use"] if stats else harness.peak_resident_bytes()


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.machine()
