"""Reads `--config=NAME` and its `--config.FIELD=VALUE` overrides into checked settings."""

import ast
import contextlib
import json
import pkgutil
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_collections

from experiments.schema import TRAVEL, defaults
from stagent_jax.config import Config, with_domain
from stagent_jax.envs.entries import is_incomplete
from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import forget_edited_files, load_object, users_frames
from stagent_jax.redaction import HIDDEN
from stagent_jax.settings import Settings, fields, unknown_field, validate

_PACKAGED = Path(__file__).parents[1] / "configs"
_OTHER_COMMANDS = ("curate", "evaluate")
"""A packaged config whose name starts with one of these is for that command, and not for training."""


@typing.overload
def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> Config: ...
@typing.overload
def load_config[S: Settings](name: str, overrides: Mapping[str, Any] | None, schema: type[S]) -> S: ...
def load_config(name: str, overrides: Mapping[str, Any] | None = None, schema: Any = Config) -> Any:
    """Loads a config file, or a packaged config by name, and sets dotted fields in it.

    `load_config("demo", {"steps": 10, "rollout.staleness": 0})`. Text is read as on the command line.
    """
    forget_edited_files()
    given, overrides = _read(name, schema), overrides or {}
    domain = overrides.get("domain", given.get("domain", TRAVEL))
    values = defaults(schema, domain).to_dict() | given
    schema = with_domain(schema, domain)
    for field, value in overrides.items():
        _override(values, field, value, schema)
    config = validate(schema, values)
    overridden = any(field == "tools" or field.startswith("tools.servers") for field in overrides)
    if isinstance(config, Config) and not overridden and HIDDEN in config.tools.model_dump_json():
        return config.model_copy(update={"tools": config.tools.model_copy(update={"defined_in": name})})
    return config


def with_whole_servers(stored: Config) -> Config:
    """A workdir's config, with the servers' hidden settings from the config file that the run was given."""
    tools = stored.tools
    if not (lacking := [name for name, entry in tools.servers.items() if is_incomplete(entry)]):
        return stored
    cause = ""
    if tools.defined_in:
        try:
            own = load_config(tools.defined_in, {"model.path": "unused"}).tools
            if own.model_dump(mode="json")["servers"] == tools.servers:
                return stored.model_copy(update={"tools": tools.model_copy(update={"servers": own.servers})})
            cause = f", and {tools.defined_in} now has others"
        except InputError as error:
            cause = f", and {tools.defined_in} does not load from here ({error})"
    raise InputError(
        f"A workdir does not store the address, credentials or other secrets of tools.servers.{lacking[0]}"
        f"{cause}. Give the run's own --config."
    )


def packaged_configs(schema: type[Settings] = Config) -> list[str]:
    """The names of the packaged configs for this schema. One that extends `Config` takes training's too."""
    own = tuple(command for command in _OTHER_COMMANDS if command in schema.__module__.split("."))
    names = [module.name for module in pkgutil.iter_modules([str(_PACKAGED)]) if not module.ispkg]
    return [
        name
        for name in names
        if name.startswith(own) or (issubclass(schema, Config) and not name.startswith(_OTHER_COMMANDS))
    ]


def _read(name: str, schema: type[Settings]) -> dict[str, Any]:
    if name in packaged_configs(schema):
        source = f"configs.{name}"
    elif name.endswith(".py") and Path(name).expanduser().is_file():
        source = name
    else:
        choices = ", ".join(packaged_configs(schema))
        raise InputError(f"--config={name} is not a Python file or a packaged config. Those are: {choices}.")
    get_config = load_object(f"{source}:get_config", "--config")
    try:
        return ml_collections.ConfigDict(get_config()).to_dict()
    except Exception as error:
        raise InputError(
            f"get_config() of {name} gave no config ({describe(error)}). Correct it.{users_frames(error)}"
        ) from error


def _override(values: dict[str, Any], field: str, value: Any, schema: type[Settings]) -> None:
    known = dict(fields(schema))
    if isinstance(value, str) and not (field in known and known[field].annotation is str):
        value = _parse(value)
    *groups, last = field.split(".")
    for name in groups:
        if values.get(name) is None:
            values[name] = {}
        if not isinstance(values := values[name], dict):
            raise InputError(unknown_field(field, schema))
    values[last] = value


def _parse(text: str) -> Any:
    """JSON or a Python literal. Anything else stays text, for the field's own type to judge."""
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return read(text)
    return text
