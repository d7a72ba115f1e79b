"""The grammars that hold a reply to a tool call or to JSON. llguidance makes a mask for each token."""

import json
from typing import Any

import numpy as np
from llguidance import LLMatcher

from stagent_jax.serving.requests import ApiError, Function
from stagent_jax.serving.vocabulary import Vocabulary

_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""JSON is spaced as chat templates space it. With a free hand, a weak model may write blanks for ever."""


def compile_grammar(
    vocabulary: Vocabulary, functions: dict[int, Function], *, several: bool, schema: dict[str, Any] | None
) -> LLMatcher:
    """A reply that calls one of `functions`, or `several`; or else is JSON of `schema`, if there is one.

    Args:
        functions: By their indices in the request's `tools`.
    """
    rules, replies, calls = [], [], vocabulary.calls
    if functions:
        opening, names = (
            _tag(vocabulary, calls.opening),
            " | ".join(f"function{index}" for index in functions),
        )
        replies.append('call ("\\n" call)*' if several and calls.closing else "call")
        # A call that ends with its turn needs its tag only to be told from a JSON answer.
        closing = _tag(vocabulary, calls.closing) if calls.closing else ""
        opening += "?" if not closing and schema is None else ""
        rules += [f"call: {opening} ({names}) {closing}", calls.rules]
    rules += [
        f"function{index}: {_call(vocabulary, function, index)}" for index, function in functions.items()
    ]
    if schema is not None:
        replies.append("answer")
        rules.append(f"answer: {_json(vocabulary, schema, _SPACING, 'response_format')}")
    start = f"start: /\\n{{0,2}}/ ({' | '.join(replies)})"
    return _matcher(vocabulary, "\n".join([start, *rules]), "tools" if functions else "response_format")


def next_tokens(matcher: LLMatcher) -> np.ndarray:
    mask = np.frombuffer(matcher.compute_bitmask(), np.uint8).copy()
    if matcher.is_error() or not mask.any():
        raise ApiError(f"The reply cannot be held to its schema ({_cause(matcher)}). Simplify the schema.")
    return mask


def _call(vocabulary: Vocabulary, function: Function, index: int) -> str:
    """Unless the function is strict, a schema that cannot be enforced gives way to any object."""
    given, param = function.parameters, f"tools[{index}].function.parameters"
    # Left to itself, a schema allows any other key, and the model would be free to make some up.
    schema = {"additionalProperties": bool(given) and "properties" not in given} | given | {"type": "object"}

    def as_json(schema: dict[str, Any]) -> str:
        return _json(vocabulary, schema, _SPACING | {"lenient": not function.strict}, param)

    try:
        return vocabulary.calls.grammar(function.name, schema, as_json, strict=function.strict)
    except ApiError:
        if function.strict:
            raise
        return vocabulary.calls.grammar(function.name, {"type": "object"}, as_json, strict=False)
    except ValueError as error:
        raise ApiError(f"`{param}` cannot be enforced ({error}). Simplify its schema.", param) from None


def _json(vocabulary: Vocabulary, schema: dict[str, Any], options: dict[str, Any], param: str) -> str:
    rule = f"%json {json.dumps(schema | {'x-guidance': options})}"
    _matcher(vocabulary, f"start: {rule}", param)
    return rule


def _matcher(vocabulary: Vocabulary, grammar: str, param: str) -> LLMatcher:
    matcher = LLMatcher(vocabulary.trie, grammar, log_level=0)
    if matcher.is_error():
        raise ApiError(f"`{param}` cannot be enforced ({_cause(matcher)}). Simplify its schema.", param)
    return matcher


def _cause(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0].rpartition("JSON schema: ")[2][:200]


def _tag(vocabulary: Vocabulary, tag: str) -> str:
    return f"<[{vocabulary.added[tag]}]>" if tag in vocabulary.added else json.dumps(tag)
