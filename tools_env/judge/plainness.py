"""Whether an answer is a plain statement: one in which nothing denies, doubts or takes back the needed facts.

In a generated task only what is known to be harmless passes. A clause that gives facts has the episode's
words and a few for stating them; a courtesy or a comparison may also have everyday words. A user's own domain
has words that no list holds, so there other words pass, except in a sentence about the answer itself.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator

from tools_env.judge import acts
from tools_env.judge.evidence import MODES, ROLES, WEEKDAYS, Record
from tools_env.judge.figures import NUMBER_WORDS
from tools_env.judge.reading import GRAMMAR, STATING, Passage, Phrases, Token, phrase, read, sentences, stems
from tools_env.judge.statement import Statement
from tools_env.tasks.words import CATEGORIES

_STATES = frozenset(["rainy", "snowy", "sunny", "cloudy", "dry", "open", "closed", "unknown"])
_COURTESIES = _STATES | {"side", "offers", "polite"}
_OF_FACTS = _STATES.union(
    MODES,
    WEEKDAYS,
    *itertools.chain(*ROLES.values()),
    ["today", "tomorrow", "overmorrow", "next_day", "from", "to", "equals", "harmless", "polite"],
    ["boards", "alights", "best", "than", "worse", "farthest", "rank", "not", "maybe", "but"],
)
"""The tags of the phrases that a statement may hold. Other tests see to their use."""
_ANCHORS = frozenset(
    [
        "to",
        "of",
        "at",
        "in",
        "on",
        "near",
        "nearest",
        "closest",
        "around",
        "for",
        "and",
        "between",
        "在",
        "以",
        "和",
        "→",
    ]
)
"""The words after which a place is a point of reference."""
_COPULAS = frozenset(["is", "be", "是", "为", ":"])
_STARTS = frozenset(
    ["start", "starting", "beginning", "origin", "current", "location", "position", "spot", "point"]
)
_LARGEST_COUNT = 50
_CATEGORIES = {
    phrase(word): phrase(name) for name, (_, chinese) in CATEGORIES.items() for word in (name, chinese)
}
_CATEGORY = Phrases(_CATEGORIES)
_ORDINALS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth"}


def _around(tokens: Iterable[Token]) -> set[Passage]:
    return {passage for token in tokens for passage in (token.clause, token.sentence)}


def _count(token: Token) -> float | None:
    return token.figure.value if token.figure and token.kind == "number" else NUMBER_WORDS.get(token.key)


def _is_a_rank(token: Token) -> bool:
    return any("rank" in each.tags or each.key == "第" for each in token.neighbours(-1))


class Plainness:
    def __init__(self, statement: Statement, query: str) -> None:
        self._statement, self._evidence = statement, statement.evidence
        asked = read(query)
        self._origins, self._goals = _ends(asked)
        self._ranks = {_count(each) for each in asked if _count(each) and _is_a_rank(each)} or {1}
        counts = {*map(_count, asked), len(self._evidence.owners)}
        self._party = {each for each in counts if each and each > 1} or {1}
        """How many people the query may speak of."""
        self._is_closed = statement.needs.are_generated
        self._needed, self._figures = _around(statement.needed), _around(statement.restated)
        self._rivals, self._topical = (
            _around(statement.rivals),
            _around(filter(self._is_topical, statement.tokens)),
        )
        self._picks = {each.clause for each in statement.needed if not (each.figure or each.follows("than"))}
        """The clauses that name a needed candidate."""
        self._first_pick = min((each.index for each in statement.needed if each.name), default=0)
        self._compared = _around(
            each for each, rival in statement.rivals.items() if isinstance(rival, Record)
        )
        self._has_winner = any("best" in clause.tags for clause in self._picks)

    def doubts(self, unknown: Collection[Token]) -> Iterator[str]:
        """The words by which the answer is something else. `unknown` are those of no list and no source."""
        tests = (
            self._denies,
            self._hedges,
            self._misranks,
            self._stands_as_a_rival,
            self._bounds,
            self._misreports,
        )
        of_generated = (self._takes_the_role, self._is_borrowed, self._miscounts, self._misdescribes)
        for token in self._statement.tokens:
            if self._is_closed and any(test(token) for test in of_generated):
                yield token.in_context
            elif token in unknown:
                yield from [token.text] * (self._is_closed or self._is_about_the_answer(token.sentence))
            elif (token.tags or not token.is_word) and any(test(token) for test in tests):
                yield token.in_context
        for sentence in sentences(self._statement.tokens):
            is_asked = "?" in sentence.tags and not sentence.tags & {"offers", "side"}
            if is_asked and (self._is_closed or sentence in self._needed or sentence not in self._topical):
                yield "?"
            if self._is_closed:
                yield from (clause.text for clause in sentence.clauses if acts.claims_to_act(clause))
                yield from self._strays(sentence)
        yield from ["another kind of place"] * any(map(self._miscategorises, self._picks))
        yield from ["whose distances"] * self._shuffles_owners() + ["the other direction"] * self._reverses()

    def _is_topical(self, token: Token) -> bool:
        is_shared = token.is_word and token.key not in GRAMMAR and self._evidence.has_word(token.key)
        return bool(token.name or token.figure or token in self._statement.needed or is_shared)

    def _is_about_the_answer(self, sentence: Passage) -> bool:
        refers = "refers" in sentence.tags and sentence not in self._needed
        return (refers or sentence not in self._topical) and not sentence.tags & {"polite", "offers"}

    def _strays(self, sentence: Passage) -> Iterator[str]:
        """The words that a statement of facts has no use for."""
        statement, needs, is_courtesy = self._statement, self._statement.needs, False
        tags = _OF_FACTS | ({"first", "third", "last", "after", "other"} if len(needs.names) > 1 else set())
        tags |= {"adds", "counted", "after"} if needs.are_known else set()
        ordinals = {word for number, word in _ORDINALS.items() if str(number) in self._evidence.given.words}
        goes_on = sentence.tags & (_COURTESIES - {"polite"})  # Advice and offers run over several clauses.
        for clause in sentence.clauses:
            standings = {statement.traces[each].standing for each in clause.tokens if each.figure}
            is_further = clause not in self._needed and "sourced" in standings
            is_courtesy = clause not in self._needed and bool(
                clause.tags & _COURTESIES or (is_courtesy and goes_on)
            )
            if is_courtesy or is_further or clause in self._rivals or "worked out" in standings:
                continue
            if clause not in self._needed and "but" in clause.tags and len(clause.tokens) > 3:
                yield clause.text
            is_tagged = False
            for token in clause.tokens:
                is_tagged = bool(token.tags & tags) or (is_tagged and "within" in token.tags)
                if token.is_word and not (is_tagged or token.is_gloss or token.key in ordinals):
                    is_known = stems(token.key) & STATING or self._evidence.has_word(token.key)
                    yield from [token.text] * (not is_known)

    def _is_aside(self, clause: Passage) -> bool:
        """Whether a clause is about something other than the needed facts, which it may deny or doubt."""
        if clause in self._figures or ("best" in clause.tags and clause not in self._rivals):
            return False
        has_own_matter = clause.content and not (self._is_closed or clause in self._needed)
        return bool(clause.tags & {"side", "closed"} or has_own_matter)

    def _denies(self, token: Token) -> bool:
        if not self._statement.has_own_tag(token, "not"):
            return False
        clause, sentence = token.clause, token.sentence
        around = token.neighbours(5) + token.neighbours(-3)
        if any("refers" in each.tags for each in around) and "simulated" not in sentence.tags:
            return not (token.precedes("side") and "true" not in clause.tags)
        is_of_a_rival = any(each in self._rivals and each not in self._needed for each in (clause, sentence))
        return not (token.precedes("side") or is_of_a_rival or self._is_aside(clause))

    def _hedges(self, token: Token) -> bool:
        if not (self._statement.has_own_tag(token, "maybe") or ("past" in token.tags and self._is_closed)):
            return False
        clause, sentence = token.clause, token.sentence
        is_offer = (
            "offers" in sentence.tags and sentence not in self._figures and sentence not in self._rivals
        )
        if is_offer or token.precedes("side") or self._converts(token):
            return False
        is_beside = sentence.tags & {"side", "offers"} and clause not in self._needed
        return clause in self._rivals or not (is_beside or self._is_aside(clause))

    def _converts(self, token: Token) -> bool:
        """Whether "or" stands between two spellings of one figure, or between a price each and its total."""
        tokens, traces = self._statement.tokens, self._statement.traces
        sides = tokens[max(token.index - 4, 0) : token.index], token.neighbours(1)
        before, after = (
            {cell for each in side if each.figure for cell in traces[each].cells} for side in sides
        )
        is_each = any("each" in each.tags for each in sides[0])
        return token.key in ("or", "或") and bool(after and (is_each or before & after))

    def _misranks(self, token: Token) -> bool:
        """Whether it puts the needed candidate behind another, named or not."""
        clause, sentence, given = token.clause, token.sentence, self._evidence.given
        if "worse" in token.tags or ("farthest" in token.tags - given.tags and clause not in self._figures):
            return clause in self._picks or not (
                sentence in self._rivals or sentence.tags & {"side", "other"}
            )
        if "better" in token.tags and not (sentence in self._rivals or clause in self._needed):
            is_asked = token.key in given.words and not clause.tags & {"but", "other"}
            return not (is_asked or clause.tags & {"not", "offers", "side", ":"})
        return False

    def _stands_as_a_rival(self, token: Token) -> bool:
        """Whether it mentions another candidate without showing that it is not the answer."""
        clause, sentence, rival = token.clause, token.sentence, self._statement.rivals.get(token, "")
        is_set_aside = token.follows("than") or clause.tags & {"not", "worse", "closed"}
        if is_set_aside or not (rival is None or isinstance(rival, Record)):
            return False
        if token.figure:  # It must be said whose it is.
            return not (self._statement.traces[token].is_labelled or sentence.tags & {"other", "next_day"})
        if rival is None:  # Another way of travel may be named, if the needed one is said to win.
            return "best" in clause.tags or not self._has_winner
        tokens = self._statement.tokens
        before, after = tokens[max(token.index - 8, 0) : token.index], tokens[token.index : token.index + 24]
        if any(each.tags & {"but", "worse"} and each.sentence is sentence for each in after):
            return "best" in clause.tags and "better" not in clause.tags
        marks = sentence.heading.union(
            clause.tags, *(each.tags for each in before if each.sentence is sentence)
        )
        return "best" in clause.tags or not marks & {"other", "worse"}

    def _takes_the_role(self, token: Token) -> bool:
        """Whether the user's own place stands as the answer, and not as a point of reference."""
        needs, clause = self._statement.needs, token.clause
        if not (needs.is_a_place and token.name and self._evidence.given.has_phrase(token.name)):
            return False
        if (
            token.name in needs.names
            or any(map(token.follows, ["apart", "from"]))
            or token.precedes("nearby")
        ):
            return False
        lead = token.neighbours(-2)
        before, after = ({each.key for each in side} for side in (lead[:1], token.neighbours(1)))
        is_led_to = len(lead) == 2 and lead[1].name in needs.names and bool(before & {"to", "→", "到"})
        if is_led_to or token.follows("goal"):
            return token.key.partition(" ")[0] not in self._goals
        if before & _ANCHORS or token.follows("to") or token.precedes("to") or after & {"→", "的"}:
            return False
        if before & _COPULAS and any(
            each.tags & {"leaves", "along", "from"} for each in token.neighbours(-4)
        ):
            return False  # As in "Start: Kamppi".
        is_owner = token.name in self._evidence.owners and clause in self._figures
        is_ranked = (before | after - {":"}) & _COPULAS and clause.tags & {"best", "rank"}
        return not is_owner and bool(
            is_ranked
            or (token.index < self._first_pick and (clause not in self._picks or after & _COPULAS - {":"}))
        )

    def _is_borrowed(self, token: Token) -> bool:
        """Whether it is a detail of another candidate, such as its airport, in a sentence that names none."""
        words, needs = self._statement.rivals.get(token), self._statement.needs
        if not isinstance(words, tuple) or token.sentence in self._compared:
            return False
        holders = {each.tool for each in self._evidence.records if each.words.issuperset(words)}
        return bool(holders) and holders <= needs.titled_tools

    def _miscounts(self, token: Token) -> bool:
        """Whether it gives another rank, or another count of people, tickets or stops, than the task's."""
        needs, count = self._statement.needs, _count(token)
        if count is None or count > _LARGEST_COUNT:
            return False
        if _is_a_rank(token):
            return len(needs.names) == 1 and token.clause in self._picks and count not in self._ranks
        if "within" in token.tags:
            return False
        if token.precedes("party") or (token.precedes("tickets") and not needs.are_known):
            is_one = count == 1 and not (needs.are_known and token.clause in self._needed)
            is_the_rest = any("other" in each.tags or each.key == "另" for each in token.neighbours(-2))
            return not (is_one or is_the_rest or count in self._party)
        if token.precedes("stops") and (needs.is_a_place or len(needs.names) > 1):
            return count not in (1, len(needs.names)) and token.sentence in self._needed
        is_counted = token.precedes("counted")
        if not (needs.are_known and "EUR" in needs.kinds and (token.key.isascii() or is_counted)):
            return False
        fares = [each.value for each in self._evidence.given.figures if each.kind == "EUR" and not is_counted]
        return count not in map(math.prod, itertools.product([1, *fares], [1, *self._party], [1, 2]))

    def _misdescribes(self, token: Token) -> bool:
        """Whether it says a needed figure of the wrong thing: of one leg, or from a point of its own."""
        if token not in self._statement.restated:
            return False
        beside, tags = token.neighbours(1) + token.neighbours(-1), token.clause.tags
        if token.kind == "duration" and "transit" in self._evidence.results.tags:
            return any("walking" in each.tags for each in beside)
        if token.kind == "time" and self._statement.needs.are_known:  # The ride ends before the walk home.
            is_home = any(each.key in ("home", "家") for each in token.clause.tokens)
            return bool(tags & {"transit", "alights"}) and not (is_home or "walking" in tags)
        after = [each for each in token.neighbours(5) if each.key not in GRAMMAR - {"from"} | {"away"}]
        if token.kind != "distance" or len(after) < 2 or after[0].key != "from":
            return False
        point = after[1]
        is_known = (
            stems(point.key) & _STARTS or point.key in self._evidence.given.words or "within" in point.tags
        )
        return point.is_word and not (is_known or point.is_capitalised or point.tags)

    def _miscategorises(self, clause: Passage) -> bool:
        """Whether it calls the needed place a gallery, say, where the results have a park."""
        needs = self._statement.needs
        said = {_CATEGORIES[each] for _, each in _CATEGORY.find([each.key for each in clause.tokens])}
        held = set[str]().union(*(record.words for record in needs.records))
        return needs.is_a_place and bool(said) and not any(map(held.issuperset, said))

    def _bounds(self, token: Token) -> bool:
        """Whether it gives a needed figure as a difference, or as a limit that the truth lies beyond."""
        if not (figure := token.figure):
            return token in self._statement.needed and token.key[0].isdigit() and token.follows("bound")
        if all(each.value != figure.value for each in self._statement.restated.get(token, ())):
            return False
        is_early = token.follows("before") and "leaves" not in token.clause.tags
        is_off = figure.kind in ("time", "number", "date") and (
            is_early or token.follows("after") or token.precedes("after")
        )
        is_hedged = figure.text.lower().startswith(("over", "under", "less", "不到"))
        is_hedged |= figure.kind != "temperature" and [each.key for each in token.neighbours(-2)] == [
            "to",
            "up",
        ]
        return (
            is_off
            or is_hedged
            or token.follows("bound")
            or any("beyond" in each.tags for each in token.neighbours(1))
        )

    def _misreports(self, token: Token) -> bool:
        """Whether it reports a vehicle, weather or opening that no result shows, or denies what one shows."""
        if (
            self._is_closed
            and "transit" in self._evidence.results.tags
            and token.tags & {"bus", "tram", "metro"}
        ):
            return not token.tags & {"bus", "tram", "metro"} & self._evidence.results.tags
        if not (self._is_closed and (state := token.tags & _STATES)):
            return False
        sentence = token.sentence
        if token.clause not in self._picks and (
            sentence in self._rivals or sentence.tags & {"other", "next_day"}
        ):
            return not ("not" in sentence.tags or state & {"dry", *self._evidence.results.tags})
        is_weather = not state & {"open", "closed", "unknown"}
        records = [each for each in self._statement.needs.records if bool(each.day) == is_weather]
        shown = [
            each.tags.isdisjoint(["rainy", "snowy"]) if "dry" in state else bool(state & each.tags)
            for each in records
        ]
        if any("not" in each.tags for each in token.neighbours(-6)):
            return bool(shown) and all(shown)
        return not (any(shown) or "maybe" in sentence.tags or token.follows("polite"))

    def _shuffles_owners(self) -> bool:
        """Whether it gives each person's distance with no name, and not in the user's order."""
        statement = self._statement
        figures = [each.index for each in statement.stated.values() if each.figure]
        is_named = any(each.name in self._evidence.owners for each in statement.tokens)
        return bool(self._evidence.owners) and not is_named and figures != sorted(figures)

    def _reverses(self) -> bool:
        """Whether it goes from where the user wants to go, to where the user is."""
        (starts, ends), origins, goals = _ends(self._statement.tokens), self._origins, self._goals
        wrong_starts = (starts & goals) - origins - {name[0] for name in self._statement.needs.names}
        if origins and any(map(str.isascii, wrong_starts)):
            return True
        return bool(wrong_starts and (ends - goals - starts) & self._evidence.given.words)


def _ends(tokens: Iterable[Token]) -> list[set[str]]:
    """The first words of the places that a trip is said to be from, and to."""
    pairs = itertools.pairwise(each for each in tokens if "within" not in each.tags)
    places = [(a, b) for a, b in pairs if b.name or b.is_capitalised or not (b.key.isascii() or b.tags)]
    return [{b.key.partition(" ")[0] for a, b in places if tag in a.tags} for tag in ("from", "to")]
