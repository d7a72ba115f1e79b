"""The entries of `tools.servers`: the forms in which people have them, and the form that is stored."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer

from stagent_jax.errors import InputError
from stagent_jax.redaction import HIDDEN, Redactor, evident_keys, is_harmless, plain_words

type Entry = dict[str, Any]

_KEYS = {
    "python": ["python", "kwargs"],
    "command": list(StdioMCPServer.model_fields),
    "url": list(RemoteMCPServer.model_fields),
}
_EDITORS_KEYS = ("autoApprove", "alwaysAllow", "dev", "gallery", "version")  # They mean nothing here.
_PUBLIC = (
    "python",
    "cache",
    "session",
    "type",
    "transport",
    "timeout",
    "description",
    "icon",
    *_EDITORS_KEYS,
)
_CREDENTIALS = ("url", "env", "headers", "auth", "authentication")
_VARIABLE = re.compile(r"\$\{(?:env:)?((?:input:)?[\w-]+?)(?::-([^{}]*))?\}")


def read_entries(servers: Any) -> Any:
    """The enabled entries of a mapping, which may be a whole MCP config, with `${VARIABLES}` filled in."""
    if not isinstance(servers, dict):
        return servers
    for key in ("mcpServers", "servers"):
        if isinstance(inner := servers.get(key), dict) and not _is_entry(inner):
            servers = inner | {name: each for name, each in servers.items() if _is_entry(each)}
    return {
        name: _expanded(entry) if isinstance(entry, dict) else entry
        for name, entry in servers.items()
        if not (isinstance(entry, dict) and entry.get("disabled") is True)
    }


def check_entry(field: str, entry: Entry) -> None:
    kinds = entry.keys() & _KEYS.keys()
    if len(kinds) != 1:
        raise InputError(f'{field} must have exactly one of "python", "command" and "url".')
    known = [*_KEYS[kinds.pop()], "cache", "session"]
    for key, value in entry.items():
        if key not in (*known, *_EDITORS_KEYS) and (key, value) != ("disabled", False):
            raise InputError(f'{field} has the unknown key "{key}". It may have: {", ".join(known)}.')
        for name, _ in _VARIABLE.findall(str(value)) if key not in _PUBLIC else ():
            if name.startswith("input:"):
                raise InputError(
                    f"{field}.{key} has ${{{name}}}, and a run asks no questions. Use ${{VARIABLE}}."
                )
            if key != "kwargs" or name.isupper():  # A function may take a template of its own.
                raise InputError(f"{field}.{key} has ${{{name}}}, and that variable is not set. Export it.")
    if HIDDEN in str(entry):
        raise InputError(
            f"A workdir does not store all the settings of {field}. Give the run's own --config."
        )
    if not isinstance(entry.get("cache", False), bool | list | tuple):
        raise InputError(f"{field}.cache must be true, false or a list of tools.")
    if entry.get("session", "shared") not in ("shared", "episode"):
        raise InputError(f'{field}.session must be "shared" or "episode".')
    if entry.get("cache") and entry.get("session") == "episode":
        raise InputError(f"{field} cannot both share cached results and keep episodes apart. Remove one.")


def stored_entry(entry: Entry) -> Entry:
    """The entry as JSON data, with no address or credentials, and only the arguments that are harmless."""

    def shown(value: Any) -> Any:
        return value if is_harmless(value, str(entry.get("cwd") or "")) else HIDDEN

    def stored(key: str, value: Any) -> Any:
        if key in _CREDENTIALS and value:
            return HIDDEN
        if key == "kwargs" and isinstance(value, dict):
            return {name: shown(each) for name, each in value.items()}
        if key == "args" and isinstance(value, list | tuple):
            return list(map(shown, value))
        return value if key in _PUBLIC or is_harmless(value) else shown(value)

    return json.loads(json.dumps({key: stored(key, value) for key, value in entry.items()}, default=str))


def is_incomplete(entry: Entry) -> bool:
    """Whether a stored entry lacks a setting. The first release stored "hidden", and only a URL's host."""
    return "url" in entry or "hidden" in entry.values() or HIDDEN in str(entry)


def redactors(entry: Entry) -> tuple[Redactor, Redactor]:
    """One for all of the entry that may be secret, and one for its evident keys alone."""
    values = {key: value for key, value in entry.items() if key not in (*_PUBLIC, "command", "cwd")}
    if isinstance(values.get("kwargs"), dict):
        values |= {f"kwargs.{name}": value for name, value in values.pop("kwargs").items()}
    keys = {name: evident_keys({name: value}) for name, value in values.items()}
    folder, words = str(entry.get("cwd") or ""), plain_words([entry.get("args"), entry.get("kwargs")])
    return Redactor(values, folder, words), Redactor(keys, folder)


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(kind), str) for kind in _KEYS)


def _expanded(entry: Entry) -> Entry:
    """Leaves a variable that is not set for `check_entry`, since a stored config must load without it."""
    known = {"workspaceFolder": str(Path.cwd()), "userHome": str(Path.home()), **os.environ}
    own = _filled(entry["env"], known) if isinstance(entry.get("env"), dict) else {}
    return {key: _filled(value, known if key == "env" else known | own) for key, value in entry.items()}


def _filled(value: Any, variables: Mapping[str, Any]) -> Any:
    def lookup(found: re.Match[str]) -> str:
        name, default = found.groups()
        return str(variables.get(name, found[0]) if default is None else variables.get(name) or default)

    if "${" not in str(value):
        return value
    if type(value) is dict:
        return {key: _filled(each, variables) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_filled(each, variables) for each in value)
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value
