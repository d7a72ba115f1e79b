"""TPU devices that can be compiled for, though they are not attached."""

import importlib.util
import math
import os
import re
from typing import Any

from jax._src import tpu_custom_call
from jax.experimental import topologies

from stagent_jax.errors import InputError

_PLANES = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_SHAPES = {"v5e": _PLANES, "v5p": ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4"), "v6e": _PLANES}
"""The slices that Cloud TPU offers. libtpu would accept any shape at all."""
_LARGEST_V5P, _MOST_SLICES = 6144, 256


def devices(name: str, slices: int = 1) -> list[Any]:
    """The chips of `slices` slices with a name such as "v5p:4x4x4"."""
    name = name.lower()
    sides = _sides(name)
    if not 1 <= slices <= _MOST_SLICES:
        raise InputError(f"--slices is {slices}. Give a number from 1 to {_MOST_SLICES}.")
    set_up_libtpu()
    host = (min(sides[0], 2), min(sides[1], 2), 1)
    return topologies.get_topology_desc(name, "tpu", num_slices=slices, chips_per_host_bounds=host).devices


def _sides(name: str) -> list[int]:
    chip, _, shape = name.partition(":")
    if chip not in _SHAPES or not re.fullmatch(r"\d{1,4}(x\d{1,4})+", shape):
        raise InputError(
            f"--topology={name} names no slice. Give a chip ({', '.join(_SHAPES)}) and a shape, such as "
            "v5p:4x4x4 for gcloud's v5p-128, or v6e:8x8 for its v6e-64."
        )
    sides = [int(side) for side in shape.split("x")]
    cubes = len(sides) == 3 and not any(side % 4 for side in sides) and 0 < math.prod(sides) <= _LARGEST_V5P
    if shape not in _SHAPES[chip] and not (chip == "v5p" and cubes):
        more = f", and other multiples of 4 up to {_LARGEST_V5P:,} chips" if chip == "v5p" else ""
        raise InputError(f"--topology={name}: the shapes of {chip} are {', '.join(_SHAPES[chip])}{more}.")
    return sides


def set_up_libtpu() -> None:
    """Sets libtpu up to compile with no TPU attached. Call it before JAX is first asked for a TPU."""
    if not (importlib.util.find_spec("libtpu") or os.environ.get("TPU_LIBRARY_PATH")):
        raise InputError(
            "Compiling for a TPU needs libtpu, which runs on x86-64 Linux. Run: pip install -e '.[tpu]'"
        )
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # Or it would ask the cloud's metadata server about the machine.
    os.environ["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"  # No chip is opened, so its lock guards nothing.
    os.environ.setdefault("TPU_ACCELERATOR_TYPE", "v5litepod-8")  # Any type: the topology overrides it.
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    # With no TPU to ask, JAX writes kernels in its newest format, which its own libtpu may not read yet.
    tpu_custom_call.ir_version_override = lambda: tpu_custom_call._FWD_COMPAT_VERSION
