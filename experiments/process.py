"""Settings of the whole process, which a command may make and a library may not."""

import ctypes
import os
import platform
from pathlib import Path

import jax
import platformdirs

_MOST_CACHED_BYTES = 4 << 30
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def set_up() -> None:
    """Call it before JAX first touches a device."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # Such as that PyTorch is absent.
    os.environ.setdefault("FASTMCP_CHECK_FOR_UPDATES", "off")
    _cache_compilations()
    if not _has_device("accel*", "vfio/[0-9]*"):
        # No TPU is attached, so an installed libtpu need not ask the cloud's metadata server about one.
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
        os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
        if not _has_device("nvidia[0-9]*") and platform.libc_ver()[0] == "glibc":
            _keep_freed_memory()


def _cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has set where, or set it to nothing."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and not jax.config.jax_compilation_cache_dir:
        folder = platformdirs.user_cache_path("stagent-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_CACHED_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _has_device(*patterns: str) -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in patterns)


def _keep_freed_memory() -> None:
    """XLA's CPU back end allocates each call's scratch space anew. By default glibc would give it back to
    the kernel, and every step would fault it in again."""
    for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 1 << 30)):
        ctypes.CDLL(None).mallopt(option, value)
