"""The hard families' answers, worked out again by brute force and without the families' own code."""

import datetime
import itertools
import math
import re

import pytest
from opening_hours import OpeningHours

from tools_env.tasks import generate_tasks
from tools_env.tasks.drawing import given_of
from tools_env.world import embedded_world

pytestmark = pytest.mark.anyio


def tasks(family, count=10):
    rows = generate_tasks("train", count, families=[family]) + generate_tasks("heldout", 2, families=[family])
    return [(row, given_of(row), row["check"]["facts"]) for row in rows]


def haversine(a, b):
    lat_a, lon_a, lat_b, lon_b = map(math.radians, [*a, *b])
    h = (
        math.sin((lat_b - lat_a) / 2) ** 2
        + math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    )
    return 2 * 6_371_009 * math.asin(math.sqrt(h))


def named(name):
    (place,) = [place for place in embedded_world().places.all if place.name == name]
    return place


def is_open(place, time):
    try:
        return OpeningHours(place.hours, coords=place.point).is_open(time)
    except Exception:  # No hours, or none that can be read.
        return False


def test_open_nearby_has_every_open_place_in_the_radius_and_leaves_some_out():
    rows = tasks("open_nearby")
    assert {given["center"] is None for _, given, _ in rows} == {True, False}
    for row, given, facts in rows:
        position = tuple(map(float, row["position"].split(",")))
        center = named(given["center"]).point if given["center"] else position
        places = embedded_world().places.matching(given["query"])
        near = {place for place in places if haversine(center, place.point) <= given["radius"]}
        open_now = {place for place in places if is_open(place, datetime.datetime.fromisoformat(row["time"]))}
        assert sorted(facts) == sorted(place.name for place in near & open_now)
        assert near - open_now and open_now - near
        assert len(near) < 10 and str(given["radius"]) in row["query"]


def test_the_meeting_place_is_best_by_its_goal_and_not_by_the_other():
    for _, given, (name, *distances) in tasks("meeting_place"):
        origins = [named(origin).point for origin in given["origins"]]
        places = [place for place in embedded_world().places.all if place.category == given["query"]]
        metres = {place: [haversine(place.point, origin) for origin in origins] for place in places}
        best = {
            "min_max_distance": min(places, key=lambda place: max(metres[place])),
            "total_distance": min(places, key=lambda place: sum(metres[place])),
        }
        winner = best.pop(given["sort_by"])
        assert winner.name == name != best.popitem()[1].name
        assert distances == [f"{round(each / 10) * 10} m" for each in metres[winner]]


async def test_the_itinerary_is_the_quickest_round_within_hours_and_a_quicker_one_is_not(helsinki):
    for _, given, (*order, last_arrival) in tasks("itinerary", 4):
        start, stay = f"{given['date']}T{given['start']}", datetime.timedelta(minutes=given["stay"])
        rounds = []
        for stops in itertools.permutations(given["stops"]):
            leave, in_hours = datetime.datetime.fromisoformat(start), True
            for a, b in itertools.pairwise([given["origin"], *stops]):
                route = await helsinki.route(a, b, modes=["walking"], departure_time=leave.isoformat())
                arrive = datetime.datetime.fromisoformat(route.split("arrive ")[1])
                leave = arrive + stay
                visit = (arrive + datetime.timedelta(minutes=minute) for minute in range(given["stay"]))
                in_hours &= all(is_open(named(b), time) for time in visit)
            rounds.append((arrive, list(stops), in_hours))
        (arrive, stops, _), (later, _, _), *_ = sorted(each for each in rounds if each[2])
        assert (stops, f"{arrive:%H:%M}") == (order, last_arrival)
        assert min(rounds)[0] < arrive < later


def test_the_electric_car_never_runs_flat_and_no_plan_has_fewer_or_later_stops():
    roads = embedded_world().intercity
    for row, given, (*stops, distance) in tasks("electric_trip"):
        drive = roads.drive(roads.named(given["origin"]), roads.named(given["destination"]))
        chargers = {stop.name: m / 1000 for m, stop in drive.stops if stop.category == "charging station"}
        assert distance == f"{drive.metres / 1000:.1f} km" and drive.metres >= 500_000

        def arrives(plan, given=given, chargers=chargers, drive=drive):
            first, *others = (
                b - a for a, b in itertools.pairwise([0, *map(chargers.get, plan), drive.metres / 1000])
            )
            return first <= given["left"] and all(leg <= given["full"] for leg in others)

        plans = [
            plan
            for n in range(len(stops) + 1)
            for plan in itertools.combinations(chargers, n)
            if arrives(plan)
        ]
        assert {len(plan) for plan in plans} == {len(stops)} and len(stops) >= 2
        assert list(plans[-1]) == stops
        assert set(row["check"]["decoys"]) == chargers.keys() - set(stops)


@pytest.mark.parametrize("family", ["flight", "train", "train_or_flight"])
async def test_the_service_is_the_best_in_time_and_a_better_one_is_not_in_time(helsinki, family):
    for _, given, facts in tasks(family, 6):
        trip = {key: given[key] for key in ("origin", "destination", "date")}
        listed = "\n".join([await helsinki.call(f"travel_search_{kind}s", **trip) for kind in given["kinds"]])
        pattern = r"\| (\S+) \| [^|]+ (\d\d:\d\d) \| [^|]+ (\d\d:\d\d)( \(.*\))? \| [^|]+ \| (\S+ EUR)"
        services = re.findall(pattern, listed)
        if given["goal"] == "cheapest":
            services.sort(key=lambda each: float(each[4].split()[0]))
        else:
            services.sort(key=lambda each: (each[3], each[2]))
        in_time = [
            [number, leaves, arrives, fare]
            for number, leaves, arrives, next_day, fare in services
            if (
                leaves > given["limit"]
                if given["rule"] == "after"
                else arrives < given["limit"] and not next_day
            )
        ]
        assert facts == in_time[0] and facts[0] != services[0][0]
