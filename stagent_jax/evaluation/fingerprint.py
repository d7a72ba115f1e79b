"""Digests of what a score depends on, by which an evaluation knows whether its episodes still hold."""

import functools
import hashlib
import inspect
import json
import sys
import uuid
from pathlib import Path
from typing import Any

from absl import logging

from stagent_jax.files.digests import digest
from stagent_jax.plugins import load_object, name_of

_first_digests: dict[Any, str] = {}
"""The digest that the file of each class or function had when this process first used it."""


def digest_of(value: Any) -> str:
    """A digest of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(code: Any, field: str) -> str:
    """The name of a config's code, with a digest of the files that define it and its base classes.

    Code that no file fully describes, such as a notebook's cell, a partial or a closure, gets a value that
    never repeats. So does code that was not imported again after an edit to its file.
    """
    if not code:
        return ""
    loaded, (source, _, name) = load_object(code, field), name_of(code).rpartition(":")
    if isinstance(code, str):
        digests = {digest(Path(source).expanduser()) if source.endswith(".py") else _of_module(source)}
    else:
        found = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), _module(source))
        digests = {_of_module(source) if found == loaded else None}
    for part in _definitions(loaded):
        now = _of_module(part.__module__)
        digests.add(now if now and _first_digests.setdefault(part, now) == now else None)
    if None not in digests:
        return f"{name} {digest_of(sorted(filter(None, digests)))}"
    logging.warning(
        "%s is not the contents of a file, or its file has changed since it was imported, so no earlier "
        "episode is reused. To resume evaluations, give it as file.py:name.",
        field,
    )
    return f"{name} {uuid.uuid4().hex}"


def _definitions(code: Any) -> list[Any]:
    """The function, or the class and its bases, without the library's and Python's own."""
    while isinstance(code, functools.partial):
        code = code.func
    parts = code.__mro__ if isinstance(code, type) else [code] if inspect.isfunction(code) else []
    known = {"stagent_jax", *sys.stdlib_module_names}
    return [part for part in parts if str(part.__module__).partition(".")[0] not in known]


def _module(name: str) -> Any:
    return sys.modules.get(name)


def _of_module(name: str) -> str | None:
    file = getattr(_module(name), "__file__", None)
    return digest(Path(file)) if file and Path(file).is_file() else None
