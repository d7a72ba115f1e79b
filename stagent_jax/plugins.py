"""Loads a user's own code, which a config gives as an object, as `file.py:name` or as `module:name`."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import json
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import pydantic

from stagent_jax.errors import InputError, describe

SHIPPED = ("stagent_jax", "tools_env", "experiments", "configs")
"""The packages of this distribution."""

ROOT = Path(__file__).resolve().parents[1]
"""The folder that holds them."""
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("stdlib")).resolve()

_named: dict[Path, ModuleType] = {}
"""The files that configs have named."""
_imported: dict[Path, bytes] = {}
"""Those, and the user's modules that only they import, each with the source that it had then."""
_imported_by_user: dict[Path, tuple[Any, bytes]] = {}
"""The user's other modules, which only the user may reload: the spec and the source first seen."""
_forgotten: list[tuple[ModuleType, Path, bytes]] = []
"""Modules that are no longer registered, though a config may still hold their classes."""


def name_of(code: Any) -> str:
    """How messages and stored configs refer to code. A partial's arguments may be secret, and are hashed."""
    if isinstance(code, functools.partial):
        arguments = json.dumps([code.args, sorted(code.keywords.items())], default=name_of, skipkeys=True)
        return f"{name_of(code.func)}({hashlib.sha256(arguments.encode()).hexdigest()[:8]})"
    if isinstance(code, str):
        return code
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def _check_code(code: Any) -> Any:
    if not (code is None or isinstance(code, str) or callable(code)):
        raise ValueError("it should be a class or a function, or its name as file.py:name or module:name")
    return "" if code is None else code


Code = Annotated[
    Any, pydantic.AfterValidator(_check_code), pydantic.PlainSerializer(name_of, when_used="json")
]
"""The type of a config field that holds code, or names it."""


def load_object(code: Any, field: str) -> Any:
    """The object that `code` is or names. A file is imported once. Errors name the config's `field`."""
    if not isinstance(code, str):
        return code
    where = f"{field} {code!r}"
    source, _, name = code.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"{where} names nothing to load. Write it as package.module:name or file.py:name.")
    earlier = set(sys.modules)
    try:
        module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{where}: importing {source} failed with {describe(error)}. Correct the name or the module."
            + users_frames(error)
        ) from error
    finally:
        for each in sys.modules.keys() - earlier:
            if (path := _file_of(sys.modules.get(each))) and _is_users(path):
                _imported.setdefault(path, path.read_bytes())
    if not hasattr(module, name):
        raise InputError(f"{where}: {source} has no {name}. Define it there.")
    return getattr(module, name)


def forget_edited_files() -> None:
    """Has the users' files imported afresh if any has been edited, as between two cells of a notebook."""
    edited = [path for path, source in _imported.items() if not path.exists() or path.read_bytes() != source]
    if not edited:
        return
    for path in edited:  # Cached bytecode could miss a quick edit.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(str(path))).unlink()
    for path, source in _imported.items():
        if module := loaded_module(path):
            _unregister(module)
            _forgotten.append((module, path, source))
    _named.clear()
    _imported.clear()


def modules_named(name: str) -> list[ModuleType]:
    """The module of this name, and any earlier ones that were made from what their file still holds."""
    earlier = (each for each in _forgotten if each[0].__name__ == name and each[1].exists())
    same = [module for module, path, source in earlier if path.read_bytes() == source]
    return [sys.modules[name], *same] if sys.modules.get(name) else same


def sources_of(path: Path) -> list[bytes]:
    """A file's source and, if this process still runs an older one, that too."""
    now = path.read_bytes()
    if not (module := loaded_module(path)):
        if _is_users(path):
            _imported.setdefault(path, now)  # A function may import it later.
        return [now]
    if path in _imported:
        return [now, _imported[path]]
    spec = getattr(module, "__spec__", None) or module
    if path not in _imported_by_user or _imported_by_user[path][0] is not spec:  # A reload makes a new spec.
        _imported_by_user[path] = spec, now
    return [now, _imported_by_user[path][1]]


def is_installed(path: Path) -> bool:
    """Whether a file is Python's own, or a package manager's."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or any(map(path.is_relative_to, _STANDARD_LIBRARY))


def shipped_package(path: Path) -> str:
    """Which of `SHIPPED` holds a file, if any does."""
    top = path.parts[len(ROOT.parts) :][:1] if path.parts[: len(ROOT.parts)] == ROOT.parts else ()
    return top[0] if top and top[0] in SHIPPED else ""


def users_frames(error: BaseException) -> str:
    """The part of an error's traceback that lies outside this package, on lines of its own."""
    ours = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<frozen")
    frames = [
        each for each in traceback.extract_tb(error.__traceback__)[1:] if not each.filename.startswith(ours)
    ]
    return "".join(["\n", *traceback.format_list(frames)]).rstrip()


def _import_file(source: str) -> ModuleType:
    """Imports a file under every name that `import` would find it by, so that all give one module."""
    path = Path(source).expanduser().resolve()
    if path in _named:
        return _named[path]
    text = path.read_bytes()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import the files beside it, as a script can.
    if _is_file(sys.modules["__main__"], path):
        return sys.modules["__main__"]
    names = _import_names(path)  # It imports the file's packages, which may import the file.
    if not (module := loaded_module(path)):
        _imported[path] = text
        unique = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}".replace(".", "_")
        spec = importlib.util.spec_from_file_location(names[0] if names else unique, path)
        assert spec, "every .py path has a loader"
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        for name in names:
            sys.modules[name] = module
            if "." in name:
                setattr(sys.modules[name.rpartition(".")[0]], path.stem, module)
        try:
            exec(compile(text, path, "exec"), vars(module))  # Cached bytecode could miss a quick edit.
        except BaseException:
            _unregister(module)
            raise
    _imported.setdefault(path, text)
    _named[path] = module
    return module


def loaded_module(path: Path) -> ModuleType | None:
    """The module that this process has made of a file, if any."""
    return next((each for each in list(sys.modules.values()) if _is_file(each, path)), None)


def _file_of(module: Any) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).resolve() if isinstance(file, str) and file.endswith(".py") else None


def _is_users(path: Path) -> bool:
    return not (is_installed(path) or shipped_package(path)) and path.is_file()


def _is_file(module: Any, path: Path) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path


def _unregister(module: ModuleType) -> None:
    for name in [name for name, each in sys.modules.items() if each is module]:
        del sys.modules[name]
        package, _, last = name.rpartition(".")
        if getattr(sys.modules.get(package), last, None) is module:  # `from package import` would find it.
            delattr(sys.modules[package], last)


def _import_names(path: Path) -> list[str]:
    """The free names by which `import` would find the file. The first is the one in its own package."""
    importlib.invalidate_caches()
    roots = {root for entry in sys.path if (root := Path(entry).resolve()) in path.parents}
    names = []
    for root in sorted(roots, key=lambda root: ((root / "__init__.py").exists(), -len(root.parts))):
        name = ".".join(path.with_suffix("").relative_to(root).parts)
        with contextlib.suppress(ImportError, ValueError):
            found = None if name in sys.modules else importlib.util.find_spec(name)
            if found and found.origin and Path(found.origin).resolve() == path:
                names.append(name)
    return names
