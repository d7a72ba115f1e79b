"""Whether a place is open, by its OpenStreetMap `opening_hours`."""

import datetime
import functools
import re

from opening_hours import OpeningHours, ParserError, State  # type: ignore[attr-defined]

from tools_env.world.geo import Point
from tools_env.world.places.place import Place

_DAY = datetime.timedelta(days=1)
_LOCAL = re.compile(r"\b(PH|sunrise|sunset|dawn|dusk)\b", re.IGNORECASE)
_COMMENT = re.compile(r'(\b(?:open|closed|off|unknown)\s*)?("[^"]*")(\s*:)?', re.IGNORECASE)


def field(place: Place, now: datetime.datetime) -> str:
    """The place's hours as a result gives them, with the holidays and the sun of its position."""
    return describe(place.hours, now, place.point)


def is_open(place: Place, now: datetime.datetime) -> bool:
    """Whether it is known to be."""
    return field(place, now).startswith("open")


def is_valid(hours: str) -> bool:
    return _parse(hours, None) is not None


def describe(hours: str, now: datetime.datetime, point: Point | None = None) -> str:
    """`open now (10:00-18:00)`, `closed now (...)`, `closed today` or `hours unknown`.

    Without a `point` no day is a holiday, and the sun is up from 07:00 to 19:00.
    """
    # The first use of a position loads the world's borders and time zones, so only rules that need it get it.
    if not (parsed := _parse(hours, point if _LOCAL.search(hours) else None)):
        return "hours unknown"
    midnight = datetime.datetime.combine(now.date(), datetime.time())
    intervals = list(parsed.intervals(midnight, midnight + _DAY))
    spans = [
        (start.replace(tzinfo=None), end.replace(tzinfo=None))
        for start, end, state, _ in intervals
        if state == State.OPEN and end
    ]
    is_open = any(start <= now < end for start, end in spans)
    if not is_open and any(state == State.UNKNOWN for _, _, state, _ in intervals):
        return "hours unknown"
    if not spans:
        return "closed today"
    listed = ", ".join(f"{a:%H:%M}-{f'{b:%H:%M}' if b < midnight + _DAY else '24:00'}" for a, b in spans)
    return f"{'open' if is_open else 'closed'} now ({listed})"


@functools.lru_cache(4096)
def _parse(hours: str, point: Point | None) -> OpeningHours | None:
    # A comment with no state, such as "by appointment", means unknown. The library takes it as open.
    hours = _COMMENT.sub(lambda found: found[0] if found[1] or found[3] else f"unknown {found[2]}", hours)
    try:
        return OpeningHours(re.sub("[–—]", "-", hours), coords=point) if hours else None
    except ParserError:
        return None
