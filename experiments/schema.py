"""The defaults of the commands' configs: the library's, with the travel agent's server, tasks and checker."""

from typing import Any

import ml_collections

import stagent_jax
from stagent_jax.config import Config
from stagent_jax.settings import Settings

TRAVEL = "tools_env.domain:Travel"


def default_config() -> ml_collections.ConfigDict:
    """The travel agent's starting point, for a config file to change."""
    return defaults(Config)


def defaults(schema: type[Settings], domain: Any = TRAVEL) -> ml_collections.ConfigDict:
    """`default_config` for any command's settings."""
    return stagent_jax.default_config(domain, schema)
