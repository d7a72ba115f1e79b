"""All of an episode's records, looked up by the names that an answer may call them."""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stagent_jax.trajectory import ToolUse
from tools_env.judge.facts.figures import Figure
from tools_env.judge.facts.names import is_ordinary, word_spans, words
from tools_env.judge.facts.records import Cell, read_records

type Cells = frozenset[Cell]
type _Key = tuple[str, ...]

_NO_FIGURE = Figure("", "none", 0)


class Mention(NamedTuple):
    """A name in the answer, and the cells that it may speak of."""

    start: int
    end: int
    cells: Cells
    own: Cells
    """Those of the records that have this name as their title."""


class Catalogue:
    def __init__(self, uses: Iterable[ToolUse]) -> None:
        self.records = list(dict.fromkeys(record for use in uses if use.ok for record in read_records(use)))
        self.by_kind = collections.defaultdict[str, list[Cell]](list)
        self._named = collections.defaultdict[str, set[Cell]](set)
        self._titled = collections.defaultdict[str, set[Cell]](set)
        titles = {record.point: record.title for record in self.records if record.point and record.title}
        for record in self.records:
            cells = record.cells or [Cell(_NO_FIGURE, record)]
            for name in (record.title, *record.names):
                self._named[titles.get(name, name)].update(cells)
            self._titled[record.title].update(cells)
            for cell in record.cells:
                self.by_kind[cell.figure.kind].append(cell)
                self._named[titles.get(cell.name, cell.name)].add(cell)

        self._whole = collections.defaultdict[_Key, list[str]](list)
        self._parts = collections.defaultdict[str, list[str]](list)
        for name in self._named:
            spelled = words(name)
            self._whole[tuple(word.casefold() for word in spelled)].append(name)
            for word in spelled:
                self._parts[word].append(name)
        self._lengths = collections.defaultdict[str, set[int]](set)
        for key in filter(None, self._whole):
            self._lengths[key[0]].add(len(key))

    def comparable(self, figure: Figure) -> list[Cell]:
        """The cells that `figure` might restate: those of its kind, and bare values in JSON."""
        return self.by_kind[figure.kind] + self.by_kind["field"]

    def mentions(self, text: str) -> Iterator[Mention]:
        """Finds whole names in any case, the longest first, and else any one capitalised word of a name."""
        spans = word_spans(text)
        folded = tuple(span[0].casefold() for span in spans)
        position = 0
        while position < len(spans):
            word = spans[position][0]
            lengths = sorted(self._lengths.get(folded[position], ()), reverse=True)
            key = next((key for n in lengths if (key := folded[position : position + n]) in self._whole), ())
            names = self._whole[key] if key else self._parts.get(word, []) if word != word.lower() else []
            length = len(key) or 1
            if names and (length > 1 or not is_ordinary(word) or (word in names and position)):
                cells = frozenset().union(*(self._named[name] for name in names))
                own = frozenset().union(*(self._titled.get(name, ()) for name in names))
                yield Mention(spans[position].start(), spans[position + length - 1].end(), cells, own)
            position += length
