"""Which stations a name means, and which trips are one train."""

import contextlib
import csv
import io
import zipfile

import pytest

from tests.tools_env.support import public, serve
from tools_env.world.gazetteer import load_gazetteer
from tools_env.world.travel.gtfs import Timetable

pytestmark = pytest.mark.anyio

LINE = {name: (41 + index / 5, -118) for index, name in enumerate("ABCDE")}  # Far from any city.
LINE["C*"] = 41.4001, -118  # Another platform of C.


@pytest.fixture
def feed(tmp_path, town_file):
    """Serves trips written as "number block service: stop 08:00, stop 08:10", and gives a search of them."""

    @contextlib.asynccontextmanager
    async def serving(stops, trips, **files):
        heads = [trip.split(": ")[0].replace("-", "").split(" ") for trip in trips]
        calls = [[call.rsplit(" ", 1) for call in trip.split(": ")[1].split(", ")] for trip in trips]
        files |= {
            "agency": ["agency_timezone", "UTC"],
            "routes": ["route_id,route_type", "r,2"],
            "calendar": [
                "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date",
                "daily,1,1,1,1,1,1,1,20260101,20261231",
                "thursdays,0,0,0,1,0,0,0,20260101,20261231",
            ],
            "stops": ["stop_id,stop_name,stop_lat,stop_lon"]
            + [f"{name},{name.rstrip('*')},{lat},{lon}" for name, (lat, lon) in stops.items()],
            "trips": ["trip_id,route_id,trip_short_name,block_id,service_id"]
            + [f"{index},r,{','.join(head)}" for index, head in enumerate(heads)],
            "stop_times": ["trip_id,stop_sequence,stop_id,arrival_time,departure_time"]
            + [f"{i},{n},{stop},{t},{t}" for i, own in enumerate(calls) for n, (stop, t) in enumerate(own)],
        }
        for name, lines in files.items():
            (tmp_path / f"{name}.txt").write_text("\n".join(lines), "utf-8")
        async with serve(town_file, gtfs=tmp_path) as tools:

            async def search(origin, destination, date="2026-06-03"):  # A Wednesday.
                result = await tools.call(
                    "travel_search_trains", origin=origin, destination=destination, date=date
                )
                rows = [line.split(" | ") for line in result.splitlines()]
                return "; ".join(" > ".join(row[1:4]) for row in rows if len(row) > 4) or result

            yield search

    return serving


def peninsula(north, south):
    stops = {north: (37.466, -122.164), "Elm": (37.441, -122.142), "Mid": (37.42, -122.115)}
    stops |= {"Oak": (37.405, -122.1), "Kiln": (37.387, -122.085), south: (37.368, -122.056)}
    return stops, [
        f"1 - daily: {north} 08:00, Elm 08:04, Kiln 08:08, {south} 08:12",
        f"2 - daily: {south} 09:00, Kiln 09:04, Oak 09:06, Mid 09:08, Elm 09:10, {north} 09:12",
        "3 - daily: Elm 10:00, Kiln 10:04",
    ]


@pytest.mark.parametrize("suffix", ["", " Station"])
async def test_a_station_that_was_named_is_not_swapped_for_its_neighbour(feed, suffix):
    async with feed(*peninsula(f"Palo Alto{suffix}", f"Mountain View{suffix}")) as search:
        for origin in ("Palo Alto", "palo alto train station", "Palo Alto, California"):
            assert await search(origin, "Mountain View") == (
                f"1 > Palo Alto{suffix} 08:00 > Mountain View{suffix} 08:12"
            )


async def test_between_neighbouring_cities_trains_run_in_the_direction_asked(feed):
    async with feed(*peninsula("Palo Alto Depot", "Far")) as search:
        assert await search("Palo Alto", "Mountain View") == (
            "1 > Palo Alto Depot 08:00 > Kiln 08:08; 3 > Elm 10:00 > Kiln 10:04"
        )
        assert await search("Mountain View", "Palo Alto") == "2 > Kiln 09:04 > Palo Alto Depot 09:12"
        assert await search("Kiln", "Mountain View") == "no trains found | only direct trains are searched"


async def test_a_stations_name_wins_over_its_namesakes_unless_they_are_asked_for(feed):
    stops = {"Kingston": (44.257, -76.537), "Ottawa": (45.416, -75.652), "Bank": (41.9215, -73.96)}
    async with feed(stops, ["5 - daily: Bank 01:00, Kingston 07:00, Ottawa 09:10"]) as search:
        for name in ("Kingston", "Kingston, Ontario", "Kingston, ON", "Kingston, Canada"):
            assert await search(name, "Ottawa") == "5 > Kingston 07:00 > Ottawa 09:10"
        assert await search("Kingston, NY", "Ottawa") == "5 > Bank 01:00 > Ottawa 09:10"
        assert (
            await search("Kingston, Jamaica", "Ottawa")
            == "error: the timetable has no station at Kingston, JM"
        )


async def test_a_city_is_not_a_distant_station_that_is_named_after_it(feed):
    stops = {"Gare de Lyon": (48.844, 2.374), "Melun": (48.527, 2.655), "Melun Sud": (48.5, 2.66)}
    async with feed(
        stops,
        ["1 - daily: Gare de Lyon 08:00, Melun Sud 08:30", "2 - daily: Melun 09:00, Gare de Lyon 09:30"],
    ) as search:
        assert await search("Lyon", "Melun") == "error: the timetable has no station at Lyon, FR"
        assert (await search("Gare de Lyon", "Melun")).endswith("| not searched: Melun Sud")


async def test_in_chinese_a_citys_name_stands_for_all_its_stations(feed):
    stops = {
        "北京": (39.902, 116.421),
        "北京丰台": (39.85, 116.3),
        "天津": (39.135, 117.204),
        "清河": (40.04, 116.31),
    }
    trips = [
        f"{n} - daily: {name} {6 + 2 * n}:00, 天津 {7 + 2 * n}:00"
        for n, name in enumerate(["北京", "北京丰台", "清河"], 1)
    ]
    async with feed(stops, trips) as search:
        first, second = "1 > 北京 08:00 > 天津 09:00", "2 > 北京丰台 10:00 > 天津 11:00"
        assert [await search(name, "天津市河北区") for name in ("北京", "北京站", "北京丰台")] == [
            *(f"{first}; {second}", first, second)
        ]


@pytest.mark.parametrize(
    ("second", "transfer", "expected"),
    [
        ("1 x daily: C 11:00, E 12:00", "", "1 > B 10:30 > E 12:00"),
        ("1 x daily: C* 11:00, E 12:00", "", "1 > B 10:30 > E 12:00"),
        ("1 x daily: C 11:45, E 12:45", "", "1 > B 10:30 > E 12:45"),
        ("2 x daily: C 11:03, E 12:00", "", "1/2 > B 10:30 > E 12:00"),
        ("2 - daily: C 11:03, E 12:00", "0,1,4", "1/2 > B 10:30 > E 12:00"),
        ("1 x daily: C 11:00, E 12:00", "0,1,5", None),
        ("2 x daily: C 15:00, E 16:00", "", None),
        ("2 y daily: C 11:00, E 12:00", "", None),
        ("1 x thursdays: C 11:00, E 12:00", "", None),
        ("1 x daily: D 11:00, E 12:00", "", None),
        ("2 x daily: C 11:05, A 11:45, E 14:00", "", None),  # It turns back.
    ],
)
async def test_two_trips_are_one_train_if_passengers_stay_aboard(feed, second, transfer, expected):
    transfers = ["from_trip_id,to_trip_id,transfer_type", transfer]
    async with feed(LINE, ["1 x daily: A 10:00, B 10:30, C 11:00", second], transfers=transfers) as search:
        assert await search("B", "E") == (expected or "no trains found | only direct trains are searched")


async def test_a_through_train_may_be_many_trips_of_several_days_and_services(feed):
    trips = ["9 x thursdays: C 00:35, D 01:00", "9 x daily: A 23:00, B 23:30", "9 x daily: B 23:30, C 24:30"]
    async with feed(LINE, trips) as search:
        assert await search("A", "D") == "9 > A 23:00 > D 01:00 (+1 day)"
        assert (await search("A", "D", "2026-06-04")).startswith("no trains found")
        assert await search("A", "B") == "9 > A 23:00 > B 23:30"


async def test_a_ring_is_ridden_past_its_terminus_once_a_lap(feed):
    laps = [f"7 x daily: A {hour}:00, B {hour}:20, C {hour}:40, A {hour + 1}:00" for hour in (10, 11, 12)]
    async with feed(LINE, laps) as search:
        assert await search("C", "B") == "7 > C 10:40 > B 11:20; 7 > C 11:40 > B 12:20"


def test_each_station_of_a_real_feed_is_found_by_its_name_and_no_other_is():
    path = public("rail/*.gtfs.zip")
    with zipfile.ZipFile(path) as archive:
        names = {row["stop_name"] for row in csv.DictReader(io.StringIO(archive.read("stops.txt").decode()))}
    timetable = Timetable(path, load_gazetteer(), 0)
    assert all([station.name for station in timetable.find(name).claims] == [name] for name in names)
