"""The terms by which texts and queries are matched."""

import functools
import re

from tools_env.text import fold, stems
from tools_env.world.gazetteer.names import simplified

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese.
_RUN = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_STOP_WORDS = re.compile(
    "a|about|an|and|are|as|at|be|by|did|do|does|for|from|has|have|how|i|in|is|it|its|many|me|much|of|on|or|s"
    "|tell|that|the|their|there|this|to|was|were|what|when|where|which|who|why|with"
)
_ASKING = re.compile("请问|是什么|什么|多少|哪里|哪个|哪些|怎么样|怎么|[的吗呢]")


def text_terms(text: str) -> list[str]:
    """Stemmed words and, in scripts with no spaces, every character and pair of characters."""
    terms: list[str] = []
    for unspaced, word in _RUN.findall(_plain(text)):
        terms += [*unspaced, *_pairs(unspaced)] if unspaced else _stem(word)
    return terms


def query_terms(query: str) -> list[str]:
    """Like `text_terms`, but a character counts only where it stands alone: most texts share some."""
    terms = []
    for unspaced, word in _RUN.findall(_ASKING.sub(" ", _plain(query))):
        terms += (_pairs(unspaced) or [unspaced]) if unspaced else _stem(word)
    return list(dict.fromkeys(terms))


def mentions(query: str, name: str) -> bool:
    """Whether `query` has every word of `name`, unstemmed: "Paris" does not mention Pari."""
    words, wanted = _RUN.findall(_plain(query)), _RUN.findall(_plain(name))
    return bool(wanted) and all(
        any(unspaced in run for run, _ in words) if unspaced else ("", word) in words
        for unspaced, word in wanted
    )


def _plain(text: str) -> str:
    return text.lower() if text.isascii() else fold(simplified(text))


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


@functools.lru_cache(2**16)
def _stem(word: str) -> list[str]:
    return [] if _STOP_WORDS.fullmatch(word) else list(stems(word))
