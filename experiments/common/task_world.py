"""The world that a run's tasks are generated on: the travel server's, so that their answers hold there."""

import functools
from pathlib import Path

from experiments.schema import Config
from stagent_jax.errors import InputError
from stagent_jax.files.digests import digest
from tools_env import DataError
from tools_env.world import Sources, World, embedded_world

_TRAVEL_SERVER = ("tools_env:create_server", "tools_env.server:create_server")


def load(config: Config) -> World:
    if is_embedded(config):
        return embedded_world()
    try:
        return _read(_sources(config), identity(config))
    except DataError as error:
        raise InputError(f"tools.servers: {error}") from None


def is_embedded(config: Config) -> bool:
    return _sources(config) == Sources()


def identity(config: Config) -> str:
    """It changes with the files' contents, and not with their names. The embedded world's is empty."""
    default = vars(Sources())
    return ", ".join(
        f"{name} {digest(value) if isinstance(value, Path) and value.exists() else value}"
        for name, value in vars(_sources(config)).items()
        if value != default[name]
    )


def _sources(config: Config) -> Sources:
    """Only a server in this process tells which files it has."""
    entries = (entry for entry in config.tools.servers.values() if entry.get("python") in _TRAVEL_SERVER)
    return Sources.of(next(entries, {}).get("kwargs", {}))


@functools.lru_cache(1)
def _read(sources: Sources, _identity: str) -> World:
    return World(sources)
