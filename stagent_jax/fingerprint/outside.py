"""What a file's text does not show: the environment, the command line, and what other files set in it."""

import collections
import enum
import functools
import os
import re
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stagent_jax.fingerprint.objects import Objects, Variable
from stagent_jax.fingerprint.statements import FUNCTION, Dotted, Statement
from stagent_jax.plugins import loaded_module

_PLAIN = str, int, float, tuple, list, dict, set, os.PathLike, types.NoneType
_READS_ENVIRONMENT = re.compile(r"\b(environ|getenv)\b")
_OF_A_JOB = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|RANK|JOB|PID|PORT|HOST(NAME)?|WORKER|DEVICES)(_|$)")
_READS_COMMAND_LINE = re.compile(r"\bargv\b|\bparse_(known_)?args\(|\bflags\.(FLAGS|DEFINE_)|\btyro\.cli\(")


def environment(statements: Sequence[Statement]) -> dict[str, str]:
    """The variables that the code names, but for keys and those that differ from job to job."""
    if not any(_READS_ENVIRONMENT.search(each.text) for each in statements):
        return {}
    names = {text for each in statements for text in each.strings}
    return {name: value for name, value in os.environ.items() if name in names and not _OF_A_JOB.search(name)}


class Value(NamedTuple):
    name: Dotted
    objects: Objects
    is_replaced: bool
    is_code: bool
    """Not so for a placeholder or a counter, which may well hold a key, a time or a count."""


def values(path: Path, statements: Sequence[Statement]) -> Iterator[Value]:
    """An imported file's constants as they now are, and the functions that were put in place of its own."""
    if not (module := loaded_module(path)):
        return
    bound = collections.Counter(name for each in statements if not each.defines for name in each.binds)
    changed = {name for each in statements for name in each.acts_on}
    set_by_functions = {name for each in statements if each.defines for name in each.binds}
    for name, written in dict(pair for each in statements for pair in each.constants).items():
        owner = module if len(name) == 1 else vars(module).get(name[0])
        if len(name) > 2 or name[-1] not in getattr(owner, "__dict__", ()):
            continue
        if bound[name[0]] > 1 or name[0] in changed:  # The file's own statements say what it becomes.
            continue
        value = vars(owner)[name[-1]]
        if written is FUNCTION:
            is_own = getattr(value, "__globals__", None) is vars(module) and value.__name__ == name[-1]
            if isinstance(value, types.FunctionType | functools.partial) and not is_own:
                yield Value(name, Objects(value), is_replaced=True, is_code=True)
        elif isinstance(value, _PLAIN) and not isinstance(value, enum.Enum):
            now, said = Objects(Variable(owner, name[-1])), Variable(types.SimpleNamespace(it=written), "it")
            is_state = written in (None, "") or (written == 0 and name[0] in set_by_functions)
            yield Value(name, now, now.digest != Objects(said).digest, not is_state)


def command_line(path: Path, statements: Sequence[Statement], used: set[Dotted]) -> dict[str, Any]:
    """The numbers, switches and texts that the code uses from the command line, as in `args.scale`."""
    parsers = (each for each in statements if _READS_COMMAND_LINE.search(each.text))
    parsed = {name: 1 + bool(each.defines) for each in parsers for name in each.binds}
    found = {}  # Of the globals that a function sets, only a namespace is surely from the command line.
    for name in (each for each in used if each and each[0] in parsed and len(each) >= parsed[each[0]]):
        value: Any = loaded_module(path)
        for part in name:
            if isinstance(value := getattr(value, part, None), str | int | float | os.PathLike):
                found[".".join(name)] = value
                break
    return found
