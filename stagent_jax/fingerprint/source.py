"""Finds the source that a name depends on: in its own file, and in the user's modules that it imports.

Only statements that the name can reach count. So a script may hold an `Env` and its config, and a module a
tool and a reward, and an edit to one is no edit to the other. Nothing is imported or run.
"""

import collections
import contextlib
import importlib.util
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from stagent_jax.fingerprint.statements import Dotted, Statement, parse
from stagent_jax.plugins import ROOT, SHIPPED, is_installed, shipped_package, sources_of

_DRIVES_A_RUN = {"default_config", "get_config", "load_config", "train", "train_sft", "evaluate"}
_ALIAS = re.compile(r"(\w+) = [^(]+")
_LOOKS_UP_NAMES = re.compile(r"\bglobals\(\)|\bsys\.modules\b|\b__subclasses__\b|\b__init_subclass__\b")
_IMPORTS_BY_NAME = re.compile(
    r"\b(import_module|__import__)\((?!'[\w.]+'\))|\b(spec_from_file_location|run_path)\("
)


class _Module:
    def __init__(self, path: Path) -> None:
        self.path, self.statements = path, list[Statement]()
        for source in sources_of(path):
            known = {each.text for each in self.statements}
            with contextlib.suppress(SyntaxError, ValueError):  # Whatever imports it will report that.
                self.statements += [each for each in parse(source) if each.text not in known]
        self.binding = collections.defaultdict[str, list[Statement]](list)
        for statement in self.statements:
            for name in statement.binds:
                self.binding[name].append(statement)
        self.used = {name for each in self.statements for name, *_ in each.uses}
        imports = ((found, each) for each in self.statements for found in each.imports)
        self.imports = [found for found, each in imports if found.name in (*each.binds, "*")]
        self.needed, self.taken = set[Dotted](), set[Statement]()

    def reached(self, uses: Iterable[Dotted], *, through_data: bool) -> set[Dotted]:
        """These names, and those that the functions and classes among them use, transitively."""
        found, waiting = set[Dotted](), list(uses)
        while waiting:
            if (use := waiting.pop()) not in found:
                found.add(use)
                for each in self.binding.get(use[0], ()):
                    waiting += each.uses if through_data or each.defines else ()
        return found

    def drives_a_run(self, statement: Statement) -> bool:
        """Whether it makes, changes or uses a config. Those values are compared field by field."""
        ours = {each.name: each.means for each in self.imports if each.means[0] in SHIPPED}
        uses = self.reached(statement.uses, through_data=True) if ours else ()
        return any(not _DRIVES_A_RUN.isdisjoint(ours[use[0]] + use[1:]) for use in uses if use[0] in ours)


class Source:
    """Collects statements. An installed package counts only if it holds what was first asked for."""

    def __init__(self, roots: Sequence[Path] = ()) -> None:
        """`roots` are folders to look for modules in, beside this process's `sys.path`."""
        self._roots, self._packages = list(roots), set[Path]()
        self.application: Path | None = None
        """The folder of this distribution's own application, if it was reached. It is not looked into."""
        self.used: dict[Path, set[Dotted]] = {}
        """The names that what was added refers to, without those of statements that only may change it."""
        self._modules: dict[Path, _Module] = {}
        self._waiting: list[tuple[Path, Dotted]] = []
        self._found: dict[tuple[object, ...], list[tuple[Path, Dotted]]] = {}

    def add(self, path: Path, name: Dotted = ()) -> None:
        """Adds a name in a file, or else all of the file."""
        if shipped_package(path := path.resolve()) == "stagent_jax":
            return
        top = next((each for each in [path, *path.parents] if not _is_package(each.parent)), path)
        self._packages.add(top)
        self._roots += [each for each in (top.parent, path.parent) if each not in self._roots]
        self._waiting.append((path, name))

    def add_import(self, name: Dotted, *, even_installed: bool = False) -> None:
        """Adds a module, or a name in one, by the absolute name that `import` takes."""
        for path, rest in self._find(name, even_installed=even_installed):
            self.add(path, rest)

    def statements(self) -> dict[Path, list[Statement]]:
        """What was added and all that it depends on, in the order of each file."""
        while self._waiting:
            while self._waiting:
                self._need(*self._waiting.pop())
            self.used = self.used or {path: set(each.needed) for path, each in self._modules.items()}
            for module in self._modules.values():
                self._take_effects(module)
                self._follow_names(module)
        return {
            path: [each for each in module.statements if each in module.taken]
            for path, module in self._modules.items()
        }

    def _need(self, path: Path, name: Dotted) -> None:
        if (package := shipped_package(path)) == "tools_env":
            self.application = ROOT / package
            return
        module = self._modules.get(path) or self._enter(path)
        if name in module.needed:
            return
        module.needed.add(name)
        if not name:
            for statement in module.statements:
                if not module.drives_a_run(statement):
                    self._waiting += [(path, (each,)) for each in statement.binds]
                    self._take(module, statement)
        for statement in module.binding.get(name[0], ()) if name else ():
            self._take(module, statement)
        for found in module.imports:
            if found.name == "*":
                self._follow(module, found.means + name)
            elif name and found.name == name[0]:
                self._follow(module, found.means + name[1:])

    def _enter(self, path: Path) -> _Module:
        module = self._modules[path] = _Module(path)
        for statement in module.statements:
            if "sys.path" in statement.text:
                bases = (Path.cwd(), *path.parents[:3])
                self._roots += [base / part for base in bases for part in ("", *sorted(statement.strings))]
        for found in module.imports:  # One that is never used is there for what it does.
            if found.name not in (*module.used, "*", "get_config"):
                targets = self._find(found.loads, module)
                self._waiting += [each for each in targets if not shipped_package(each[0])]
        return module

    def _take(self, module: _Module, statement: Statement) -> None:
        if statement in module.taken:
            return
        module.taken.add(statement)
        self._waiting += [(module.path, use) for use in statement.uses]
        if _LOOKS_UP_NAMES.search(statement.text):
            self._waiting.append((module.path, ()))
        for found in statement.imports:
            if found.name not in statement.binds and found.name != "*":  # It is inside a function.
                self._follow(module, found.loads)

    def _take_effects(self, module: _Module) -> None:
        """Takes the statements that may change, as the module is imported, something that is needed."""
        needed = {name[0] for name in module.needed if name} - {each.name for each in module.imports}
        data = {name for name in needed if any(each.defines != name for each in module.binding.get(name, ()))}
        for found in module.imports:
            if any(path in self._modules for path, _ in self._find(found.loads, module)):
                needed.add(found.name)
        for each in module.statements:
            if each.runs and each not in module.taken:
                touched = module.reached(((name,) for name in each.runs), through_data=False)
                changes = each.acts_on & needed or any(use[0] in data for use in touched)
                if changes and not module.drives_a_run(each):
                    self._take(module, each)
                    if alias := _ALIAS.fullmatch(each.text):
                        self._waiting.append((module.path, (alias[1],)))

    def _follow_names(self, module: _Module) -> None:
        """Where modules are imported by computed names, takes all that the file's text may name or begin."""
        if not any(_IMPORTS_BY_NAME.search(each.text) for each in module.taken):
            return
        files = set[Path]()
        for text in {text for each in module.taken for text in each.strings}:
            if re.fullmatch(r"\.?[\w/-]{2,99}(\.\w{1,99})*\.?", text):
                stem = text.removesuffix(".py").replace(".", "/").lstrip("/")
                pattern = f"{stem}*.py" if text.endswith((".", "_")) else f"{stem}.py"
                files.update(*(root.glob(pattern) for root in {module.path.parent, *self._roots}))
        for file in map(Path.resolve, files - {module.path}):
            if self._counts(file) and (file not in self._modules or () not in self._modules[file].needed):
                self._waiting += [] if shipped_package(file) else [(file, ())]

    def _follow(self, module: _Module, name: Dotted) -> None:
        self._waiting += self._find(name, module)

    def _find(
        self, name: Dotted, within: _Module | None = None, *, even_installed: bool = False
    ) -> list[tuple[Path, Dotted]]:
        """The files that importing the name would run, each with what is wanted of it."""
        if dots := name.count(""):
            roots = list(within.path.parents[dots - 1 : dots]) if within else []
        else:
            roots = [*self._roots, *_importable_from(name[0])]
        if (key := (name, even_installed, len(self._packages), *roots)) not in self._found:
            files = (each for root in dict.fromkeys(roots) for each in _files(root, name))
            self._found[key] = [each for each in files if even_installed or self._counts(each[0])]
        return self._found[key]

    def _counts(self, path: Path) -> bool:
        asked_for = any(path.is_relative_to(package) for package in self._packages)
        return shipped_package(path) != "stagent_jax" and (asked_for or not is_installed(path))


def _files(folder: Path, name: Dotted) -> list[tuple[Path, Dotted]]:
    parts, files = list(filter(None, name)), [] if name[0] else [folder / "__init__.py"]
    while parts and os.path.isdir(folder / parts[0]) and not _is_module(folder, parts[0]):
        folder /= parts.pop(0)
        files.append(folder / "__init__.py")
    if parts and _is_module(folder, parts[0]):
        files.append(folder / f"{parts.pop(0)}.py")
    wanted = [(file, tuple(parts) if file is files[-1] else ("__name__",)) for file in files]
    return [(file.resolve(), rest) for file, rest in wanted if os.path.isfile(file)]


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


def _is_module(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / f"{name}.py") and not _is_package(folder / name)


def _importable_from(name: str) -> list[Path]:
    """The folders in which this process would find a top-level module or package."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if not spec:
        return []
    places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
    return [Path(place).parent for place in places]
