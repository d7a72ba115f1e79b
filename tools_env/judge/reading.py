"""Splits a text into sentences, clauses and tokens: names, figures, and words with their tags."""

import dataclasses
import functools
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tools_env.judge.figures import Figure, find_figures

type Phrase = tuple[str, ...]
"""Words without case or accents. Chinese has no spaces, so each of its characters is a word."""

HAN = "\u3040-\u30ff\u3400-\u9fff"
_NAME = "\ue000"  # Stands for a name while the figures are read, since a name may hold digits.
_WORD = re.compile(rf"[^\W_{HAN}]+|[{HAN}]")
_TOKEN = re.compile(rf"{_WORD.pattern}|~~|<!--|\n|(?<= )[-–](?= )|[^\s_–-]")
_RESPELLINGS = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in {
        "[’‘]": "'",
        "[\u2010\u2011]": "-",
        rf"[{_NAME}\u200b-\u200d\ufe0f]|\\[()\[\]]|\\(?:text|boxed|mathbf)|[{{}}]|\$\$": "",
        r"(?<=[\w€]) ?(?:\\times|(?<=[\d ])[*x](?= €?\d)|(?<=\d)[*x](?=\d))": " ×",
        r"[*`]+|^ {0,8}(?:#+|>) ": "",
        r"^ {0,8}(?:\d\d?[.)、](?!\d)|[-•·]) ?(?=[^\d\n]| ?\d\d?:)|^ {0,8}(?:\d\d?[.)]|[-•·]) ": "• ",
        r"(?i)\b(ca)n(?:'t|not)\b": r"\1n not",
        r"(?i)\b(w)on't\b": r"\1ill not",
        r"(?i)n't\b": " not",
        r"(?<=\w)'ll\b": " will",
        r"(?<=\w)'ve\b": " have",
        r"(?<=\w)'re\b": " are",
        r"(?<=\w)'d\b": " would",
        r"(?<=\bI)'m\b": " am",
        r"(?i)\b(it|that|there|here|what|where|when)'s\b": r"\1 is",
        r"(?<=\w)'s(?![A-Za-z])": "",
        " ?& ?": " and ",
        r"\b[Nn]o\. ?(?=\d)": "number ",
        r"(?i)\b(e)\.(g)\.|\b(i)\.(e)\.|\b(approx|vs|dep|arr)\.|\b(min|max)\.(?= -?\d)": r"\1\2\3\4\5\6",
        r"->": "→",
        r"(?<=\.\d{4})° ?[NSEW]?\b": "",  # A coordinate is no temperature.
        r"(?<=:\d\d)到(?=[,;。)]|$)": "到达",
        r"(?<=:\d\d)[走发开](?=[,;。)]|$)": "出发",
        "吗(?![?])": "吗?",
        r"(?<![A-Za-z\d])(\d{1,9})(?!st|nd|rd|th)(?=[a-z]{2,3}(?![A-Za-z\d]))": r"\1 ",  # As in 42kg.
        r"\b(EUR|USD|GBP|CNY) ?(\d[\d.,]*\d|\d)": r"\2 \1",
        # As in 离Kamppi120米.
        r"(?<=[A-Za-zà-ÿ]{2})(?=[\d.]{1,7}(?:米|公里|分钟|小时|欧元|月|年|:\d\d))": " ",
    }.items()
]
_RULE = re.compile(r"[ |:]*-[ |:-]*")
_ENDINGS = {"s": "", "es": "", "ly": "", "ings": "e", "ing": "e", "ed": "e", "er": "e", "est": "e"}
_ENDINGS |= dict.fromkeys(["ies", "ied", "ier", "iest", "ily"], "y")
_PAUSES = frozenset([*",;()|—–-…·", "so", "but", "because", "since", "while", "whereas", "although", "但"])


def normalise(text: str) -> str:
    """`text` without Markdown or contractions, and with one spelling of each character."""
    text = re.sub("[①-⑳]", "• ", re.sub(r"(?<=\d)，(?=\d)", ", ", text))
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


@functools.lru_cache(maxsize=16384)
def _fold(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def phrase(text: str) -> Phrase:
    return tuple(map(_fold, _WORD.findall(normalise(text))))


@functools.lru_cache(maxsize=16384)
def stems(word: str) -> set[str]:
    """The words of which this may be an English inflection, and itself."""
    cuts = (
        (word.removesuffix(ending), lost) for ending, lost in _ENDINGS.items() if word[2:].endswith(ending)
    )
    return {word}.union(*({cut, cut + lost, cut[:-1] if cut[-1] == cut[-2] else cut} for cut, lost in cuts))


class Phrases:
    """Finds known phrases in a list of words, in time that grows only with that list."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._known = set(filter(None, phrases))
        self._lengths: dict[str, set[int]] = {}
        for each in self._known:
            self._lengths.setdefault(each[0], set()).add(len(each))

    def find(self, words: Sequence[str]) -> Iterator[tuple[int, Phrase]]:
        """The longest phrase at each position, without overlaps."""
        end = 0
        for start, word in enumerate(words):
            if start >= end and word in self._lengths:
                spans = (tuple(words[start : start + n]) for n in self._lengths[word])
                if found := max(filter(self._known.__contains__, spans), key=len, default=None):
                    end = start + len(found)
                    yield start, found


def _load_tags(listed: dict[str, str]) -> dict[Phrase, frozenset[str]]:
    tags: dict[Phrase, frozenset[str]] = {}
    for tag, phrases in listed.items():
        for key in (tuple(_TOKEN.findall(each.strip())) for each in phrases.split(",")):
            tags[key] = tags.get(key, frozenset()) | {tag} | ({"not"} if tag == "unable" else set())
    return tags


_BOOK = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
GRAMMAR, ASKING = frozenset(words(_BOOK["grammar"])), frozenset(words(_BOOK["asking"]))
STATING = GRAMMAR.union(words(_BOOK["stating"]))
_PLAIN = STATING.union(map(_fold, words(_BOOK["plain"])))
_TAGS = _load_tags(_BOOK["tags"])
_TAGGED = Phrases(_TAGS)
PATTERNS = {name: re.compile("|".join(each)) for name, each in _BOOK["patterns"].items()}


@functools.lru_cache(maxsize=16384)
def is_plain(word: str) -> bool:
    return not _PLAIN.isdisjoint(stems(word))


@dataclasses.dataclass(eq=False)
class Passage:
    """A sentence or a clause."""

    tokens: list["Token"] = dataclasses.field(default_factory=list)
    tags: set[str] = dataclasses.field(default_factory=set)
    """Its tokens', and `?` and `:` if it has them."""
    heading: set[str] = dataclasses.field(default_factory=set)
    """The tags of the sentence above, if this is an item of a list."""

    @functools.cached_property
    def clauses(self) -> list["Passage"]:
        return list(dict.fromkeys(token.clause for token in self.tokens))

    @functools.cached_property
    def content(self) -> list["Token"]:
        """Its words that are neither grammar nor tagged."""
        return [each for each in self.tokens if each.is_word and not each.tags and each.key not in GRAMMAR]

    @functools.cached_property
    def opening(self) -> "Token | None":
        return next((each for each in self.tokens if each.key[0].isalnum()), None)

    @functools.cached_property
    def text(self) -> str:
        """Its words for a pattern to read, with `@` for a name and `#` for a figure."""
        words = (
            "@" if each.name else "#" if each.figure else each.key for each in self.tokens if not each.quoted
        )
        return _unspaced(" ".join(words))


@dataclasses.dataclass(eq=False, slots=True)
class Token:
    text: str
    key: str
    name: Phrase = ()
    figure: Figure | None = None
    tags: frozenset[str] = frozenset()
    """Those of the phrase that it opens. The phrase's further words have `within`."""
    quoted: bool = False
    index: int = 0
    clause: Passage = dataclasses.field(init=False, repr=False)
    sentence: Passage = dataclasses.field(init=False, repr=False)

    @property
    def is_word(self) -> bool:
        return not (self.name or self.figure) and self.key[0].isalnum()

    @property
    def kind(self) -> str:
        return self.figure.kind if self.figure else "name"

    def neighbours(self, count: int) -> list["Token"]:
        """The next `count` tokens of its clause or, if `count` is negative, those before, nearest first."""
        tokens = self.clause.tokens
        at = self.index - tokens[0].index
        return tokens[at + 1 : at + 1 + count] if count > 0 else tokens[max(at + count, 0) : at][::-1]

    def follows(self, tag: str) -> bool:
        """Whether a phrase with this tag leads up to it, as "than" does in "faster than by bike"."""
        return _is_first(tag, self.neighbours(-6))

    def precedes(self, tag: str) -> bool:
        return _is_first(tag, self.neighbours(6))

    @property
    def is_capitalised(self) -> bool:
        return self.is_word and self.text != self.text.lower() and self.key != "i"

    @property
    def is_gloss(self) -> bool:
        """Whether it is part of a name in Chinese that explains another, in brackets or after "lies in"."""
        if self.key.isascii():
            return False
        at = self.index - self.sentence.tokens[0].index
        before, after = (
            "".join("@" if each.name or each.is_capitalised else each.key for each in side)
            for side in (self.neighbours(-12)[::-1], self.sentence.tokens[at : at + 8])
        )
        return bool(re.search(r"^\([^我你您这那是]*$|位于", before) or re.match(r"\w+\(@", after))

    @property
    def in_context(self) -> str:
        return _unspaced(" ".join(each.text for each in (self, *self.neighbours(2)) if each.key[0].isalnum()))


def _unspaced(text: str) -> str:
    return re.sub(f" ?([{HAN}]) ?", r"\1", text)


def _is_first(tag: str, tokens: Iterable[Token]) -> bool:
    """Whether the first of these tokens that says much has this tag."""
    for token in tokens:
        if tag in token.tags or not ("within" in token.tags or token.key in GRAMMAR):
            return tag in token.tags
    return False


def read(text: str, names: Phrases | None = None, in_any_case: Collection[Phrase] = ()) -> list[Token]:
    """The tokens of `text`. A name that is one everyday word needs its capital, unless `in_any_case`."""
    text = normalise("\n".join(untabled(text)))
    spans, found, pieces, end = list(_WORD.finditer(text)), [], [], 0
    for start, name in names.find([_fold(span[0]) for span in spans]) if names else ():
        first, last = spans[start], spans[start + len(name) - 1]
        if name in in_any_case or len(name) > 1 or not (first[0].islower() and is_plain(name[0])):
            found.append(Token(text[first.start() : last.end()], " ".join(name), name=name))
            pieces += [text[end : first.start()], _NAME]
            end = last.end()
    text, figures = find_figures("".join([*pieces, text[end:]]))

    tokens, named, end = [], iter(found), 0
    for start, stop, figure in [*figures, (len(text), len(text), None)]:
        between = _TOKEN.findall(text, end, start)
        tokens += [next(named) if word == _NAME else Token(word, _fold(word) or word) for word in between]
        if figure:
            tokens.append(Token(figure.text, figure.text.casefold(), figure=figure))
        end = stop
    for start, key in _TAGGED.find(["" if each.name else each.key for each in tokens]):
        for offset, token in enumerate(tokens[start : start + len(key)]):
            token.tags = frozenset(["within"]) if offset else _TAGS[key]
    _group(tokens)
    return tokens


def sentences(tokens: Iterable[Token]) -> list[Passage]:
    return list(dict.fromkeys(token.sentence for token in tokens))


def untabled(text: str) -> Iterator[str]:
    """Each row of a Markdown table as a sentence, in which every cell follows its heading."""
    lines, headings = text.splitlines(), list[str]()
    for line, below in zip(lines, [*lines[1:], ""], strict=False):
        cells = line.strip().strip("|").split("|")
        if "|" not in line:
            headings = []
            yield line
        elif "|" in below and _RULE.fullmatch(below):
            headings = cells
            yield from ["; ".join(cells)] * any(len(cell) > 40 or "?" in cell for cell in cells)
        elif not headings:
            yield line
        elif not _RULE.fullmatch(line):
            labels = [f"{heading[:40].strip()}: " for heading in headings[: len(cells)]] + [""] * len(cells)
            yield "; ".join(label + cell.strip() for label, cell in zip(labels, cells, strict=False))


def _group(tokens: Sequence[Token]) -> None:
    sentence, clause, heading, quoted = Passage(), Passage(), set[str](), False
    for index, token in enumerate(tokens):
        is_range = token.key in "-–—" and all(each.figure for each in tokens[index - 1 : index + 2 : 2])
        if (token.key in _PAUSES and not is_range) or (token.key == ":" and "not" in clause.tags):
            clause = Passage()
        if token.key in '"“”「」『』':
            quoted = token.key in "“「『" or (token.key == '"' and not quoted)
        if token.key == "•":
            sentence.heading = heading
        token.index, token.sentence, token.clause, token.quoted = index, sentence, clause, quoted
        for passage in (sentence, clause):
            passage.tokens.append(token)
            passage.tags |= token.tags | ({token.key} & {"?", ":"} if not quoted else set())
        if token.key in ".!?。\n":
            if len(sentence.tokens) > 1 and sentence.tokens[0].key != "•":
                heading = sentence.tags
            sentence, clause = Passage(), Passage()
