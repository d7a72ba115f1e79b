"""Reads a query as categories, cuisines and other words, by the vocabulary."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tools_env.text import fold, stems
from tools_env.world.places import vocabulary

type Phrase = tuple[str, ...]

_HAN = re.compile(r"([\u3400-\u9fff])")


class Term(NamedTuple):
    """One part of a query. A place must have one of the `values` of every term."""

    kind: Literal["category", "cuisine", "words", "open", "filler"]
    values: tuple[str, ...] = ()


def phrase(text: str) -> Phrase:
    """The stems of `text`. Chinese has no spaces, so each of its characters is one."""
    return stems(_HAN.sub(r" \1 ", text))


def bare(name: str) -> str:
    """`name` without case, accents or punctuation, so that "monte carlo" is Monte-Carlo."""
    return " ".join(re.findall(r"[^\W_]+", fold(name)))


def word_keys(words: Sequence[str]) -> set[str]:
    """What to index `words` by: each, and each pair of Chinese characters, so that 上海 is not 海上."""
    return {*words, *(a + b for a, b in itertools.pairwise(words) if _HAN.match(a) and _HAN.match(b))}


def listed(phrases: str) -> tuple[str, ...]:
    """The entries of one of the vocabulary's lists."""
    return tuple(filter(None, phrases.split(", ")))


def terms(query: str) -> list[Term]:
    """What `query` asks a place to be."""
    return [term for term in _read(query) if term.kind not in ("open", "filler")]


def subject(query: str) -> Phrase:
    """The stems of `query` without "open now", "nearest" and the like, unless it has no others."""
    idle = (Term("open"), Term("filler"))
    kept = [word for part in _split(phrase(query)) if _meanings().get(part) not in idle for word in part]
    return tuple(kept) or phrase(query)


def wants_open(query: str) -> bool:
    """Whether `query` says "open now" or the like."""
    return Term("open") in _read(query)


def category_of(query: str) -> str | None:
    """The map's category that `query` is a name for: "fuel" for "gas stations" and 加油站. Else None."""
    match list(set(terms(query))):
        case [Term("category", (category,))]:
            return category
    return None


def kinds_in(query: str) -> list[str]:
    """The categories and cuisines that `query` names, as it spells them."""
    spelt = iter(bare(_HAN.sub(r" \1 ", query)).split())
    parts = [(part, " ".join(itertools.islice(spelt, len(part)))) for part in _split(phrase(query))]
    return [
        re.sub(f"{_HAN.pattern} ", r"\1", words)
        for part, words in dict(parts).items()
        if part in _meanings() and _meanings()[part].kind in ("category", "cuisine")
    ]


def cuisine_of(text: str) -> str | None:
    """The map's cuisine that `text` is a name for: "japanese" for 日料. Else None."""
    cuisines = [term.values[0] for term in terms(text) if term.kind == "cuisine"]
    plain = all(term.kind != "words" for term in terms(text))
    return cuisines[0] if len(cuisines) == 1 and plain else None


@functools.lru_cache(4096)
def _read(query: str) -> tuple[Term, ...]:
    read: list[Term] = []
    for known, parts in itertools.groupby(_split(phrase(query)), lambda part: part in _meanings()):
        if known:
            read += [_meanings()[part] for part in parts]
        else:
            read += [Term("words", (key,)) for key in sorted(word_keys([word for (word,) in parts]))]
    return tuple(read)


def _split(words: Phrase) -> Iterator[Phrase]:
    """Takes the longest known phrase each time, so that "car park" is no park."""
    while words:
        length = next((n for n in range(len(words), 1, -1) if words[:n] in _meanings()), 1)
        yield words[:length]
        words = words[length:]


@functools.cache
def _meanings() -> dict[Phrase, Term]:
    names = {vocabulary.FILLERS: Term("filler"), vocabulary.OPEN: Term("open")}
    names["open air"] = Term("words", ("air",))
    for cuisine, others in vocabulary.CUISINES.items():
        narrower = listed(vocabulary.NARROWER_CUISINES.get(cuisine, ""))
        names[f"{cuisine}, {others}"] = Term("cuisine", (cuisine, *narrower))
    for category, others in vocabulary.CATEGORIES.items():
        names[f"{category}, {others}"] = Term("category", (category,))
    for group, categories in vocabulary.GROUPS.items():
        names[group] = Term("category", listed(categories))
    return {phrase(name): term for spellings, term in names.items() for name in listed(spellings)}
