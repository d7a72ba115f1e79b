"""`map_compute_routes`, answered by Amap."""

import datetime
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.live.amap.api import Api
from tools_env.live.amap.gcj02 import to_amap
from tools_env.live.amap.replies import Directions, Path
from tools_env.live.errors import ServiceError
from tools_env.tools.compute_routes import ComputeRoutes
from tools_env.world.geo import Point

_MAX_WAYPOINTS = 16
_TRAFFIC_LASTS = datetime.timedelta(minutes=30)
_STRATEGIES = {  # Without, and with, a way round jams.
    None: (32, 33),
    "prefer_highways": (34, 39),
    "avoid_highways": (35, 40),
    "avoid_tolls": (36, 41),
    "prefer_main_roads": (37, 44),
    "avoid_highways+avoid_tolls": (42, 43),
}


async def compute(api: Api, request: ComputeRoutes, now: datetime.datetime) -> str:
    """A mode that has no route gets a line that says why, unless none has one."""
    stops = await api.points(request.origin, *request.intermediates, request.destination)
    lines, refusals = [], []
    for mode in request.modes:
        try:
            lines.append(await _describe(api, request, mode, stops, now))
        except ServiceError:
            raise
        except RefusalError as refusal:
            lines.append(text.line(mode, f"no route: {refusal}"))
            refusals.append(refusal)
    if len(refusals) == len(lines):
        raise refusals[0]
    return "\n".join(lines)


async def path(api: Api, mode: str, stops: Sequence[Point], **options: Any) -> Path:
    """Amap's first choice. Only driving takes more than two stops."""
    origin, *waypoints, destination = map(to_amap, stops)
    options = {"show_fields": "cost", "waypoints": ";".join(waypoints) or None} | options
    address = f"/v5/direction/{'transit/integrated' if mode == 'transit' else mode}"
    route = (await api.http.get(address, Directions, origin=origin, destination=destination, **options)).route
    if not (paths := route.paths or route.transits):
        raise RefusalError(f"Amap finds no {mode} route")
    return paths[0]


async def _describe(
    api: Api, request: ComputeRoutes, mode: str, stops: Sequence[Point], now: datetime.datetime
) -> str:
    notes = []
    if mode == "driving":
        parts = await _driving(api, request, stops, now)
        notes += ["live traffic"] * request.traffic_aware
    elif mode == "transit":
        if request.arrival_time:
            raise RefusalError("Amap plans transit from a departure_time, not an arrival_time")
        parts = await _transit(api, stops, request.departure_time or now)
        notes += ["; ".join(leg for part in parts for leg in _legs(part)) or "legs unknown"]
    elif mode in ("walking", "bicycling"):
        parts = [await path(api, mode, ends) for ends in itertools.pairwise(stops)]
    else:
        raise RefusalError(f"Amap's routes have no {mode} mode: use driving")
    return request.line(
        mode, sum(part.distance for part in parts), sum(part.seconds for part in parts), *notes
    )


async def _driving(
    api: Api, request: ComputeRoutes, stops: Sequence[Point], now: datetime.datetime
) -> list[Path]:
    time = request.departure_time or request.arrival_time or now
    if request.traffic_aware and abs(time - now) > _TRAFFIC_LASTS:
        raise RefusalError("Amap knows only the traffic now: leave out traffic_aware or the time")
    strategy = _STRATEGIES[request.preference][request.traffic_aware]
    chunks = [stops[at : at + _MAX_WAYPOINTS + 2] for at in range(0, len(stops) - 1, _MAX_WAYPOINTS + 1)]
    return [await path(api, "driving", chunk, strategy=strategy) for chunk in chunks]


async def _transit(api: Api, stops: Sequence[Point], time: datetime.datetime) -> list[Path]:
    """Each part sets out when the one before it arrives."""
    parts = []
    for ends in itertools.pairwise(stops):
        city1, city2 = [(await api.district(end)).citycode for end in ends]
        when = {"date": time.date().isoformat(), "time": f"{time.hour}-{time:%M}"}
        parts.append(await path(api, "transit", ends, city1=city1, city2=city2, nightflag=1, **when))
        time += datetime.timedelta(seconds=parts[-1].seconds)
    return parts


def _legs(part: Path) -> Iterator[str]:
    for segment in part.segments[:20]:
        if segment.walking and segment.walking.distance:
            yield f"walk {text.distance(segment.walking.distance)}"
        buses = segment.bus.buslines[:1] if segment.bus else ()  # The rest are alternatives.
        for ride in filter(None, [*buses, segment.railway]):
            name = re.sub(r"\(.*--.*\)$", "", ride.name)  # A line's name ends with its termini.
            yield f"{name} from {ride.departure_stop.name} to {ride.arrival_stop.name}"
        if segment.taxi and segment.taxi.distance:
            yield f"taxi {text.distance(segment.taxi.distance)}"
