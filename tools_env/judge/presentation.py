"""Whether an answer is concise, in the user's language, and the agent's own."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tools_env.judge.facts.names import words

_RECORD = re.compile(r'[|\t]|": ?')
_PASTED_PROSE = 200
"""A copied line of prose is a quotation up to this many characters."""


def presentation(answer: str, query: str, results: Sequence[str], concise_words: int) -> float:
    """1 up to `concise_words`, falling to 0 at twice that; 0 in another script than the query's."""
    answer_words = words(answer)
    own_words = (word for word in answer_words if not any(word in result for result in results))
    asked, answered = _script(words(query)), _script(own_words)
    if asked and answered and asked != answered:
        return 0.0
    return min(1.0, max(0.0, 2 - len(answer_words) / concise_words))


def is_pasted(answer: str, results: Sequence[str]) -> bool:
    """Whether the answer holds a whole record from a tool (a table's row, or JSON) or a long line of it."""
    squeezed = _squeeze(answer)
    return any(
        _squeeze(line) in squeezed
        for result in results
        for line in map(str.strip, result.splitlines())
        if _RECORD.search(line) or len(line) > _PASTED_PROSE
    )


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
