"""Settings of the whole process, which a command may make and a library may not."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def set_up() -> None:
    """Call it before JAX first touches a device."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # Such as that PyTorch is absent.
    os.environ.setdefault("FASTMCP_CHECK_FOR_UPDATES", "off")
    if not _has_device("accel*", "vfio/[0-9]*"):
        # No TPU is attached, so an installed libtpu need not ask the cloud's metadata server about one.
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
        os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
        if not _has_device("nvidia[0-9]*") and platform.libc_ver()[0] == "glibc":
            _keep_freed_memory()


def _has_device(*patterns: str) -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in patterns)


def _keep_freed_memory() -> None:
    """XLA's CPU back end allocates each call's scratch space anew. By default glibc would give it back to
    the kernel, and every step would fault it in again."""
    for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 1 << 30)):
        ctypes.CDLL(None).mallopt(option, value)
