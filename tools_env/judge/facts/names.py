"""Finds the names in a text by their capital letters, and matches phrases by whole words."""

import difflib
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator

from tools_env.judge.facts.figures import split_figures
from tools_env.judge.facts.lexicon import NAME_VERBS, ORDINARY_WORDS, PLACE_NOUNS

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"[^\W_{_HAN_AND_KANA}]+"
_WORD = re.compile(rf"{_LETTERS}|[{_HAN_AND_KANA}]")
_TOKEN = re.compile(rf"{_LETTERS}|[^\s*_\"“”-]")
_CLITIC = re.compile(r"(?<=\w)['’`](?:s|m|d|ll|re|ve)\b|(?<=\w)n['’]t\b")
_CHINESE_COMMA = re.compile(r"(?<=\d)，(?=\d)")  # It parts two numbers, and never groups one's thousands.
_AFTER_A_NAME = re.compile(
    r"(?<=[A-Za-zà-ÿ]{2})(?=约|[\d.]{1,7}(?:米|公里|分钟|小时|欧元|月))"
)  # As in 离Kamppi120米.
_SENTENCE_END = re.compile(r"[.!?:•]\**\s|[\n|]| [-–—] ")
_LABEL = re.compile(
    r"(?:^|(?<=[.!?] ))[-* ]{0,6}(?P<word>[A-Z][a-z-]{1,20})\**:(?=[* ]{1,5}(?P<value>\w+))", re.MULTILINE
)
"""A word such as "Runner-up:", which is no name if a name or plain prose follows it."""
_EXCLAMATION = re.compile(r"(?:^|(?<=[.!?] ))[A-Z][a-z]{1,20}!")
_ORNAMENT = re.compile(r"^(?:[^\w#]|#+(?= [A-Z]))+")
_APPOSED_FIGURE = re.compile(r", (?:#|(?:at|just|only) #(?= ,))")
"""It makes the word before it a name, as a bracket does: "Fazer, 120 m" or "Fazer, at 120 m, is near"."""
_NOT_A_NAME = ("ing", "ly", "ier", "iest", "able", "ful", "tion", "ness", "ment", "ous", "wise")
_INFLECTION = re.compile(r"(?:s|es|d|ed|ing|er|est)$")
_RUN = re.compile(rf"{_LETTERS}(?:[-'’.]{_LETTERS})*|\S")


def normalise(text: str) -> str:
    """Folds the Unicode spellings of one character together: full-width digits, `℃`, no-break spaces."""
    return _AFTER_A_NAME.sub(" ", unicodedata.normalize("NFKC", _CHINESE_COMMA.sub(", ", text)))


def words(text: str) -> list[str]:
    """The words of `text`. Chinese has no spaces, so each of its characters is one."""
    return _WORD.findall(_CLITIC.sub("", text))


def word_spans(text: str) -> list[re.Match[str]]:
    """The same words, with their positions."""
    return list(_WORD.finditer(_CLITIC.sub(lambda clitic: " " * len(clitic[0]), text)))


@functools.lru_cache(maxsize=4096)
def is_ordinary(word: str) -> bool:
    """Whether this word, in any inflection, is one that a capital letter does not make into a name."""
    if len(word) == 1 and word.isascii():
        return not word.isdigit()
    word = word.lower()
    stem = _INFLECTION.sub("", word)
    return not ORDINARY_WORDS.isdisjoint((word, word.removesuffix("s"), stem, f"{stem}e"))


def is_name(text: str) -> bool:
    """Whether a field or an argument could be a name: it has a capital, or is in a script without any."""
    has_no_case = bool(re.search(f"[{_HAN_AND_KANA}]", text))
    return (text != text.lower() or has_no_case) and not re.match(r"\d{4}-\d\d-", text)


def capitalised_runs(text: str) -> list[str]:
    """The names in a field of a tool's result."""
    prose = split_figures(text)[1]
    runs = itertools.groupby(_RUN.findall(prose), key=lambda token: token != token.lower())
    found = (list(run) for is_capitalised, run in runs if is_capitalised)
    return [" ".join(run) for run in found if not all(map(is_ordinary, run))]


def phrase(text: str) -> str:
    """`text` without case or punctuation, padded so that `phrase(a) in phrase(b)` matches whole words."""
    return f" {' '.join(words(text.casefold()))} "


def find_names(text: str, known: Collection[str]) -> Iterator[str]:
    """Each run of capitalised words that looks like a name. `known` holds the sources' capitalised words."""
    text = _LABEL.sub(lambda label: "" if _is_label(label, known) else label[0], _CLITIC.sub("", text))
    text = _EXCLAMATION.sub(lambda cry: cry[0] if cry[0][:-1] in known else "", text)
    for sentence in _SENTENCE_END.split(text):
        run: list[str] = []
        sentence = _APPOSED_FIGURE.sub(" (#", _ORNAMENT.sub("", sentence))
        for end, token in enumerate([*_TOKEN.findall(sentence), ""]):
            if token != token.lower() and token != "I":
                run.append(token)
            elif run:
                if len(run) == end and not _opens_a_name(run, token, known):
                    del run[0]
                if not all(map(is_ordinary, run)):
                    yield " ".join(run)
                run = []


def _is_label(match: re.Match[str], known: Collection[str]) -> bool:
    word, value = match["word"], match["value"]
    is_plain = match[0].startswith(word) and value.islower()
    return word not in known and (is_plain or (value in known and not is_ordinary(value)))


def _opens_a_name(run: list[str], following: str, known: Collection[str]) -> bool:
    """Whether a sentence's first word, which has a capital in any case, belongs to a name."""
    first = run[0]
    if is_ordinary(first):
        return False
    if first in known or _is_garbled(first, known):
        return True
    if first.endswith(_NOT_A_NAME):
        return False
    if len(run) > 1:  # "Sample Ekberg" is a verb and a name, but "Hotel Ekberg" is one name.
        return first.lower() in PLACE_NOUNS or not all(word in known for word in run[1:])
    in_chinese = bool(re.match(f"[{_HAN_AND_KANA}、。]", following))  # No capital opens such a sentence.
    return following in NAME_VERBS or following in ("", ".", "(") or in_chinese


def _is_garbled(word: str, known: Collection[str]) -> bool:
    alike = [other for other in known if other[0] == word[0] or other[1:] == word[1:]]
    return bool(difflib.get_close_matches(word, alike, n=1, cutoff=0.75))
