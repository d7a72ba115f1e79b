"""The families of task, a few related ones to a file. To add one, define a `Family` and list it here."""

from tools_env.tasks.families import (
    basics,
    dialogue,
    discovery,
    information,
    modes,
    plans,
    road_trip,
    toolless,
    travel,
)

FAMILIES = {
    "nearest_place": basics.NEAREST_PLACE,
    "route": basics.ROUTE,
    "weather": basics.WEATHER,
    "nearest_then_route": basics.NEAREST_THEN_ROUTE,
    "ranked_place": information.RANKED_PLACE,
    "open_nearby": discovery.OPEN_NEARBY,
    "meeting_place": discovery.MEETING_PLACE,
    "stop_on_route": discovery.STOP_ON_ROUTE,
    "transit_trip": modes.TRANSIT_TRIP,
    "faster_mode": modes.FASTER_MODE,
    "flight": travel.FLIGHT,
    "train": travel.TRAIN,
    "train_or_flight": travel.TRAIN_OR_FLIGHT,
    "weather_plan": plans.WEATHER_PLAN,
    "itinerary": plans.ITINERARY,
    "electric_trip": road_trip.ELECTRIC_TRIP,
    "ask_then_route": dialogue.ASK_THEN_ROUTE,
    "ask_then_weather": dialogue.ASK_THEN_WEATHER,
    "missing_fact": dialogue.MISSING_FACT,
    "arrival_sum": toolless.ARRIVAL_SUM,
    "fare_sum": toolless.FARE_SUM,
    "decline": toolless.DECLINE,
}
