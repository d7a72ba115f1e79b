"""The tool `travel_search_trains`."""

import datetime

from tools_env import text
from tools_env.tools.trip_search import TripSearch, listing
from tools_env.world import World


class SearchTrains(TripSearch):
    """Lists direct trains between two cities or stations, with local times and fares."""

    tool = "travel_search_trains"

    def answer(self, world: World, now: datetime.datetime) -> str:
        trains = world.trains
        ends = self.ends(world, trains.find, trains.is_station)
        if not (result := listing(trains.between(*ends, self.dates))):
            others = [name for end in ends for name in trains.sisters(end)[:2]]
            notes = [f"not searched: {'; '.join(others)}"] * bool(others) + ["simulated"] * (
                not world.sources.gtfs
            )
            result = text.line("no trains found", "only direct trains are searched", *notes)
        if self.dates[-1] > trains.last_day:
            result += f"\nthe timetable ends on {trains.last_day}"
        return result
