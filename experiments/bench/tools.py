"""Times the travel tools: start-up, uncached calls, and cached calls as the agent loop makes them.

python -m experiments.bench.tools [--osm=FILE] [--calls=N]
"""

import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from experiments.common import cli
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.errors import InputError
from tools_env import DataError
from tools_env.world import EMBEDDED_MAP, Sources, World
from tools_env.world.places import SETTLEMENTS

_OSM = flags.DEFINE_string("osm", str(EMBEDDED_MAP), "An OpenStreetMap extract.")
_CALLS = flags.DEFINE_integer("calls", 200, "Uncached calls of each kind.", lower_bound=20)

_ROW = {"time": "2026-06-03T12:00"}
_QUERIES = ("restaurant", "cafe", "hotel", "fuel", "pharmacy", "supermarket", "parking", "酒店")
_MODES = ("driving", "walking", "bicycling", "transit")
_EPISODES = 256

type Call = tuple[str, dict[str, Any]]


def random_calls(world: World, rng: random.Random) -> Iterator[tuple[str, Call]]:
    """Yields one call of each kind, with its label, between places chosen at random from the whole map."""
    a, b, c = (str(place.point) for place in rng.sample(world.places.all, 3))
    towns = [place for place in world.places.all if place.category in SETTLEMENTS] or world.places.all
    query, trip = {"query": rng.choice(_QUERIES)}, {"origin": a, "destination": b}
    yield "map_search_places", ("map_search_places", query | {"center": a})
    for mode in _MODES:
        yield f"map_compute_routes, {mode}", ("map_compute_routes", trip | {"modes": [mode]})
    for mode in _MODES[:2]:
        along = query | {"origin": c, "destination": a, "transport_mode": mode}
        yield f"map_search_along_route, {mode}", ("map_search_along_route", along)
    yield "map_search_central_places", ("map_search_central_places", query | {"origins": [a, b, c]})
    yield "map_search_ranking_list", ("map_search_ranking_list", query | {"region": rng.choice(towns).name})


def toolbox(entry: dict[str, Any]) -> Toolbox:
    return Toolbox(ToolsConfig(servers={"travel": entry}))


async def start_up(call: Call) -> float:
    """Returns the seconds from launching `python -m tools_env` to its first result."""
    command = {"command": sys.executable, "args": ["-m", "tools_env", f"--osm={_OSM.value}"]}
    started = time.perf_counter()
    async with toolbox(command | {"env": dict(os.environ)}) as tools:
        await tools.call(*call, _ROW)
        return time.perf_counter() - started


async def time_uncached(entry: dict[str, Any], calls: list[tuple[str, Call]]) -> None:
    """Prints each kind's latency. Refusals are quick, so they are left out."""
    timings: dict[str, list[float]] = {label: [] for label, _ in calls}
    async with toolbox(entry) as tools:
        for label, call in calls:
            started = time.perf_counter()
            if (await tools.call(*call, _ROW)).ok:
                timings[label].append(1000 * (time.perf_counter() - started))
    print(f"\n{'uncached, through MCP':36}{'median':>10}{'95th':>10}{'answered':>10}")
    for label, each in timings.items():
        cuts = statistics.quantiles(each, n=20, method="inclusive") if each[1:] else [float("nan")] * 19
        print(f"{label:36}{cuts[9]:7.1f} ms{cuts[18]:7.1f} ms{len(each):10}")


async def cached_rate(entry: dict[str, Any], calls: list[Call], each: int) -> float:
    """Returns the calls a second, when many episodes at once each repeat `each` earlier calls."""
    async with toolbox(entry) as tools:
        known = [call for call in calls if (await tools.call(*call, _ROW)).ok]

        async def episode(seed: int) -> None:
            for call in random.Random(seed).choices(known, k=each):
                await asyncio.gather(tools.call(*call, _ROW))  # A task for each call, as in an episode.

        started = time.perf_counter()
        await asyncio.gather(*map(episode, range(_EPISODES)))
        return _EPISODES * each / (time.perf_counter() - started)


async def measure(world: World) -> None:
    rng = random.Random(0)
    labelled = [call for _ in range(_CALLS.value) for call in random_calls(world, rng)]
    calls = [call for _, call in labelled[:200]]
    with tempfile.TemporaryDirectory() as indexes:
        os.environ["TOOLS_ENV_CACHE"] = indexes  # It is empty, so the first start-up has to index the map.
        first, *later = [await start_up(calls[1]) for _ in range(6)]
        print(f"start-up to a first route: {first:.1f} s, then {statistics.median(later):.2f} s once indexed")

        entry = {"python": "tools_env:create_server", "kwargs": {"osm": _OSM.value}}
        await time_uncached(entry | {"kwargs": {"osm": _OSM.value, "cache_size": 0}}, labelled)
        in_loop = await cached_rate(entry | {"cache": True}, calls, 200)
        in_server = await cached_rate(entry, calls, 10)
        print(
            f"\ncached calls a second: {in_loop:,.0f} in the agent loop, {in_server:,.0f} in the server alone"
        )


def main() -> None:
    os.environ.setdefault("FASTMCP_CHECK_FOR_UPDATES", "off")
    try:
        world = World(Sources(osm=Path(_OSM.value).expanduser()))
    except DataError as error:
        raise InputError(str(error)) from None
    asyncio.run(measure(world))


if __name__ == "__main__":
    cli.with_flags(main, __doc__, ["osm", "calls"])
