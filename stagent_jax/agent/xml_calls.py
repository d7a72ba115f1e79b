"""Qwen3-Coder's calls, in which every argument is bare text, and only the tool's schema tells its type."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from stagent_jax.agent.calls import CALL, END_CALL, Call, CallFormat, JsonRule, Schema, literal, read_json
from stagent_jax.trajectory import Schemas

_ENDING = rf"</function>\s*{END_CALL}"
_FUNCTION = re.compile(r"\s*<function=([^<>\n]+)>")
_NEXT = re.compile(rf"\s*(?:<parameter=([^<>\n]+)>|{_ENDING})")
_IN_VALUE = re.compile(
    rf"(?P<opens>{CALL}\s*<function=)|(?P<closes>{_ENDING})|</parameter>(?={_NEXT.pattern})"
)
_TAG = re.compile(f"{END_CALL}|(?={CALL})|\\Z")
_LAYOUT = (
    f"write {CALL}<function=NAME>, each argument as <parameter=NAME>value</parameter>, "
    f"and </function>{END_CALL}"
)
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_OF_STRINGS = {"pattern", "format", "minLength", "maxLength"}


class Xml(CallFormat):
    """`<tool_call><function=f><parameter=x>1</parameter></function></tool_call>`, a line each."""

    rules = r"text[lazy]: /(?s:.*)\n<\/parameter>\n/"

    def read(self, text: str, start: int, tools: Schemas, *, partial: bool) -> tuple[Call, int] | None:
        function = _FUNCTION.match(text, start)
        name, at = (function[1].strip(), function.end()) if function else ("", start)
        written: list[tuple[str, str]] = []
        while name and (step := _NEXT.match(text, at)):
            if step[1] is None:
                return _call(name, written, tools), step.end()
            if not (end := _end_of_value(text, step.end())):
                return None if partial else (Call(name, error=_LAYOUT), len(text))
            value = text[step.end() : end.start()].removeprefix("\n").removesuffix("\n")
            written.append((step[1].strip(), value))
            at = end.end()
        tag = next(_TAG.finditer(text, at))
        return None if partial and tag.start() == len(text) else (Call(name, error=_LAYOUT), tag.end())

    def grammar(self, name: str, schema: Schema, as_json: JsonRule, *, strict: bool) -> str:
        as_json(schema)  # Refuses a schema that is not valid.
        if strict and (rest := schema.keys() & {"$ref", "anyOf", "oneOf", "allOf", "minProperties"}):
            raise ValueError(f"this model's calls cannot be held to {min(rest)} over their arguments")
        parts = [literal(f"\n<function={name}>\n")]
        for key, given in _properties(schema).items():
            choices = " | ".join(
                _value_rule(each, schema, as_json, strict) for each in _choices(given, schema)
            )
            mark = "" if key in _listed(schema.get("required")) else "?"
            parts.append(f"({literal(f'<parameter={key}>\n')} ({choices or 'text'})){mark}")
        if not _properties(schema) and schema.get("additionalProperties", True):
            parts.append(r"(/<parameter=[^<>\n]+>\n/ text)*")
        return " ".join([*parts, literal("</function>\n")])


def _end_of_value(text: str, start: int) -> re.Match[str] | None:
    """The first `</parameter>` that the call's own tags follow, past any call that the value quotes."""
    depth = 0
    for mark in _IN_VALUE.finditer(text, start):
        if mark["opens"] or mark["closes"]:
            depth = max(depth + (1 if mark["opens"] else -1), 0)
        elif not depth:
            return mark
    return None


def _call(name: str, written: list[tuple[str, str]], tools: Schemas) -> Call:
    texts = dict(written)
    if repeated := [key for key, text in written if text != texts[key]]:
        return Call(name, error=f"{repeated[0][:80]} has two values")
    functions = (tool["function"] for tool in tools)
    schema = next((each.get("parameters") for each in functions if each["name"] == name), None) or {}
    properties, other = _properties(schema), schema.get("additionalProperties")
    return Call(name, {key: _typed(text, properties.get(key, other), schema) for key, text in texts.items()})


def _typed(text: str, schema: Any, root: Schema) -> Any:
    """The value that the text spells, unless the schema wants a string and takes no such value."""
    try:
        value = _spelled(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
    types = {kind for choice in _choices(schema, root) for kind in _types(choice)}
    fits = _TYPES.get(type(value)) in types or (type(value) is int and "number" in types)
    return text if isinstance(value, str) or ("string" in types and not fits) else value


def _spelled(text: str) -> Any:
    """The template writes `True` and `None` as Python does, and its first version lists and objects too."""
    try:
        return read_json(text)
    except ValueError:
        if text not in ("True", "False", "None") and not text.startswith(("[", "{")):
            raise
    return read_json(json.dumps(ast.literal_eval(text)))


def _value_rule(schema: Schema, root: Schema, as_json: JsonRule, strict: bool) -> str:
    end = "\n</parameter>\n"
    if values := _values(schema):
        texts = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values)
        return " | ".join(literal(text + end) for text in texts)
    if "string" in (_types(schema) or ["string"]):
        if strict and (rest := schema.keys() & _OF_STRINGS):
            raise ValueError(f"this model's calls cannot be held to the {min(rest)} of a string")
        return "text"
    definitions = {key: root[key] for key in ("$defs", "definitions") if key in root}
    return f"{as_json(definitions | schema)} {literal(end)}"


def _choices(schema: Any, root: Schema) -> Iterator[Schema]:
    """The schemas that a value may fit, with unions taken apart and each local reference followed once."""
    waiting, seen = [schema], set[str]()
    for each in waiting:
        match each:
            case {"$ref": str(path)} if path not in seen:
                seen.add(path)
                target: Any = root
                for key in path.split("/")[1:]:
                    target = target.get(key) if isinstance(target, dict) else None
                waiting.append(target)
            case {"anyOf": list(parts)} | {"oneOf": list(parts)} | {"allOf": [_] as parts} if (
                "type" not in each
            ):
                waiting += parts
            case dict() if "$ref" not in each:
                yield each


def _types(schema: Schema) -> list[str]:
    types = [kind for kind in _listed(schema.get("type")) if isinstance(kind, str)]
    types = ["string" if kind == "str" else kind for kind in types]
    return types or [_TYPES.get(type(value), "string") for value in _values(schema)]


def _values(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else _listed(schema.get("enum"))


def _properties(schema: Schema) -> Schema:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
