"""Which of the needed facts an answer asserts, and which other candidates it mentions."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from tools_env.judge.evidence import MODES, Evidence
from tools_env.judge.figures import Figure
from tools_env.judge.needs import Fact, Needs
from tools_env.judge.reading import Phrases, Token, is_plain, phrase, read
from tools_env.judge.veto import Trace


class Statement:
    """An answer, read against the facts of one right answer and the checker's cues."""

    def __init__(
        self,
        tokens: Sequence[Token],
        traces: dict[Token, Trace],
        evidence: Evidence,
        needs: Needs,
        rounding: float,
    ) -> None:
        self.tokens, self.traces, self.evidence, self.needs = tokens, traces, evidence, needs
        self.restated = {token: found for token in traces if (found := self._restated(token, rounding))}
        """The needed figures that each token gives."""
        self.modes = MODES & {
            tag for group in needs.cues for cue in group for each in read(cue) for tag in each.tags
        }
        cues = [list(self._find_cue(group)) for group in needs.cues]
        self.needed = {token for token in tokens if token.name in needs.names} | set(self.restated)
        self.needed.update(token for found in cues for run in found for token in run)
        self.rivals = dict(self._find_rivals(rounding))
        """The other candidates, each with its record or else with what tells it from the rest."""

        self.said = self._match(lambda token: True)
        """The facts that appear at all."""
        self.stated = self._match(self.asserts)
        """The facts that it asserts, each with where it first does."""
        asserted = (any(self.asserts(run[0]) for run in runs) for runs in cues)
        self.unsaid = [group[0] for group, is_said in zip(needs.cues, asserted, strict=True) if not is_said]

    def asserts(self, token: Token) -> bool:
        """Whether a token is said as the answer: not asked, quoted, offered, denied or compared with."""
        around = [each for each in token.neighbours(2) + token.neighbours(-2) if each not in self.needed]
        if "?" in token.sentence.tags or (
            token.quoted and any(each.quoted and each.is_word for each in around)
        ):
            return False
        if token.figure:  # A term of a sum is not its result.
            return not (self.needs.are_known and any(each.key in "+×÷-" for each in token.neighbours(1)))
        denials = (
            each for each in token.neighbours(8) + token.neighbours(-8) if self.has_own_tag(each, "not")
        )
        is_offered = "offers" in token.clause.tags and "maybe" in token.sentence.tags
        is_origin = {token.name} == self.needs.names and (
            (token.follows("apart") and "best" in token.sentence.tags)
            or (
                self.needs.is_a_place
                and (token.follows("from") or token.follows("apart") or token.precedes("nearby"))
            )
        )
        return not (is_offered or is_origin or token.follows("than")) and all(
            each.precedes("side") for each in denials
        )

    def has_own_tag(self, token: Token, tag: str) -> bool:
        """Whether a token has this tag, in words that are not the checker's or a result's."""
        pairs = ((token.key, each.key) for each in token.neighbours(1))
        return (
            tag in token.tags and token not in self.needed and self.evidence.results.pairs.isdisjoint(pairs)
        )

    def count_rivals(self) -> collections.Counter[str]:
        """How many other candidates it offers for each kind of fact."""
        found = {(token.kind, each) for token, each in self.rivals.items() if each}
        return collections.Counter(kind for kind, _ in found)

    def is_in_order(self) -> bool:
        """Whether names and quantities first appear in the checker's order, and no word says otherwise."""
        names = [token for token in self.stated.values() if token.name]
        figures = [token for token in self.stated.values() if token.figure]
        if any(a.index > b.index for group in (names, figures) for a, b in itertools.pairwise(group)):
            return False
        for at, name in enumerate(names):
            is_alone = sum(each.name in self.needs.names for each in name.clause.tokens) == 1
            places = {"first": 0, "second": 1, "third": 2, "last": len(names) - 1}
            said = {place for tag, place in places.items() if tag in name.clause.tags}
            if is_alone and said and at not in said and not any(map(self.restated.get, name.clause.tokens)):
                return False
            if (
                _is_put_earlier(name, names[at - 1])
                if at
                else name.follows("before") or name.precedes("last")
            ):
                return False
        for token in (each for each in self.tokens if "earlier" in each.tags and len(names) > 1):
            if not any(each.figure for each in token.neighbours(-1)):
                return False
        for clause in (token.clause for token in figures if token.kind == "time" and names):
            stops = {each.name for each in clause.tokens} & self.needs.names  # The time is the last stop's.
            if names[-1].name not in stops and (stops or "first" in clause.tags):
                return False
        return True

    def _restated(self, token: Token, rounding: float) -> list[Figure]:
        figure, trace = token.figure, self.traces[token]
        is_of_another = trace.is_labelled and self.needs.records.isdisjoint(
            cell.record for cell in trace.cells
        )
        if (
            not figure
            or trace.standing == "misplaced"
            or is_of_another
            or (trace.standing == "given" and trace.cells)
        ):
            return []
        return [
            each
            for each in self.needs.figures
            if (figure.amount == each.amount if each.kind == "number" else figure.restates(each, rounding))
        ]

    def _find_cue(self, group: Sequence[str]) -> Iterator[list[Token]]:
        words = [
            (word, each)
            for each in self.tokens
            for word in ([each.key] if each.is_word else phrase(each.text))
        ]
        for start, cue in Phrases(map(phrase, group)).find([word for word, _ in words]):
            yield [token for _, token in words[start : start + len(cue)]]
        modes = MODES & {tag for cue in group for token in read(cue) for tag in token.tags}
        yield from ([token] for token in self.tokens if token.tags & modes or token.key in group)

    def _match(self, counts: Callable[[Token], bool]) -> dict[Fact, Token]:
        names = [token for token in self.tokens if token.name in self.needs.names and counts(token)]
        found: dict[Hashable, Token] = {token.name: token for token in reversed(names)}
        free = list(filter(counts, self.restated))
        for figure in self.needs.figures:  # One rounded figure does not give two different ones.
            if figure not in found and (fits := [each for each in free if figure in self.restated[each]]):
                found[figure] = min(fits, key=lambda each: len(set(self.restated[each])))
                free.remove(found[figure])
        parts = {fact: fact.figures or (fact.phrase,) for fact in self.needs.facts}
        return {fact: found[keys[0]] for fact, keys in parts.items() if all(key in found for key in keys)}

    def _find_rivals(self, rounding: float) -> Iterator[tuple[Token, Hashable]]:
        needs, evidence = self.needs, self.evidence
        siblings = {
            each.title: each for each in evidence.records if each.tool in needs.titled_tools and each.title
        }
        own_words = set[str]().union(
            *needs.names, *(each.words for each in needs.records if needs.are_generated)
        )
        tools = {
            (each.tool, figure.kind)
            for each in needs.records
            for figure in needs.figures
            if each.holds(figure)
        }
        for token in (each for each in self.tokens if each not in self.needed):
            words = token.name or (token.key,)
            if figure := token.figure:
                trace = self.traces[token]
                is_given = any(figure.restates(each, rounding) for each in evidence.given.figures)
                if figure.kind not in needs.kinds or is_given or trace.standing != "sourced":
                    continue
                records = [cell.record for cell in trace.cells]
                if needs.records.isdisjoint(records):
                    yield from ((token, each) for each in records[:1] if (each.tool, figure.kind) in tools)
                elif not (
                    needs.are_generated or any(cell.roles - {"straight", "route"} for cell in trace.cells)
                ):
                    yield token, figure.value
            elif token.tags & MODES and self.modes:
                yield token, None
            elif needs.names and not evidence.given.has_phrase(words):
                is_name = token.name or (token.is_capitalised and not (token.tags or is_plain(token.key)))
                goes_on = not token.name and any(each.is_capitalised for each in token.neighbours(-1))
                if token.name in siblings:
                    yield token, siblings[token.name]
                elif (
                    is_name
                    and not goes_on
                    and evidence.results.has_phrase(words)
                    and not own_words.issuperset(words)
                ):
                    yield token, words


def _is_put_earlier(name: Token, previous: Token) -> bool:
    """Whether words put a stop ahead of the one named before it, as in "A, after visiting B"."""
    lead = list(itertools.takewhile(lambda each: each.is_word, name.neighbours(-4)))
    if any(each.key == "在" for each in lead[:1]) and any(
        "after" in each.tags for each in name.neighbours(1)
    ):
        return name.clause is previous.clause
    is_overtaking = any("overtakes" in each.tags for each in lead)
    return (is_overtaking or any("from" in each.tags for each in lead[:1])) and (
        name.sentence is previous.sentence or not lead[0].key.isascii()
    )
