"""Cuts an answer into clauses, each with the names and the figures in it."""

import dataclasses
import itertools
import re
from bisect import bisect_left
from collections.abc import Sequence

from tools_env.judge.facts import cues
from tools_env.judge.facts.catalogue import Catalogue, Mention
from tools_env.judge.facts.figures import Span, find_figures

_BREAK = re.compile(
    rf"(?P<figure>#)|(?P<sentence>[.!?](?=\s|$)|[。;\n])|(?P<aside>{cues.CONTRAST.pattern})"
    rf"|(?P<bracket>\()|(?P<pause>[,):—]| [-–] )|(?P<conjunction>{cues.CONJUNCTION.pattern})"
)
_BETWEEN_ITEMS = re.compile(r"[ *]*(?:[,、和或对]|,? ?(?:and|or|vs|versus)|[-–—])[ *]*")
_BETWEEN = re.compile(r"between [@* ]+$")
_MOST_FIGURES = 12
"""A clause is cut after this many, which keeps the work on a degenerate answer linear."""


@dataclasses.dataclass
class Clause:
    text: str
    """In lower case, with `#` over its figures and `@` over its names."""
    opening: str
    """What parts it from the one before: `sentence`, `aside`, `bracket`, `pause` or `conjunction`."""
    figures: list[Span]
    mentions: list[Mention]
    names: list[str]
    """The mentions as written."""

    def of_kind(self, kind: str) -> list[Span]:
        return [said for said in self.figures if said.figure.kind == kind]


def split_clauses(answer: str, catalogue: Catalogue) -> list[Clause]:
    text, found = find_figures(answer)
    masked, figures, mentions = _mask(text, found, catalogue)
    figure_starts, mention_starts = [each.start for each in figures], [each.start for each in mentions]
    cuts = [*_cuts(masked, figures, mentions), (len(masked), "")]

    clauses, is_new_sentence = [], True
    for (start, opening), (end, _) in itertools.pairwise(cuts):
        is_new_sentence |= opening == "sentence"
        if not re.search(r"[\w#@]", masked[start:end]):
            continue
        named = mentions[bisect_left(mention_starts, start) : bisect_left(mention_starts, end)]
        stated = figures[bisect_left(figure_starts, start) : bisect_left(figure_starts, end)]
        clause = Clause(
            text=masked[start:end],
            opening="sentence" if is_new_sentence and opening != "aside" else opening,
            figures=[Span(said.start - start, said.end - start, said.figure) for said in stated],
            mentions=named,
            names=[text[mention.start : mention.end] for mention in named],
        )
        clauses.append(clause)
        is_new_sentence = False
    return clauses


def _mask(text: str, found: Sequence[Span], catalogue: Catalogue) -> tuple[str, list[Span], list[Mention]]:
    """The text with `#` over its figures and `@` over its names, and those figures and names.

    A name may hold a bare number, as "Charger 3" does, but never a quantity.
    """
    mask = [character.lower()[0] for character in text.replace("#", " ").replace("@", " ")]

    def cover(item: Span | Mention, sign: str) -> None:
        mask[item.start : item.end] = sign * (item.end - item.start)

    for said in found:
        if said.figure.kind != "number" and not said.figure.text.isdigit():
            cover(said, "#")
    mentions = [each for each in catalogue.mentions(text) if "#" not in mask[each.start : each.end]]
    for mention in mentions:
        cover(mention, "@")
    figures = [said for said in found if mask[said.start] != "@"]
    for said in figures:
        cover(said, "#")
    return "".join(mask), figures, mentions


def _cuts(masked: str, figures: list[Span], mentions: list[Mention]) -> list[tuple[int, str]]:
    """Where each clause starts, and its opening. Lists stay whole: "A and B are 5 m and 7 m away"."""
    items = sorted(
        [(said.start, said.end, said.figure.kind) for said in figures]
        + [(mention.start, mention.end, "name") for mention in mentions]
    )
    list_of = {
        position: kind
        for (_, end, kind), (start, _, next_kind) in itertools.pairwise(items)
        if kind == next_kind and _BETWEEN_ITEMS.fullmatch(masked, end, start)
        for position in range(end, start)
    }
    starts = {said.start for said in figures}
    cuts, count = [(0, "sentence")], 0
    for match in _BREAK.finditer(masked):
        if match.lastgroup == "figure" and match.start() not in starts:
            continue
        listed = list_of.get(match.start())
        only_links = listed or match.lastgroup == "conjunction" or match[0] == ":"
        if match.start() in starts:
            count += 1
            if count > _MOST_FIGURES:
                cuts.append((match.start(), "pause"))
                count = 1
        elif listed == "name" and _BETWEEN.search(masked, max(0, match.start() - 80), match.start()):
            continue
        elif listed in (None, "name") and (count or not only_links):
            cuts.append((match.start(), str(match.lastgroup)))
            count = 0
    return cuts
