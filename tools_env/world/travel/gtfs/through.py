"""Through trains: trips that one vehicle makes in a row, with its passengers aboard."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator

from tools_env.world.travel.gtfs.schedule import DAY, Schedule

type Onward = dict[int, list[tuple[int, int]]]
"""The trains that each may go on as, with how many service days later."""

# The seconds that a vehicle may stand between two trips of a block, and still be one train.
_WAIT, _WAIT_WITH_ONE_NUMBER = 20 * 60, 3 * 3600


def through_trains(schedule: Schedule) -> Onward:
    """Those that transfers.txt gives, and those of a block that it does not deny."""
    timed = {
        train: (int(schedule.calls["leaves"][calls[0]]), int(schedule.calls["arrives"][calls[-1]]))
        for train in range(len(schedule.trains))
        if len(calls := schedule.calls_of(train)) > 1 and train not in schedule.repeats
    }
    links = {link for link in _in_blocks(schedule, timed) if link[:2] not in schedule.stays}
    for (first, second), stays in schedule.stays.items():
        if stays and first in timed and second in timed:
            links.add((first, second, max(0, math.ceil((timed[first][1] - timed[second][0]) / DAY))))
    onward: Onward = defaultdict(list)
    for first, second, later in sorted(links):
        onward[first].append((second, later))
    return dict(onward)


def _in_blocks(schedule: Schedule, timed: dict[int, tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """Each trip with the next of its block under each service, which may be on the next service day."""
    blocks: dict[str, dict[str, list[tuple[int, int, int]]]] = defaultdict(lambda: defaultdict(list))
    for train, (leaves, _) in timed.items():
        if block := schedule.trains[train].block:
            for later in (0, 1):
                bisect.insort(
                    blocks[block][schedule.trains[train].service], (leaves + later * DAY, train, later)
                )
    for first, (_, arrives) in timed.items():
        for departures in blocks.get(schedule.trains[first].block, {}).values():
            at = bisect.bisect_left(departures, (arrives,))
            for leaves, second, later in departures[at : at + 1]:
                is_one = schedule.trains[first].number == schedule.trains[second].number
                in_time = leaves - arrives <= (_WAIT_WITH_ONE_NUMBER if is_one else _WAIT)
                if in_time and _goes_on(schedule, first, second):
                    yield first, second, later


def _goes_on(schedule: Schedule, first: int, second: int) -> bool:
    """Whether `second` starts where `first` ends, and is not its way back. A ring has no way back."""
    # By name, since a feed need not group a station's platforms.
    there, onward = ([station.name for station in schedule.stations_of(train)] for train in (first, second))
    turns_back = there != onward and (onward[-1] in there or there[0] in onward)
    return there[-1] == onward[0] and not turns_back
