"""The role of a figure or a stop in its clause: departure or arrival, low or high, step or whole."""

from tools_env.judge.facts import cues
from tools_env.judge.facts.figures import Span
from tools_env.judge.facts.names import phrase
from tools_env.judge.facts.reading import Reading
from tools_env.judge.facts.records import Cell


def find_roles(reading: Reading, at: int) -> dict[Span, str]:
    """The role of each figure of a clause whose wording is plain."""
    clause, roles = reading.clauses[at], dict[Span, str]()
    for kind in cues.ROLES:
        if not (figures := clause.of_kind(kind)):
            continue
        found = _cued_roles(reading, at, kind)
        if len(figures) == 2 and len(found) != 2:
            found = _ends_of_a_range(clause.text, figures[0], figures[1], reading.cells(at, kind))
        if len(found) == len(figures):
            roles |= dict(zip(figures, found, strict=True))
    return roles


def _cued_roles(reading: Reading, at: int, kind: str) -> list[str]:
    """The roles that the clause's own words give, or else those of the clause before."""
    clause, choice = reading.clauses[at], cues.ROLES[kind]
    end = clause.of_kind(kind)[-1].end
    text = (
        clause.text[:end] if kind == "time" and cues.TRAILING_WORDS.match(clause.text, end) else clause.text
    )
    if kind == "temperature" and (bounds := cues.BOUNDS.meanings(text)):
        return bounds if cues.NEGATION.search(reading.wording(at)) else []
    text = cues.NOT_UNTIL.sub(r"\1", text)
    if cues.NEGATION.search(text):
        return []
    if (found := choice.meanings(text)) or not at:
        return found
    before = reading.clauses[at - 1].text
    names_a_day = reading.subjects[at].days != reading.subjects[at - 1].days
    if kind == "temperature" and names_a_day and cues.NO_VERB.fullmatch(cues.DAYS.without(text)):
        return [] if cues.NEGATION.search(before) else choice.meanings(before)
    # "As the crow flies, it is 120 m". Other roles do not carry: "after a cool night, it reaches 12°C".
    is_straight = choice.meanings(reading.wording(at)) == ["straight"]
    return ["straight"] if is_straight and not reading.clauses[at - 1].figures else []


def _ends_of_a_range(text: str, first: Span, last: Span, cells: list[Cell]) -> list[str]:
    """The roles of the two ends of one record's range, such as 08:20 to 10:15, or of a table's row."""
    is_range = cues.RANGE.fullmatch(text, first.end, last.start) or "|" in text
    if not is_range or len(cells) != 2 or cells[0].record is not cells[1].record:
        return []
    if first.figure.kind == "temperature":
        return ["low", "high"] if first.figure.value < last.figure.value + 1 else []  # °F is rounded.
    return [cell.role for cell in cells] if first.figure.kind == "time" else []


def fitting(reading: Reading, at: int, cells: list[Cell], role: str) -> list[Cell]:
    """Those of the subject's cells that the clause's wording allows."""
    clause, subject = reading.clauses[at], reading.subjects[at]
    cells = [cell for cell in cells if not cell.role or cell.role != cues.OPPOSITES.get(role)]
    if not any(cell.mode and (not subject.cells or cell in subject.cells) for cell in cells):
        return cells
    if role == "straight":
        return [cell for cell in cells if not cell.mode] or cells
    text = clause.text if clause.opening == "conjunction" else reading.wording(at)
    modes = cues.MODES.meanings(text) if len(clause.figures) == 1 or not clause.mentions else []
    is_travelled = subject.modes and clause.opening != "bracket" and not cues.AWAY.search(clause.text)
    if modes or role == "route" or (is_travelled and not clause.mentions):
        cells = [cell for cell in cells if cell.mode or cell.role]
    if not role:  # How far along a stop lies is not the length of the route, unless the stop is named.
        named = reading.named_in_sentence(at)
        cells = [cell for cell in cells if cell.role != "along" or cell in named or not clause.mentions]
    if role == "route" or cues.WHOLE.search(clause.text) or cues.JOURNEY.search(clause.text):
        return [cell for cell in cells if not cell.is_step and cell.role != "along"]
    if len(modes) == 1 and any(cell.is_step and cell.mode in modes for cell in cells):
        return [cell for cell in cells if cell.mode in modes]
    return cells


def wrong_stops(reading: Reading, at: int) -> list[str]:
    """The stop at which a ride starts, said to be where it ends, or the reverse."""
    clause = reading.clauses[at]
    rides = [ride for record in reading.sources.catalogue.records for ride in record.rides]
    starts, ends = ({phrase(ride[side]) for ride in rides} for side in (0, 1))
    if not (stops := [name for name in clause.names if phrase(name) in starts | ends]):
        return []
    sequel = (each.text for each in reading.clauses[at + 1 : at + 2] if cues.WHERE.match(each.text))
    actions = cues.STOPS.meanings(clause.text + "".join(sequel))
    if len(stops) == 2 and not actions and cues.FROM_TO.search(clause.text):
        actions = ["board", "alight"]
    is_walked_to = cues.MODES.meanings(clause.text) == ["walking"] and cues.UP_TO_A_NAME.search(clause.text)
    if is_walked_to and clause.figures and clause.names == stops and not actions:
        # One walks to a stop to board there, unless it is the user's own destination.
        actions = [] if reading.sources.given.has_name(stops[0]) else ["board"]
    if len(actions) != len(stops):
        return []
    wrong = {"board": ends - starts, "alight": starts - ends}
    return [name for name, action in zip(stops, actions, strict=True) if phrase(name) in wrong[action]]
