"""Splits Python source into its top-level statements, each with the names that it binds, uses and changes."""

import ast
import contextlib
import dataclasses
import functools
import re
import symtable
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

type Dotted = tuple[str, ...]
"""A name and the attributes that are read from it. A relative import starts with an empty part per dot."""

FUNCTION = object()
"""The value of a `def` among a statement's `constants`."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAKES_PATH = re.compile(r"(\w+\.)*(Path|join|joinpath|listdir|scandir|walk)")
_WRITING_MODE = re.compile(r"[wax][bt+]{0,2}")


class Import(NamedTuple):
    name: str
    means: Dotted
    loads: Dotted
    """It is longer than `means` for `import a.b`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Statement:
    text: str
    """Without comments or layout."""
    binds: frozenset[str]
    defines: str
    """The name of its function or class, if it is one."""
    uses: frozenset[Dotted]
    """The module's names that it reads, in the bodies of its functions too."""
    runs: frozenset[str]
    """Those that it reads as the module is imported."""
    acts_on: frozenset[str]
    """Those that it then assigns into, decorates with, or has in a call whose result it drops."""
    imports: tuple[Import, ...]
    strings: frozenset[str]
    paths: frozenset[str]
    """The text in it that may name a file or folder to read. It has `*` for what is filled in."""
    constants: tuple[tuple[Dotted, Any], ...]
    """The values that it spells out, in a class too."""


@functools.lru_cache(1024)
def parse(source: bytes) -> tuple[Statement, ...]:
    """Raises `SyntaxError` or `ValueError` if this is not Python."""
    return tuple(map(_statement, _flattened(ast.parse(source).body)))


def _flattened(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Gives each imported name, and each line under `if __name__ == "__main__"`, a statement of its own."""
    for node in body:
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                yield from _flattened([*node.body, *node.orelse])
            case ast.Import():
                yield from (ast.Import([alias]) for alias in node.names)
            case ast.ImportFrom():
                yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
            case _:
                yield node


def _statement(node: ast.stmt) -> Statement:
    text, nodes, executed = ast.unparse(node), list(ast.walk(node)), list(_executed(node))
    table = symtable.symtable(text, "statement", "exec")
    read = _globals(table) - {name for each in executed for name in _temporaries(each)}
    bound = {each.get_name() for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
    inner = {id(each.value) for each in nodes if isinstance(each, ast.Attribute)}
    dotted = (_dotted(each) for each in nodes if id(each) not in inner)
    return Statement(
        text=text,
        binds=frozenset(bound.union(*(each.names for each in nodes if isinstance(each, ast.Global)))),
        defines=node.name if isinstance(node, _DEFINITIONS) else "",
        uses=frozenset(each for each in dotted if each and each[0] in read),
        runs=frozenset(each.id for each in executed if isinstance(each, ast.Name)) & read,
        acts_on=frozenset(name for each in executed for name in _acted_on(each)) & read,
        imports=tuple(found for each in nodes for found in _imports(each)),
        strings=frozenset(_strings(node)),
        paths=frozenset(_paths(node)),
        constants=tuple(_constants(node)),
    )


def _globals(table: symtable.SymbolTable) -> set[str]:
    """A class's body may read a global of the same name as one of its attributes."""
    anywhere = not isinstance(table, symtable.Function)
    own = (each for each in table.get_symbols() if each.is_referenced() or each.is_declared_global())
    names = {each.get_name() for each in own if anywhere or each.is_global()}
    return names.union(*map(_globals, table.get_children()))


def _temporaries(node: ast.AST) -> list[str]:
    """The variables of a loop or a `with`, whose values come from no other statement."""
    match node:
        case ast.For(target=target) | ast.comprehension(target=target):
            return [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
        case ast.withitem(optional_vars=ast.Name(id=name)):
            return [name]
    return []


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run on import: all but those in the body of a function."""
    yield node
    is_function = isinstance(node, _FUNCTIONS)
    for child in getattr(node, "decorator_list", ()) if is_function else ast.iter_child_nodes(node):
        yield from _executed(child)


def _dotted(node: ast.AST) -> Dotted:
    match node:
        case ast.Name():
            return (node.id,)
        case ast.Attribute() if owner := _dotted(node.value):
            return (*owner, node.attr)
    return ()


def _acted_on(node: ast.AST) -> Iterator[str]:
    targets: list[ast.AST] = list(getattr(node, "decorator_list", ()))
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            targets = [node.value]
        case ast.Expr(value=ast.Call()):
            targets = [node.value]
    return (each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))


def _imports(node: ast.AST) -> Iterator[Import]:
    match node:
        case ast.Import():
            for alias in node.names:
                module = tuple(alias.name.split("."))
                yield Import(alias.asname or module[0], module if alias.asname else module[:1], module)
        case ast.ImportFrom():
            module = ("",) * node.level + tuple(node.module.split(".") if node.module else ())
            for alias in node.names:
                means = module if alias.name == "*" else (*module, alias.name)
                yield Import(alias.asname or alias.name, means, means)
        case ast.Call(args=[ast.Constant(value=str(name)), *_]):
            if _dotted(node.func)[-1:] in (("import_module",), ("__import__",)):
                yield Import("", module := tuple(name.split(".")), module)


def _strings(node: ast.AST) -> Iterator[str]:
    """In the order in which they are written."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _strings(child)


def _paths(node: ast.AST) -> Iterator[str]:
    """Text with a file's suffix, and the text in `a / "b" / "c"` or `Path("b", "c")`, unless written to."""
    match node:
        case ast.Call() if _dotted(node.func)[-1:] == ("open",) and any(
            map(_WRITING_MODE.fullmatch, _strings(node))
        ):
            return
    parts = list(_parts(node))
    text = "/".join(_pattern(each) or "*" for each in parts)
    if parts != [node] or re.fullmatch(r".{1,200}\.\w{1,12}", text):
        yield re.sub(r"^(\*/)+|(/\*)+$", "", text)
    for part in parts:
        for child in ast.iter_child_nodes(part):
            yield from () if isinstance(part, ast.JoinedStr) and _pattern(child) else _paths(child)


def _parts(node: ast.AST) -> Iterator[ast.AST]:
    """What an expression joins into a path, or else itself."""
    match node:
        case ast.BinOp(op=ast.Div()):
            yield from (*_parts(node.left), *_parts(node.right))
        case ast.Call() if _MAKES_PATH.fullmatch(".".join(_dotted(node.func))):
            yield from (part for each in node.args for part in _parts(each))
        case _:
            yield node


def _pattern(node: ast.AST) -> str:
    """A string, with `*` for each field of an f-string."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr():
            return "".join(_pattern(each) or "*" for each in node.values)
    return ""


def _constants(node: ast.AST) -> Iterator[tuple[Dotted, Any]]:
    match node:
        case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
            yield (node.name,), FUNCTION
        case ast.ClassDef():
            yield from (((node.name, *name), value) for each in node.body for name, value in _constants(each))
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=given)
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as given)
        ):
            with contextlib.suppress(ValueError, TypeError):
                if (value := ast.literal_eval(given)) not in ([], {}, set()):  # Those are caches and logs.
                    yield (name,), value
