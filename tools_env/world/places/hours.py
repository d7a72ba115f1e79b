"""Whether a place is open, by its OpenStreetMap `opening_hours`."""

import datetime
import functools

from opening_hours import OpeningHours, ParserError, State  # type: ignore[attr-defined]

_DAY = datetime.timedelta(days=1)


def describe(hours: str, now: datetime.datetime) -> str:
    """`open now (10:00-18:00)`, `closed now (...)`, `closed today` or `hours unknown`."""
    if not (parsed := _parse(hours)):
        return "hours unknown"
    midnight = datetime.datetime.combine(now.date(), datetime.time())
    intervals = list(parsed.intervals(midnight, midnight + _DAY))
    if any(state == State.UNKNOWN for _, _, state, _ in intervals):
        return "hours unknown"
    spans = [(start, end) for start, end, state, _ in intervals if state == State.OPEN and end]
    if not spans:
        return "closed today"
    listed = ", ".join(f"{a:%H:%M}-{f'{b:%H:%M}' if b < midnight + _DAY else '24:00'}" for a, b in spans)
    return f"{'open' if any(start <= now < end for start, end in spans) else 'closed'} now ({listed})"


@functools.lru_cache(4096)
def _parse(hours: str) -> OpeningHours | None:
    try:
        return OpeningHours(hours) if hours else None
    except ParserError:
        return None
