"""Whether an answer is concise, in the user's language, and the agent's own."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tools_env.judge.reading import untabled, words

_RECORD = re.compile(r'[|\t]|": ?')
_OPENING = 16
_PASTED_PROSE = 200
"""A copied line of prose is a quotation up to this many characters."""


def presentation(answer: str, query: str, results: Sequence[str], concise_words: int) -> float:
    """1 up to `concise_words`, falling to 0 at twice that; 0 in another script than the query's."""
    answer_words = words(answer)
    copied = set[str]().union(*map(words, results))
    own_words = (word for word in answer_words if word not in copied)
    asked, answered = _script(words(query)), _script(own_words)
    if asked and answered and asked != answered:
        return 0.0
    return min(1.0, max(0.0, 2 - len(answer_words) / concise_words))


def is_pasted(answer: str, results: Sequence[str]) -> bool:
    """Whether the answer holds a whole record from a tool (a table's row, or JSON) or a long line of it."""
    squeezed = _squeeze("".join(untabled(answer)))
    lines = (line.strip() for result in results for line in result.splitlines())
    records = {_squeeze(line) for line in lines if _RECORD.search(line) or len(line) > _PASTED_PROSE}
    openings = {squeezed[i : i + _OPENING] for i in range(len(squeezed))}  # Spares most records a search.
    return any(each in squeezed for each in records if len(each) < _OPENING or each[:_OPENING] in openings)


def _squeeze(text: str) -> str:
    return "".join(text.casefold().split())


def _script(text: Iterable[str]) -> str | None:
    """The commonest script, leaving out capitalised words, since names keep theirs in any language."""
    initials = (word[0] for word in text if word[0].isalpha() and not word[0].isupper())
    scripts = collections.Counter(unicodedata.name(initial, "?").split()[0] for initial in initials)
    if not scripts:
        return None
    script = max(scripts, key=scripts.__getitem__)
    return "CJK" if script in ("HIRAGANA", "KATAKANA") else script
