"""Reads `--config=NAME` and its `--config.FIELD=VALUE` overrides into checked settings."""

import ast
import contextlib
import difflib
import json
import pkgutil
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_collections
import pydantic

from experiments.schema import Config, defaults
from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object
from stagent_jax.settings import Settings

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
    values = defaults(schema).to_dict() | _read(name, schema)
    for field, value in (overrides or {}).items():
        _override(values, field, value, schema)
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        raise InputError(_explain(error.errors()[0], schema)) from None


def packaged_configs(schema: type[Settings] = Config) -> list[str]:
    """Those that the command with this schema takes. One that extends `Config` takes training's too."""
    own = tuple(command for command in _OTHER_COMMANDS if command in schema.__module__.split("."))
    names = [module.name for module in pkgutil.iter_modules([str(_PACKAGED)]) if not module.ispkg]
    return [
        name
        for name in names
        if name.startswith(own) or (issubclass(schema, Config) and not name.startswith(_OTHER_COMMANDS))
    ]


def fields(group: type[Settings] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted field that holds a value, with its pydantic description."""
    for name, info in group.model_fields.items():
        kinds = (info.annotation, *typing.get_args(info.annotation))
        if inner := next(
            (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None
        ):
            yield from fields(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, info


def guess_field(field: str, schema: type[Settings] = Config) -> str | None:
    """The field that was probably meant. Within a real group only the last part counts as the spelling."""
    known = [name for name, _ in fields(schema)]
    if same_end := [name for name in known if f".{name}".endswith(f".{field}")]:
        return same_end[0]
    group = field[: field.rfind(".") + 1]
    if not any(name.startswith(group) for name in known):
        group = ""
    endings = [name.removeprefix(group) for name in known if name.startswith(group)]
    close = difflib.get_close_matches(field.removeprefix(group), endings, n=1, cutoff=0.75)
    return group + close[0] if close else None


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
        raise InputError(f"get_config() of {name} gave no config ({describe(error)}). Correct it.") from error


def _override(values: dict[str, Any], field: str, value: Any, schema: type[Settings]) -> None:
    known = dict(fields(schema))
    if isinstance(value, str) and not (field in known and known[field].annotation is str):
        value = _parse(value)
    *groups, last = field.split(".")
    for name in groups:
        if values.get(name) is None:
            values[name] = {}
        if not isinstance(values := values[name], dict):
            raise InputError(_unknown(field, schema))
    values[last] = value


def _parse(text: str) -> Any:
    """JSON or a Python literal. Anything else stays text, for the field's own type to judge."""
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return read(text)
    return text


def _explain(error: Any, schema: type[Settings]) -> str:
    field, value = ".".join(map(str, error["loc"])), error["input"]
    if error["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:  # A misspelt group: name a field in it too.
            name, value = next(iter(value.items()))
            field += f".{name}"
        return _unknown(field, schema)
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    # A mapping is not shown, since a server's entry may hold a key.
    shown = "" if isinstance(value, dict) or field.startswith("tools.servers") else f" = {value!r}"
    if error["type"] == "missing":
        return f"The config needs {field}. Give it as --config.{field}=VALUE."
    return f"The config{f"'s {field}" if field else ''}{shown} is wrong: {reason}."


def _unknown(field: str, schema: type[Settings]) -> str:
    group = field.rpartition(".")[0]
    if guess := guess_field(field, schema):
        hint = f"Did you mean {guess}?"
    elif group and (names := [name for name, _ in fields(schema) if name.startswith(f"{group}.")]):
        hint = f"{group} has: {', '.join(name.removeprefix(f'{group}.') for name in names)}."
    else:
        hint = "--help lists them all."
    return f"The config has no field {field}. {hint}"
