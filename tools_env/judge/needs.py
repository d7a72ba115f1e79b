"""A checker's facts, and the records of the episode that hold them."""

import collections
from collections.abc import Sequence
from typing import NamedTuple, Self

from tools_env.judge.evidence import MODES, Evidence, Record
from tools_env.judge.figures import Figure
from tools_env.judge.reading import Phrase, phrase, read


class Fact(NamedTuple):
    """A quantity (or a range of two), or else a name or other phrase."""

    text: str
    figures: tuple[Figure, ...]
    phrase: Phrase

    @classmethod
    def parse(cls, text: str) -> Self:
        tokens = read(text)
        if any(token.is_word and token.key != "to" for token in tokens):
            return cls(text, (), phrase(text))
        return cls(text, tuple(t.figure for t in tokens if t.figure and t.figure.kind != "year"), ())

    @property
    def kind(self) -> str:
        return self.figures[0].kind if self.figures else "name"


class Needs:
    """What one right answer states.

    Args:
        texts: Its facts.
        cues: The groups of phrases, of each of which it holds one.
        evidence: The episode.
        are_known: Whether the facts need no tool. They are then added to the evidence.
        are_generated: Whether the task is a generated one, all of whose words the judge knows.
    """

    def __init__(
        self,
        texts: Sequence[str],
        cues: Sequence[Sequence[str]],
        evidence: Evidence,
        *,
        are_known: bool,
        are_generated: bool,
    ) -> None:
        self.facts, self.cues = [Fact.parse(text) for text in texts], cues
        self.are_known, self.are_generated = are_known, are_generated
        self.names = {fact.phrase for fact in self.facts if fact.phrase}
        self.figures = [figure for fact in self.facts for figure in fact.figures]
        self.kinds = {fact.kind for fact in self.facts}
        if are_known:  # A generated sum gives an arrival or a total.
            evidence.add(self.figures, frozenset(["arrives", "total"] * are_generated))

        self.records = {record for record in evidence.records if record.title in self.names}
        """Those with a needed title or, of a tool that has none, those that hold the most facts."""
        self.titled_tools = {record.tool for record in self.records}
        self.is_a_place = are_generated and any(
            not (record.tags & MODES or evidence.given.has_phrase(record.title)) for record in self.records
        )
        """Whether the answer is a place that the user has not named."""
        by_tool = collections.defaultdict[str, dict[Record, int]](dict)
        for record in evidence.records:
            held = [*map(record.holds, self.figures), *map(record.words.issuperset, self.names)]
            by_tool[record.tool][record] = sum(held)
        for tool, counts in by_tool.items():
            if tool not in self.titled_tools and (most := max(counts.values())):
                self.records |= {record for record, count in counts.items() if count == most}
