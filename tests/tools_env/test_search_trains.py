"""The small feed runs east along 60°N, through no city: West, Middle, Halt, East, and over a border, Far."""

import collections
import csv
import io
import re
import zipfile

import pytest

import tools_env
from tests.tools_env.support import public, serve
from tools_env.errors import DataError
from tools_env.world.travel.gtfs.files import open_feed
from tools_env.world.travel.gtfs.schedule import Schedule

pytestmark = pytest.mark.anyio

NONE = "no trains found | only direct trains are searched"
FEED = {
    "agency.txt": "agency_name,agency_timezone\nRail,Europe/Helsinki\n",
    "stops.txt": """stop_id,stop_name,stop_lat,stop_lon,parent_station,zone_id,stop_timezone
W,West Central,60,10,,A,
W1,Platform 1,60,10.001,W,,
W2,Platform 2,,,W,,
M,Middle,60,11,,B,
H,Halt,60,12,,,
E,"East, Harbour",60,15,,C,
F,Far Central,60,16,,,Europe/Stockholm
""",
    "routes.txt": "route_id,route_short_name,route_type\nfast,IC,102\nslow,R,2\nbus,B,3\n",
    "trips.txt": """route_id,service_id,trip_id,trip_short_name,trip_headsign
fast,weekdays,day,IC 1,East
fast,weekdays,copy,IC 1,East
slow,sundays,night,,265
slow,weekdays,shuttle,,Middle
bus,weekdays,coach,B 9,
""",
    "stop_times.txt": """trip_id,arrival_time,departure_time,stop_id,stop_sequence,pickup_type,drop_off_type
day,8:00:00,8:00:00,W1,1,,
day,11:00:00,11:05:00,E,10,,
day,09:00:00,09:00:00,M,2,0,1
day,,,H,3,,
day,12:00:00,12:00:00,F,11,,
copy,08:00:00,08:00:00,W2,1,,
copy,11:00:00,11:00:00,E,2,,
night,23:30:00,23:30:00,W2,1,,
night,24:20:00,24:30:00,M,2,,
night,25:00:00,25:00:00,H,3,1.0,0.0
night,28:15:00,28:15:00,E,4,,
shuttle,00:00:00,00:00:00,E,1,,
shuttle,00:10:00,00:12:00,H,2,,
shuttle,00:40:00,00:40:00,M,3,,
coach,07:00:00,07:00:00,W1,1,,
coach,13:00:00,13:00:00,E,2,,
""",
    "calendar.txt": """service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date
weekdays,1,1,1,1,1,0,0,20250301,20250331
sundays,0,0,0,0,0,0,1,20250301,20250331
""",
    "calendar_dates.txt": "service_id,date,exception_type\nweekdays,20250305,2\nsundays,20250329,1\n",
    "frequencies.txt": """trip_id,start_time,end_time,headway_secs,exact_times
shuttle,06:00:00,07:00:00,1800,1
shuttle,18:00:00,18:20:00,1200,0
""",
    "fare_attributes.txt": "fare_id,price,currency_type\nfull,42.50,SEK\nhop,9,SEK\n",
    "fare_rules.txt": "fare_id,route_id,origin_id,destination_id\nfull,fast,,\nhop,fast,B,C\n",
}


def zipped(path, members, folder=""):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(folder + name, content)
    return path


async def search(tools, origin, destination, date="2025-03-03", **arguments):
    return await tools.call(
        "travel_search_trains", origin=origin, destination=destination, date=date, **arguments
    )


async def table(*arguments, **more):
    return [line.split(" | ") for line in (await search(*arguments, **more)).splitlines()]


@pytest.fixture(scope="module")
async def small(town_file, tmp_path_factory):
    async with serve(town_file, gtfs=zipped(tmp_path_factory.mktemp("feed") / "feed.zip", FEED)) as tools:
        yield tools


@pytest.fixture(scope="module")
async def sncf(town_file):
    async with serve(town_file, gtfs=public("rail/*.gtfs.zip")) as tools:
        yield tools


async def test_platforms_are_their_station_and_buses_and_copies_are_left_out(small):
    assert await search(small, "west central station", "East") == (
        "2025-03-03 | IC 1 | West Central 08:00 | East, Harbour 11:00 | 3 h | 42.50 SEK | published fare"
    )


async def test_the_calendar_and_its_exceptions_decide_the_days(small):
    found = await table(small, "West Central", "East", days=7)
    assert [f"{row[0][-2:]} {row[1]}" for row in found] == [
        *("03 IC 1", "04 IC 1", "06 IC 1", "07 IC 1", "09 265", "10 IC 1")
    ]


async def test_a_time_past_midnight_belongs_to_the_next_date(small):
    (sunday,) = await table(small, "West Central", "East", "2025-03-09")
    assert sunday[3:5] + sunday[6:] == ["East, Harbour 04:15 (+1 day)", "4 h 45 min", "simulated fare"]
    assert await search(small, "Middle", "East", "2025-03-09") == NONE
    night, day = await table(small, "Middle", "East", "2025-03-10")
    assert (night[:4], day[5]) == (["2025-03-10", "265", "Middle 00:30", "East, Harbour 04:15"], "9 SEK")


async def test_a_train_runs_as_long_on_the_night_that_the_clocks_change(small):
    (saturday,) = await table(small, "West Central", "East", "2025-03-29")
    assert saturday[3:5] == ["East, Harbour 05:15 (+1 day)", "4 h 45 min"]


async def test_a_station_has_its_own_time_zone(small):
    ((*_, leaves, arrives, duration, _, _),) = await table(small, "East", "Far Central")
    assert (leaves, arrives, duration) == ("East, Harbour 11:05", "Far Central 11:00", "55 min")


async def test_nobody_boards_or_alights_where_it_is_not_allowed(small):
    assert await search(small, "West Central", "Middle") == NONE
    assert [row[1] for row in await table(small, "Halt", "East", "2025-03-10")] == ["IC 1"]


async def test_a_blank_time_is_estimated_by_distance(small):
    (train,) = await table(small, "West Central", "Halt")
    assert (train[3], train[-1]) == ("Halt 09:30", "approximate times")  # A quarter of the way to East.


async def test_frequencies_repeat_a_trip(small):
    assert [(row[1], row[2], row[3], row[-1]) for row in await table(small, "Halt", "Middle")] == [
        ("R", "Halt 06:12", "Middle 06:40", "simulated fare"),
        ("R", "Halt 06:42", "Middle 07:10", "simulated fare"),
        ("R", "Halt 18:12", "Middle 18:40", "approximate times"),
    ]


async def test_days_past_the_feeds_end_are_said_to_be(small):
    *trains, last = await table(small, "West Central", "East", "2025-03-31", days=2)
    assert (len(trains), last) == (1, ["the timetable ends on 2025-03-31"])


@pytest.mark.parametrize(
    ("origin", "date", "reason"),
    [
        ("Middle", "2025-02-28", "date: the timetable covers 2025-03-01 to 2025-03-31"),
        ("Middle", "2026-06-03", "date: the timetable covers 2025-03-01 to 2025-03-31"),
        (
            "Central",
            "2025-03-03",
            "'central' could be 2 stations: Far Central (60.0000,16.0000); West Central",
        ),
        ("60,15.001", "2025-03-03", "origin and destination are both East, Harbour"),
        ("Tokyo", "2025-03-03", "the timetable has no station at Tokyo, JP"),
        ("Xyzzy", "2025-03-03", "unknown place 'xyzzy'"),
    ],
)
async def test_refusals_of_a_feed(small, origin, date, reason):
    assert (await search(small, origin, "East", date)).startswith(f"error: {reason}")


async def test_a_feed_may_be_nested_or_a_folder_and_saved_on_windows(small, town_file, tmp_path):
    windows = {name: "\ufeff" + content.replace("\n", "\r\n") + "\r\n" for name, content in FEED.items()}
    windows["calendar.txt"] = windows["calendar.txt"].replace(",", ";")
    (tmp_path / "folder").mkdir()
    for name, content in windows.items():
        (tmp_path / "folder" / name).write_text(content, newline="")
    for feed in (tmp_path / "folder", zipped(tmp_path / "nested.zip", windows, "gtfs/")):
        async with serve(town_file, gtfs=feed) as tools:
            assert await search(tools, "Middle", "East", days=9) == await search(
                small, "Middle", "East", days=9
            )

    (tmp_path / "folder" / "calendar_dates.txt").write_text("service_id,date,exception_type\n")
    async with serve(town_file, gtfs=tmp_path / "folder") as tools:
        assert (await search(tools, "Middle", "East", "2025-03-05")).startswith("2025-03-05 | IC 1")


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "Hält"), ("cp949", "서울역"), ("utf-16", "Hält")])
def test_a_feed_may_be_in_any_common_encoding(tmp_path, encoding, name):
    rows, stops = [], f"stop_name\n{name}\n".encode(encoding)
    with open_feed(zipped(tmp_path / "feed.zip", {"stops.txt": stops})) as feed:
        feed.visit("stops.txt", ["stop_name"], rows.append)
    assert rows == [{"stop_name": name}]


def changed(member, old, new):
    assert old in FEED[member]
    return {member: FEED[member].replace(old, new)}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"stop_times.txt": None}, "stop_times.txt: the feed has no such file"),
        ({"calendar.txt": None, "calendar_dates.txt": None}, "calendar.txt: the feed has neither"),
        ({"stop_times.txt": FEED["stop_times.txt"][:105]}, "stop_times.txt:2: the row has 4 cells"),
        (
            {"stop_times.txt": FEED["stop_times.txt"].partition("night")[0]},
            "stop_times.txt: it lacks 2 of the 4",
        ),
        (
            {"stops.txt": FEED["stops.txt"].replace("Halt", "Hält").encode() + b"\xe4"},
            "stops.txt: the text is damaged",
        ),
        (changed("stops.txt", "stop_lat", "lat"), "stops.txt:1: no column is named `stop_lat`"),
        (changed("stops.txt", "Middle,60", "Middle,160"), "stops.txt:5: `stop_lat` is '160'"),
        (changed("stops.txt", 'Harbour"', "Harbour"), "stops.txt:7: the row is not CSV"),
        (changed("agency.txt", "Europe/Helsinki", "Mars"), "agency.txt:2: 'Mars' is no time zone"),
        (changed("stop_times.txt", "day,8:00:00", "day,8 am"), "stop_times.txt:2: '8 am' is no time"),
        (changed("stop_times.txt", ",F,", ",G,"), "stop_times.txt:6: `stop_id` 'G' is not in stops.txt"),
        (changed("stop_times.txt", "28:15", "04:15"), "stop_times.txt: the times of trip 'night' go back"),
        (
            changed("stop_times.txt", "12:00:00", ""),
            "stop_times.txt: trip 'day' has no time at its first or last",
        ),
        (changed("calendar.txt", "20250331", "31/03/2025"), "calendar.txt:2: `end_date` is '31/03/2025'"),
        (
            changed("frequencies.txt", "1800", "0"),
            "frequencies.txt:2: a time is blank or `headway_secs` is 0",
        ),
        (changed("fare_attributes.txt", "42.50", "free"), "fare_attributes.txt:2: `price` is 'free'"),
        (
            changed("fare_attributes.txt", "42.50,SEK", "42.50,"),
            "fare_attributes.txt:2: `currency_type` is ''",
        ),
        ({"calendar.txt": ""}, "calendar.txt: it lacks 3 of the 4"),
        ({"transfers.txt": "From,To,Type\n"}, "transfers.txt:1: no column is named `transfer_type`"),
        ({"routes.txt": "route_id,route_type\nfast,3\n"}, "routes.txt: no `route_type` is rail"),
    ],
)
def test_a_broken_feed_is_named_with_the_member_and_the_cause(town_file, tmp_path, members, message):
    with pytest.raises(DataError, match=re.escape(f"feed.zip: {message}")):
        tools_env.create_server(town_file, gtfs=zipped(tmp_path / "feed.zip", FEED | members))


async def test_a_feed_s_control_characters_and_fares_without_rules_reach_no_result(town_file, tmp_path):
    members = changed("stops.txt", "Middle", "\x1b[32mMiddle\x1b[0m") | changed("trips.txt", "IC 1", "IC 1\0")
    feed = zipped(tmp_path / "feed.zip", FEED | members | {"fare_rules.txt": ""})
    async with serve(town_file, gtfs=feed) as tools:
        ((_, number, leaves, *_, note),) = await table(tools, "Middle", "East", "2025-03-04")
    assert (number, leaves, note) == ("IC 1", "Middle 09:00", "simulated fare")


def test_a_damaged_archive_is_named_with_the_cause(town_file, tmp_path):
    whole = zipped(tmp_path / "feed.zip", FEED).read_bytes()
    damage = {
        whole[: len(whole) // 2]: "feed.zip: it is not a zip archive, or is cut short",
        whole.replace(b"Middle,60", b"Muddle,60"): "feed.zip: stops.txt: it cannot be read (Bad CRC",
    }
    for content, message in damage.items():
        (tmp_path / "feed.zip").write_bytes(content)
        with pytest.raises(DataError, match=re.escape(message)):
            tools_env.create_server(town_file, gtfs=tmp_path / "feed.zip")


@pytest.mark.parametrize("ends", [("Paris Gare de Lyon", "Nice-Ville"), ("Paris", "Nice"), ("巴黎", "尼斯")])
async def test_paris_to_nice(sncf, ends):
    found = await table(sncf, *ends, "2025-03-12")
    assert [row[2][-5:] for row in found] == ["08:22", "09:09", "10:10", "14:10", "16:10"]


def test_a_real_feed_is_read_whole():
    schedule = Schedule(public("rail/*.gtfs.zip"))
    assert (len({stop.station for stop in schedule.stops}), len(schedule.trains)) == (217, 5932)
    assert (str(schedule.first_day), str(schedule.last_day)) == ("2024-12-20", "2025-03-30")
    assert schedule.calls["leaves"].max() == (31 * 60 + 20) * 60


async def test_a_city_stands_for_its_stations(sncf):
    async def stations(origin, destination):
        return {row[3][:-6] for row in await table(sncf, origin, destination, "2025-03-12") if len(row) > 1}

    assert await stations("Paris", "Lille") == {"Lille Europe", "Lille Flandres"}
    assert await stations("Paris", "Lille Europe") == {"Lille Europe"}
    assert await stations("Paris", "Geneva") == {"Geneve"}
    assert await stations("Rennes", "Brest") == {"Brest"}  # The larger Brest is in Belarus.
    assert await stations("Lille", "CDG") == {"Aéroport Charles de Gaulle 2 TGV"}
    assert "the nearest is Nice-Ville, 13" in await search(sncf, "Paris", "Monaco", "2025-03-12")


async def test_a_real_feeds_trains_are_those_of_a_plain_join(sncf):
    with zipfile.ZipFile(public("rail/*.gtfs.zip")) as archive:
        stops, dates, trips, times = (
            list(csv.DictReader(io.StringIO(archive.read(f"{name}.txt").decode())))
            for name in ("stops", "calendar_dates", "trips", "stop_times")
        )
    names = {stop["stop_id"]: stop["stop_name"] for stop in stops}
    running = {row["service_id"] for row in dates if row["date"] == "20250214"}
    numbers = {trip["trip_id"]: trip["trip_headsign"] for trip in trips if trip["service_id"] in running}
    calls, expected = collections.defaultdict(list), collections.defaultdict(set)
    for call in (call for call in times if call["trip_id"] in numbers):
        for earlier in calls[call["trip_id"]]:
            if earlier["pickup_type"] == call["drop_off_type"] == "0":
                ends = names[earlier["stop_id"]], names[call["stop_id"]]
                expected[ends].add((numbers[call["trip_id"]], earlier["departure_time"][:5]))
        calls[call["trip_id"]].append(call)
    # Names of one word may be a city's, and stand for more stations.
    pairs = [ends for ends in sorted(expected) if all(" " in name for name in ends)]
    for ends in [ends for ends in pairs if len(expected[ends]) <= 24][::10]:
        found = {(row[1], row[2][-5:]) for row in await table(sncf, *ends, "2025-02-14") if len(row) > 1}
        assert {one for one in found if one[1] > "04"} == {one for one in expected[ends] if one[1] < "24"}


@pytest.mark.parametrize(
    ("origin", "destination", "hours"), [("Helsinki", "Oulu", 5.6), ("北京", "上海", 4.6)]
)
async def test_a_simulated_train_is_slower_and_cheaper_than_a_flight(helsinki, origin, destination, hours):
    def best(result):
        rows = re.findall(r"\| (\d+) h(?: (\d+) min)? \| (\d+) EUR \| simulated$", result, re.MULTILINE)
        return min(int(h) + int(m or 0) / 60 for h, m, _ in rows), min(int(fare) for *_, fare in rows)

    arguments = {"origin": origin, "destination": destination, "date": "2026-06-03"}
    train_hours, train_fare = best(await helsinki.call("travel_search_trains", **arguments))
    flight_hours, flight_fare = best(await helsinki.call("travel_search_flights", **arguments))
    assert train_hours == pytest.approx(hours, rel=0.15)
    assert flight_hours < train_hours / 2 and train_fare < flight_fare


async def test_a_simulated_day_is_the_same_however_it_is_asked_for(helsinki):
    two_days = await table(helsinki, "Ateneum", "奥卢", "2026-06-02", days=1)
    assert [row for row in two_days if row[0] == "2026-06-03"] == await table(
        helsinki, "Helsinki", "Oulu", "2026/6/3"
    )


@pytest.mark.parametrize(
    ("origin", "destination", "reason"),
    [
        ("Helsinki", "Paris", "simulated trains stay in one country, and these are in FI and FR"),
        ("Madrid", "Palma, ES", "no simulated trains serve Palma, ES"),
        ("Reykjavik", "Akureyri", "no simulated trains serve Reykjavík, IS"),
        ("Helsinki", "Ateneum", "origin and destination are under 10 km apart: ask for a route"),
    ],
)
async def test_refusals_without_a_feed(helsinki, origin, destination, reason):
    assert await search(helsinki, origin, destination) == f"error: {reason}"


async def test_that_there_is_no_simulated_train_is_simulated_too(helsinki):
    assert await search(helsinki, "Seattle", "Miami") == f"{NONE} | simulated"
