"""Cuts stored episodes down to what the episode browser shows, within a budget of bytes."""

import itertools
import json
import math
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import tokenizers
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from tokenizers.decoders import DecodeStream

type Record = dict[str, Any]
"""A line of a file in `trajectories/`."""

MOST_MEMBERS, MOST_CHARACTERS, MOST_TOKENS = 16, 16_000, 2_000
"""What is shown of a group, and of an episode's messages and tokens."""

_FACTS = re.compile(r"(?:^|; )(?:unsupported|misplaced): (.*?)(?=; |$)", re.DOTALL)
_UNREADABLE = "call", "It is cut short or malformed. Tokens shows what was written."


class Sample(NamedTuple):
    """Whole groups of one step."""

    episodes: int
    groups: list[Markup]
    """Each is JSON already, so that a refresh only copies it."""
    parts: set[str]
    """The names of their rewards' parts."""


def sample(kind: str, records: Iterable[Record], tokenizer: tokenizers.Tokenizer | None, size: int) -> Sample:
    """The first groups, whatever their rewards, until they fill `size` characters. No more is read."""
    count, groups, parts = 0, [], set[str]()
    for _, members in itertools.groupby(records, lambda record: record["group"]):
        shown = list(itertools.islice(members, MOST_MEMBERS))
        group = {
            "kind": kind,
            "step": shown[0]["step"],
            "query": _cut(_query(shown[0]), MOST_CHARACTERS // 8),
            "row": _row(shown[0]["row"]),
            "episodes": [_episode(record, tokenizer) for record in shown],
        }
        finite = json.loads(json.dumps(group), parse_constant=lambda _: None)  # JavaScript parses no NaN.
        groups.append(htmlsafe_json_dumps(finite, ensure_ascii=False, separators=(",", ":")))
        count += len(shown)
        parts.update(*(record["parts"] for record in shown))
        if (size := size - len(groups[-1])) <= 0:
            break
    return Sample(count, groups, parts)


def _query(record: Record) -> str:
    """The row's `query` if that was asked, or else the first user message, or else the row itself."""
    asked = [
        _text(each["content"])
        for each in record["messages"]
        if each["role"] == "user" and each.get("content")
    ]
    query = record["row"].get("query")
    if query and isinstance(query, str) and (not asked or any(query in text for text in asked)):
        return query
    return asked[0] if asked else _text(record["row"])


def _row(row: dict[str, Any]) -> dict[str, Any]:
    """The row, in which a field that is too long becomes the two ends of its text."""
    texts = {name: _text(value) for name, value in row.items()}
    most = _length_limit(list(map(len, texts.values())), MOST_CHARACTERS // 2)
    return {name: row[name] if len(text) <= most else _cut(text, most) for name, text in texts.items()}


def _episode(record: Record, tokenizer: tokenizers.Tokenizer | None) -> dict[str, Any]:
    facts = [fact for listed in _FACTS.findall(record["note"]) for fact in listed.split(", ")]
    return {
        **{name: record[name] for name in ("reward", "parts", "status")},
        "success": record.get("success"),
        "step_rewards": record.get("step_rewards") or [],
        "note": _cut(record["note"], MOST_CHARACTERS // 8),
        "facts": facts if record["parts"].get("vetoed") else [],
        "turns": _turns(record),
        "tokens": _tokens(record, tokenizer),
    }


def _turns(record: Record) -> list[tuple[str, ...]]:
    """(role, text) for each message and its reasoning, and (`call`, arguments, tool) for each call."""
    turns: list[tuple[str, ...]] = []
    uses = iter(record.get("tool_uses") or ())
    for message in _messages(record):
        role = message["role"]
        if role == "tool" and not next(uses, {"ok": True})["ok"]:
            role = "error"
        texts = ("reasoning", message.get("reasoning_content")), (role, message.get("content"))
        turns += [(label, _text(content)) for label, content in texts if content]
        for call in (each["function"] for each in message.get("tool_calls") or ()):
            name = call["name"]
            turns.append(("call", _text(call["arguments"]), name[:100]) if name else _UNREADABLE)
    most = _length_limit([len(turn[1]) for turn in turns], MOST_CHARACTERS)
    return [(role, _cut(text, most), *name) for role, text, *name in turns]


def _messages(record: Record) -> Iterator[dict[str, Any]]:
    """A harness's conversations in order, each after a label and without what the one before has shown."""
    branches, before = [*record.get("other_branches", ()), record["messages"]], list[Any]()
    for number, messages in enumerate(branches, 1):
        plain = [message | {"weight": 0} for message in messages]
        shared = len(list(itertools.takewhile(bool, map(operator.eq, before, plain[:-1]))))
        if len(branches) > 1:
            start = f"after message {shared} of the last" if shared else "from the start"
            yield {"role": "branch", "content": f"{number} of {len(branches)}, {start}"}
        yield from messages[shared:]
        before = plain


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _tokens(record: Record, tokenizer: tokenizers.Tokenizer | None) -> list[Any]:
    """Text for a stretch of context, (pieces, percents) for a sampled one, and a count for one left out.

    A branch opens with {"fork": how many of the tokens lie up to the one that it follows}.
    """
    tokens = list(zip(record["mask"], record["tokens"], record["logprobs"], strict=True))
    forks = dict(record.get("forks", ()))
    starts = [at for at in range(len(tokens)) if not at or at in forks or tokens[at][0] != tokens[at - 1][0]]
    runs = [tokens[start:stop] for start, stop in itertools.pairwise([*starts, len(tokens)])]
    most, stretches = _length_limit(list(map(len, runs)), MOST_TOKENS), list[Any]()
    for start, run in zip(starts, runs, strict=True):
        if start in forks:
            stretches.append({"fork": forks[start] + 1})
        if len(run) <= most:
            stretches.append(_stretch(run, tokenizer))
        else:
            end = max(1, most // 2)
            stretches += _stretch(run[:end], tokenizer), len(run) - 2 * end, _stretch(run[-end:], tokenizer)
    return stretches


def _stretch(run: list[tuple[bool, int, float]], tokenizer: tokenizers.Tokenizer | None) -> Any:
    mask, ids, logprobs = zip(*run, strict=True)
    if tokenizer is None:
        pieces = [f"{token} " for token in ids]
    elif mask[0]:  # A token that ends inside a character has no text until the next one.
        stream = DecodeStream(skip_special_tokens=False)
        pieces = [stream.step(tokenizer, token) or "" for token in ids]
    else:
        pieces = [tokenizer.decode(ids, skip_special_tokens=False)]
    if not mask[0]:
        return "".join(pieces)
    return pieces, [round(100 * math.exp(each)) if math.isfinite(each) else 0 for each in logprobs]


def _length_limit(lengths: list[int], budget: int) -> int:
    """The most that each may keep, so that together they fit and the short ones lose nothing."""
    for taken, length in enumerate(sorted(lengths)):
        if length > (limit := budget // (len(lengths) - taken)):
            return limit
        budget -= length
    return max(lengths, default=0)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    end = max(1, most // 2)
    return f"{text[:end]}\n[… {len(text) - 2 * end:,} characters are left out …]\n{text[-end:]}"
