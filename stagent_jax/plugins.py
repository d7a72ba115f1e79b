"""Loads a user's own code, named in a config: a reward function, a tool server, another config."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from stagent_jax.errors import InputError, describe


def load_object(reference: str, field: str) -> Any:
    """What `package.module:name` or `file.py:name` refers to. Errors name the config's `field`."""
    where = f"{field} {reference!r}"
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"{where} names nothing to load. Write it as package.module:name or file.py:name.")
    try:
        module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{where}: importing {source} failed with {describe(error)}. Correct the name or the module."
        ) from error
    if not hasattr(module, name):
        raise InputError(f"{where}: {source} has no {name}. Define it there.")
    return getattr(module, name)


def _import_file(source: str) -> ModuleType:
    path = Path(source).expanduser()
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # So that it can import the files beside it, as a script can.
    spec = importlib.util.spec_from_file_location(f"_plugin_{path.stem}", path)
    assert spec and spec.loader, "every .py path has a loader"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
