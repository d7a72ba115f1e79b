"""Describes code that no file's source does: a notebook's cell, a closure, a partial or an instance."""

import argparse
import contextlib
import dataclasses
import datetime
import dis
import enum
import functools
import hashlib
import numbers
import os
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import ml_collections
import numpy as np

from stagent_jax.files.digests import digest_of
from stagent_jax.fingerprint.statements import Dotted
from stagent_jax.plugins import is_installed, modules_named, shipped_package

_SHOWN_BY_REPR = (
    *(str, bytes, bytearray, numbers.Number, types.NoneType, range, enum.Enum, os.PathLike),
    *(datetime.date, datetime.time, datetime.timedelta),
)
_WRAPPED = ("__wrapped__", "__func__", "__self__", "fget", "func")
_MAX_DEPTH = 64

_changed_by_runs: dict[tuple[int, str], tuple[Any, str, str]] = {}
"""For each variable that changed while a run went on: its owner, and its digests before and after."""


@dataclasses.dataclass(frozen=True)
class Variable:
    """An attribute of a module or a class, which stands for its value of the moment."""

    owner: Any
    name: str


class Objects:
    """Walks from an object to its bytecode and the values that it refers to."""

    def __init__(self, root: Any, *, earlier: "Objects | None" = None) -> None:
        self.in_files: list[tuple[Path, Dotted]] = []
        """The names that it reaches in files, which are known by their source."""
        self.imports: list[Dotted] = []
        self.strings: set[str] = set()
        self._root, self._earlier, self._depth = root, earlier, 0
        self._seen: dict[tuple[int, str], tuple[Any, str]] = {}
        self.digest = digest_of(self._value(root))

    def note_changes(self) -> None:
        """Takes what has changed since, such as a counter or a cache, for the code's state and no edit."""
        with contextlib.suppress(RuntimeError, KeyError):  # A thread that hangs may still be changing it.
            Objects(self._root, earlier=self)

    def _variable(self, owner: Any, name: str, describe: Callable[[], Any]) -> str:
        key = id(owner), name
        if self._depth == _MAX_DEPTH:
            return "deep"
        if key not in self._seen:
            self._seen[key] = owner, "itself"
            self._depth += 1
            now = digest_of(describe())
            self._depth -= 1
            if self._earlier and (start := self._earlier._seen.get(key, (owner, now))[1]) != now:
                _changed_by_runs[key] = owner, start, now
            _, before, after = _changed_by_runs.get(key, (owner, now, now))
            self._seen[key] = owner, before if now == after else now
        return self._seen[key][1]

    def _value(self, value: Any) -> Any:
        if isinstance(value, Variable):
            return self._variable(value.owner, value.name, lambda: self._value(vars(value.owner)[value.name]))
        if isinstance(value, str | os.PathLike):
            self.strings.add(str(value))
        if isinstance(value, _SHOWN_BY_REPR):
            return repr(value)
        if isinstance(value, tuple):
            return [self._value(each) for each in value]
        if file := _defining_file(value):
            if not _is_library(file) or value is _unwrapped(self._root):
                self.in_files.append((file, tuple(value.__qualname__.split("."))))
            return value.__qualname__
        return self._variable(value, "", lambda: self._object(value))

    def _object(self, value: Any) -> Any:
        match value:
            case types.ModuleType():
                self.imports.append(tuple(value.__name__.split(".")))
                return value.__name__
            case types.FunctionType():
                return self._function(value)
            case types.CodeType():
                fields = value.co_code, value.co_names, value.co_varnames, value.co_argcount
                return [repr(fields), self._value(value.co_consts)]
            case type():
                own = {k: v for k, v in vars(value).items() if not k.startswith("__") or callable(v)}
                return [value.__name__, self._value(value.__bases__), self._items(own)]
            case functools.partial():
                return [self._value((value.func, *value.args)), self._items(value.keywords)]
            case re.Pattern():
                return repr((value.pattern, value.flags))
            case ml_collections.ConfigDict():  # A run's own config is compared field by field.
                return "config" if {"steps", "model", "rollout"} <= {*value} else self._items(value.to_dict())
            case types.SimpleNamespace() | argparse.Namespace():
                return self._items(vars(value))
            case Mapping():
                return self._items(value)
            case Set():
                return sorted(digest_of(self._value(each)) for each in value)
            case Sequence():
                return [self._value(each) for each in value]
        return [self._value(type(value)), self._state(value)]

    def _state(self, value: Any) -> Any:
        """Another library's object is known by its type and what it wraps: its insides may never repeat."""
        if hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # It may lie on other devices.
                array = np.asarray(value)
                if array.dtype.hasobject:
                    return self._value(array.tolist())
                return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        file = _defining_file(type(value))
        if not (_is_builtin(value) or (file and _is_library(file))):
            return self._value(object.__getstate__(value))
        names = (name for name in _WRAPPED if hasattr(type(value), name) or name in _attributes(value))
        name = value.__name__ if isinstance(value, types.BuiltinFunctionType | np.ufunc) else ""
        return [name, *(self._value(getattr(value, each, None)) for each in names)]

    def _items(self, mapping: Mapping[Any, Any]) -> Any:
        keys = {digest_of(self._value(key)): key for key in list(mapping)}
        return [[name, self._value(mapping[key])] for name, key in sorted(keys.items())]

    def _function(self, function: types.FunctionType) -> Any:
        scope, file = function.__globals__, _file(function.__globals__)
        if file and _is_library(file):
            return [function.__qualname__, self._value(getattr(function, "__wrapped__", None))]
        used = []
        for name in _references(function.__code__, self.imports):
            if file:
                self.in_files.append((file, name))
            elif isinstance(found := scope.get(name[0]), types.ModuleType):
                self.imports.append((*found.__name__.split("."), *name[1:]))
                used.append(found.__name__)
            else:
                used.append(self._variable(scope, name[0], functools.partial(self._value, found)))
        cells = tuple(_contents(cell) for cell in function.__closure__ or ())
        return [used, self._value((function.__code__, function.__defaults__, function.__kwdefaults__, cells))]


def _references(code: types.CodeType, imports: list[Dotted]) -> Iterator[Dotted]:
    """The globals that the code reads, with their attributes. Adds what it imports to `imports`."""
    name: Dotted = ()
    module: Dotted = ()
    for step in dis.get_instructions(code):
        if name and step.opname == "LOAD_ATTR":
            name += (step.argval,)
            continue
        if name:
            yield name
        name = (step.argval,) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") else ()
        if step.opname == "IMPORT_NAME":
            imports.append(module := tuple(step.argval.split(".")))
        elif step.opname == "IMPORT_FROM":
            imports.append((*module, step.argval))
        elif isinstance(step.argval, types.CodeType):
            yield from _references(step.argval, imports)


def _defining_file(value: Any) -> Path | None:
    """The file in which a function or a class has its name, if it has one there."""
    if not (callable(value) and isinstance(name := getattr(value, "__qualname__", None), str)):
        return None
    for module in modules_named(getattr(value, "__module__", None) or ""):
        found: Any = module
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is value:
            return _file(vars(module))
    return None


def _file(scope: Mapping[str, Any]) -> Path | None:
    file = scope.get("__file__")
    return Path(file) if isinstance(file, str) and os.path.isfile(file) else None


def _is_library(file: Path) -> bool:
    return is_installed(file) or shipped_package(file) == "stagent_jax"


def _is_builtin(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"__main__"}


def _attributes(value: Any) -> Mapping[str, Any]:
    return getattr(value, "__dict__", {})


def _unwrapped(code: Any) -> Any:
    return _unwrapped(code.func) if isinstance(code, functools.partial) else code


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None
