"""Finds the names in a text by their capital letters, and matches phrases by whole words."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterator

from stagent_jax.reward.lexicon import NAME_VERBS, ORDINARY_WORDS

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"[^\W_{_HAN_AND_KANA}]+"
_WORD = re.compile(rf"{_LETTERS}|[{_HAN_AND_KANA}]")
_TOKEN = re.compile(rf"{_LETTERS}|[^\s*_\"“”-]")
_CLITIC = re.compile(r"(?<=\w)['’`](?:s|m|d|ll|re|ve)\b|(?<=\w)n['’]t\b")
_CHINESE_COMMA = re.compile(r"(?<=\d)，(?=\d)")  # It parts two numbers, and never groups one's thousands.
_SENTENCE_END = re.compile(r"[.!?:•]\s|\n| [-–—] ")


def normalise(text: str) -> str:
    """Folds the Unicode spellings of one character together: full-width digits, `℃`, no-break spaces."""
    return unicodedata.normalize("NFKC", _CHINESE_COMMA.sub(", ", text))


def words(text: str) -> list[str]:
    """The words of `text`. Chinese has no spaces, so each of its characters is one."""
    return _WORD.findall(_CLITIC.sub("", text))


def phrase(text: str) -> str:
    """`text` without case or punctuation, padded so that `phrase(a) in phrase(b)` matches whole words."""
    return f" {' '.join(words(text.casefold()))} "


def find_names(text: str, known: Collection[str]) -> Iterator[str]:
    """Each run of capitalised words that looks like a name. `known` holds the sources' capitalised words."""
    for sentence in _SENTENCE_END.split(_CLITIC.sub("", text)):
        run: list[str] = []
        for end, token in enumerate([*_TOKEN.findall(sentence), ""]):
            if token != token.lower() and token != "I":
                run.append(token)
            elif run:
                if len(run) == end and not _opens_a_name(run, token, known):
                    del run[0]
                if not ORDINARY_WORDS.issuperset(map(str.lower, run)):
                    yield " ".join(run)
                run = []


def _opens_a_name(run: list[str], following: str, known: Collection[str]) -> bool:
    """Whether a sentence's first word, which has a capital in any case, belongs to a name."""
    first = run[0]
    if first.lower() in ORDINARY_WORDS:
        return False
    if first in known or _is_garbled(first, known):
        return True
    if first.endswith(("ing", "ly")):
        return False
    in_chinese = bool(re.match(f"[{_HAN_AND_KANA}、。]", following))  # No capital opens such a sentence.
    return len(run) > 1 or following in NAME_VERBS or following in ("", ".", "(") or in_chinese


def _is_garbled(word: str, known: Collection[str]) -> bool:
    alike = [other for other in known if other[0] == word[0] or other[1:] == word[1:]]
    return bool(difflib.get_close_matches(word, alike, n=1, cutoff=0.75))
