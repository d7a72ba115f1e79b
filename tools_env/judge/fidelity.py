"""Which of a task's facts an answer gives, and how many other candidates it offers beside them."""

import collections
import dataclasses
import difflib
import functools
from collections.abc import Iterable, Sequence
from typing import Self

from tools_env.judge.facts.evidence import Claims, Evidence
from tools_env.judge.facts.figures import Figure, split_figures
from tools_env.judge.facts.names import is_ordinary, normalise, phrase, words


@dataclasses.dataclass(frozen=True)
class Fact:
    """A quantity (or a range of two), or else a name or other phrase."""

    text: str
    figures: list[Figure]
    """Empty for a phrase."""

    @classmethod
    def parse(cls, text: str) -> Self:
        figures, rest = split_figures(normalise(text))
        is_phrase = words(rest) not in ([], ["to"])
        return cls(text, [] if is_phrase else [figure for figure in figures if figure.kind != "year"])

    @property
    def kind(self) -> str:
        return self.figures[0].kind if self.figures else "name"

    @functools.cached_property
    def phrase(self) -> str:
        return phrase(normalise(self.text))

    def is_stated(self, claims: Claims, rounding: float) -> bool:
        if self.figures:
            return all(any(c.restates(figure, rounding) for c in claims.figures) for figure in self.figures)
        # "Kamppi Chapel" is another place than "Kamppi".
        own = self.phrase
        longer = sum(own in name and own != name for name in map(phrase, claims.names))
        return claims.phrases.count(own) > longer

    def is_supported(self, evidence: Evidence) -> bool:
        """Whether the evidence holds this fact.

        Only phrases need this: the veto sees every figure, but not a name in lower case or Chinese.
        """
        return bool(self.figures) or self.phrase in evidence.phrases

    def misspellings(self, claims: Claims, evidence: Evidence) -> list[str]:
        """An unsupported near copy of this name. It needs no capital letter to be found."""
        if self.figures or self.text.islower():
            return []
        said, length = claims.phrases.split(), len(self.phrase.split())
        spans = dict.fromkeys(" ".join(said[i : i + length]) for i in range(len(said) - length + 1))
        closest = difflib.get_close_matches(self.phrase.strip(), spans, n=1, cutoff=0.8)
        return [span for span in closest if not evidence.has_name(span)]


def count_rivals(
    facts: Sequence[Fact], claims: Claims, titles: Iterable[str], given: Evidence, rounding: float
) -> collections.Counter[str]:
    """For each kind of needed fact, how many claims are neither such a fact nor given by the user.

    The records' `titles` count however they are written, as a needed name does.
    """
    figures = [figure for fact in facts for figure in fact.figures]
    phrases = [fact.phrase for fact in facts if not fact.figures]
    needed_kinds = {fact.kind for fact in facts}
    rivals = collections.Counter(
        claim.kind
        for claim in claims.figures
        if claim.kind in needed_kinds
        and not any(claim.restates(figure, rounding) for figure in figures)
        and not given.has_figure(claim, rounding)
    )
    if phrases:
        names = set(map(phrase, claims.names))
        said = {phrase(title) for title in titles if not all(map(is_ordinary, words(title)))}
        said = {title for title in said if title in claims.phrases}
        names |= {title for title in said if not any(name in title or title in name for name in names)}
        rivals["name"] = sum(
            name not in given.phrases and not any(name in needed for needed in phrases) for name in names
        )
    return rivals


def fidelity(facts: Sequence[Fact], stated: Sequence[Fact], rivals: collections.Counter[str]) -> float:
    """How many facts are stated. One distance among three offered counts for a third, as a guess would."""
    needed = collections.Counter(fact.kind for fact in facts)
    return sum(needed[fact.kind] / (needed[fact.kind] + rivals[fact.kind]) for fact in stated)


def in_order(stated: Sequence[Fact], claims: Claims, rounding: float) -> bool:
    """Whether the names first appear in this order, and the quantities too."""
    names = [claims.phrases.index(fact.phrase) for fact in stated if not fact.figures]
    figures = [
        next(i for i, claim in enumerate(claims.figures) if claim.restates(fact.figures[0], rounding))
        for fact in stated
        if fact.figures
    ]
    return names == sorted(names) and figures == sorted(figures)
