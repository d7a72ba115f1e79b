"""The tool `travel_search_flights`."""

import datetime

from tools_env import text
from tools_env.errors import RefusalError
from tools_env.tools.trip_search import TripSearch, listing
from tools_env.world import World
from tools_env.world.gazetteer import Airport


class SearchFlights(TripSearch):
    """Lists direct flights between two cities or airports, with local times and fares."""

    tool = "travel_search_flights"

    def answer(self, world: World, now: datetime.datetime) -> str:
        flights = world.flights

        def find(location: str) -> list[Airport]:
            try:
                return flights.find(location)
            except RefusalError:
                if world.places.named(location) or not (found := world.gazetteer.airports_of_town(location)):
                    raise
                return found

        ends = self.ends(world, find)
        if trips := flights.between(*ends, self.dates):
            return listing(trips)
        if flights.has_route(*ends):
            reason = "the route is flown on other weekdays"
        else:
            hubs = flights.changes(*ends)
            reason = "no direct route" + (f": change at {' or '.join(hubs)}" if hubs else "")
        return text.line("no flights found", reason, *["simulated"] * (not world.sources.air_routes))
