"""Simulated traffic."""

import datetime
import math

_STEP = 600  # Seconds of a trip that meet the same traffic.


def congestion(time: datetime.datetime) -> float:
    """The factor on a motor vehicle's travel time: 1 at night, and up to 1.6 in a weekday's rush hours."""
    hour = time.hour + time.minute / 60
    peaks = {8: 0.5, 12.5: 0.2, 17: 0.6} if time.weekday() < 5 else {13: 0.2}
    return 1 + max(height * math.exp(-(((hour - peak) / 2) ** 2)) for peak, height in peaks.items())


def delayed(seconds: float, time: datetime.datetime, *, arriving: bool) -> float:
    """How long a trip of `seconds` on empty roads takes, if it starts or else ends at `time`."""
    elapsed = 0.0
    while seconds > 0:
        factor = congestion(time + datetime.timedelta(seconds=-elapsed if arriving else elapsed))
        elapsed += min(seconds, _STEP) * factor
        seconds -= _STEP
    return elapsed
