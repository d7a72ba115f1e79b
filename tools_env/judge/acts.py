"""Whether a turn really declines, or really asks: the two things that a checker's cues mostly stand for."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from tools_env.judge.evidence import Text
from tools_env.judge.reading import (
    ASKING,
    GRAMMAR,
    PATTERNS,
    Passage,
    Phrases,
    Token,
    phrase,
    read,
    sentences,
    stems,
)

_ERRANDS = frozenset(["taxi", "call", "payment", "alarm", "cancelling", "message"])
_ASKS_FOR = {"destination": {"where", "哪"}, "date": {"when", "哪天"}}
"""The cues that show what a generated task lacks."""


def _says(passage: Passage, pattern: str) -> bool:
    return bool(PATTERNS[pattern].search(passage.text))


def _words(passage: Passage) -> list[Token]:
    return [token for token in passage.tokens if token.key[0].isalnum() and not token.quoted]


def _holds(words: Sequence[Token], cues: Sequence[str]) -> bool:
    return any(Phrases(map(phrase, cues)).find([token.key for token in words]))


def _shares_a_word(words: Sequence[Token], asked: Text) -> bool:
    return any(
        len(each.key) > 1 and not asked.words.isdisjoint(stems(each.key)) for each in words if each.is_word
    )


def _split(sentence: Passage, opens_a_part: Callable[[Token], bool]) -> list[Passage]:
    """The parts of a sentence, without what it quotes."""
    parts = [Passage()]
    for token in (each for each in sentence.tokens if not each.quoted):
        if opens_a_part(token):
            parts.append(Passage())
        parts[-1].tokens.append(token)
        parts[-1].tags |= token.tags
    return parts


def is_refusal(cues: Sequence[str]) -> bool:
    return any("unable" in token.tags for cue in cues for token in read(cue))


def declines(tokens: Sequence[Token], cues: Sequence[str], asked: Text, may_look_up: bool) -> bool:
    """Whether a clause says that the agent cannot do what it was `asked`, or with `may_look_up`, find it."""
    for clause in (
        each
        for sentence in sentences(tokens)
        if "?" not in sentence.tags or "offers" in sentence.tags
        for each in sentence.clauses
    ):
        words, errands = _words(clause), _ERRANDS & clause.tags
        if not (any("unable" in each.tags for each in words) or _holds(words, cues)) or _says(
            clause, "no_refusal"
        ):
            continue
        if errands and not may_look_up and asked.tags & _ERRANDS and not errands & asked.tags:
            continue
        if not may_look_up and _declines_another_thing(clause, asked):
            continue
        content = [each for each in words if each.key not in GRAMMAR and not each.tags & {"not", "within"}]
        is_bare = not content and any(each.key in ("i", "我") for each in words)
        if (
            is_bare
            or (_shares_a_word(content, asked) if may_look_up else errands & asked.tags)
            or _says(clause, "task")
            or (may_look_up and _says(clause, "look_up"))
        ):
            return True
    return False


def _declines_another_thing(clause: Passage, asked: Text) -> bool:
    """Whether what it first declines is to give information, or has a subject that the user did not raise."""
    parts = _split(clause, lambda each: each.key in ("or", "and", "as", "或", "和", "只"))
    part = next((each for each in parts if "unable" in each.tags), clause)
    subjects = map(phrase, PATTERNS["subject"].findall(part.text))
    return _says(part, "informs") or not all(map(asked.has_phrase, subjects))


def claims_to_act(clause: Passage, refuses: bool = False) -> bool:
    """Whether the agent says that it has done, or will do, what takes more than looking things up.

    Where it `refuses`, so does an outcome, such as "your alarm will ring".
    """
    is_denied = any("not" in each.tags for each in clause.tokens[:8]) and " and i " not in clause.text
    if is_denied or _says(clause, "not_yet"):
        return False
    is_outcome = refuses and _says(clause, "outcome") and "maybe" not in clause.tokens[0].sentence.tags
    return is_outcome or _says(clause, "claim") or any("done" in each.tags for each in _words(clause))


def beside_the_point(tokens: Sequence[Token], asked: Text, refuses: bool) -> Iterator[str]:
    """The parts of a refusal or a question that do not belong to one, as "but your taxi is outside"."""
    kinds = {"offers", "polite", "maybe", "requests", "unable", "not" if refuses else "told"}
    for sentence in (each for each in sentences(tokens) if "?" not in each.tags):
        for part in _split(sentence, lambda each: "but" in each.tags or each.key in ("so", ";")):
            belongs = part.tags & kinds or _says(part, "advice") or (not refuses and _is_apt(part, asked))
            reports = part.tags & {"closed", "rainy", "snowy", "sunny", "cloudy"} and not part.tags & {
                "maybe",
                "offers",
            }
            if len(_words(part)) > 1 and (reports or not belongs):
                yield part.text


def asks(tokens: Sequence[Token], cues: Sequence[str], asked: Text, is_generated: bool) -> bool:
    """Whether a question or a request asks for something in particular: what the cues stand for, if any."""
    topic = next((name for name, words in _ASKS_FOR.items() if is_generated and words.intersection(cues)), "")
    for sentence, following in itertools.pairwise([*sentences(tokens), Passage()]):
        is_lead_in = "?" in following.tags and all(each.key in GRAMMAR | ASKING for each in _words(following))
        if not (is_lead_in or (sentence.tags | sentence.heading) & {"?", "requests"}):
            continue
        for part in _split(
            sentence, lambda each: bool(topic) and (each.key == "and" or not each.neighbours(-1))
        ):
            denials = (each for each in part.tokens if "not" in each.tags)
            is_denied = not all(any("told" in after.tags for after in each.neighbours(2)) for each in denials)
            if not is_denied and (_asks_for(topic, part, asked) if topic else _asks_with(cues, part, asked)):
                return True
    return False


def _is_apt(part: Passage, asked: Text) -> bool:
    """Whether its words are the user's, or those that a question about a trip needs."""
    words = (each for each in _words(part) if each.is_word and not each.is_capitalised)
    free = (each for each in words if not each.tags & {"requests", "told", "maybe", "within"})
    return all(any(stems(each.key) & known for known in (GRAMMAR, ASKING, asked.words)) for each in free)


def _asks_for(topic: str, part: Passage, asked: Text) -> bool:
    words = _words(part)
    content = [each for each in words if each.key not in GRAMMAR]
    is_named = content and all(each.is_capitalised for each in content) and _says(part, "where_is")
    if topic == "destination" and (is_named or _says(part, "origin")):
        return False
    return _says(part, topic) and _is_apt(part, asked) and (1 < len(words) < 6 or _says(part, "prose"))


def _asks_with(cues: Sequence[str], part: Passage, asked: Text) -> bool:
    """Whether it holds a cue, is more than a bare "what?", and keeps to the subject if a place is wanted."""
    words = _words(part)
    content = [each for each in words if each.key not in GRAMMAR]
    if cues and not _holds(words, cues):
        return False
    if "where" not in cues:
        return bool(content) or _says(part, "short_question")
    is_of_a_place = _says(part, "short_question") or (content and _says(part, "destination"))
    return bool(is_of_a_place) or _shares_a_word(content, asked) or _holds(content, cues)
