"""The config of a run: its fields, their defaults, and the checked form that the library reads."""

from collections.abc import Mapping
from typing import Any

import ml_collections

from stagent_jax.config.domain import Domain, load_domain, with_domain
from stagent_jax.config.schema import Config
from stagent_jax.errors import InputError
from stagent_jax.settings import Settings, defaults, validate

__all__ = ["AnyConfig", "Config", "Domain", "checked", "default_config", "load_domain", "with_domain"]

type AnyConfig = ml_collections.ConfigDict | Mapping[str, Any] | Config


def default_config(domain: Any = "", schema: type[Settings] = Config) -> ml_collections.ConfigDict:
    """Every field with its default, to be changed. Without a `domain` it has no tools and no data.

    Values are checked when a run starts.
    """
    return ml_collections.ConfigDict(defaults(with_domain(schema, domain)), type_safe=False)


def checked[C: Config](config: AnyConfig, schema: type[C]) -> C:
    """A frozen copy of the config, with its domain's fields. Raises `InputError` for a wrong one."""
    if isinstance(config, schema):
        return config
    if not isinstance(config, ml_collections.ConfigDict | Mapping | Config):
        raise InputError(
            f"The config is {config!r}. Start from stagent_jax.default_config(), and change that."
        )
    values = (
        config.model_dump() if isinstance(config, Config) else ml_collections.ConfigDict(config).to_dict()
    )
    schema = with_domain(schema, values.get("domain"))
    return validate(schema, defaults(schema) | values)
