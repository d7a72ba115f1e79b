"""How the names of cities, airports and stations are compared."""

import bisect
import functools
import re
from collections.abc import Iterable

import numpy as np
import opencc

from tools_env.text import fold

HAN = re.compile("[\u3400-\u9fff]")

_UNACCENTED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_APOSTROPHE = re.compile("['’‘ʻʼ`]")
_WORD = re.compile(r"[^\W_]+")
_SHORT_FORMS = {"st": "saint", "ste": "sainte", "ft": "fort", "intl": "international"}
_MUNICIPALITY = re.compile("(?<=..)(特别|广域|直辖)?市$")


def key(name: str) -> str:
    """The same for every spelling of a name: "St. John's" and "saint johns", or "臺北市" and "台北"."""
    if name.isascii():
        name = name.lower()
    else:
        name = fold(short_chinese(name) if HAN.search(name) else name).translate(_UNACCENTED)
    return " ".join([_SHORT_FORMS.get(word, word) for word in _WORD.findall(_APOSTROPHE.sub("", name))])


def simplified(text: str) -> str:
    return _converter("t2s").convert(text) if HAN.search(text) else text


def is_only_simplified(text: str) -> bool:
    """Whether traditional Chinese would write `text` otherwise."""
    return _converter("s2t").convert(text) != text


def short_chinese(name: str) -> str:
    """In simplified characters, and without the word for "city"."""
    return _MUNICIPALITY.sub("", simplified(name.strip()))


@functools.cache
def _converter(direction: str) -> opencc.OpenCC:
    return opencc.OpenCC(direction)


class Names:
    """Keys and the numbers of what they name. A sorted list unpickles many times faster than a dict."""

    def __init__(self, entries: Iterable[tuple[str, int]]) -> None:
        ordered = sorted({entry for entry in entries if entry[0]})
        self._keys = [name for name, _ in ordered]
        self._numbers = np.array([number for _, number in ordered], np.int32)

    def __getitem__(self, name: str) -> list[int]:
        first, last = bisect.bisect_left(self._keys, name), bisect.bisect_right(self._keys, name)
        return self._numbers[first:last].tolist()
