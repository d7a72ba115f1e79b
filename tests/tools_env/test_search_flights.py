import datetime
import random
import re
import statistics
import zoneinfo

import airportsdata
import pytest

import tools_env
from tests.tools_env.maps import write_map
from tests.tools_env.support import public, serve
from tools_env.errors import DataError

pytestmark = pytest.mark.anyio

LINE = re.compile(
    r"(?P<date>\S+) \| (?P<airline>\w\w )?SIM-F\d+ \| (?P<origin>\w{3}) (?P<leaves>\S+) \| "
    r"(?P<destination>\w{3}) (?P<arrives>\S+)( \((?P<later>[-+]\d) days?\))? \| "
    r"((?P<h>\d+) h ?)?((?P<min>\d+) min)? \| (?P<fare>\d+) EUR \| simulated"
)


async def search(tools, origin, destination, date="2026-06-03", **arguments):
    return await tools.call(
        "travel_search_flights", origin=origin, destination=destination, date=date, **arguments
    )


async def flights(*arguments, **more):
    lines = (await search(*arguments, **more)).splitlines()
    return [LINE.fullmatch(line) for line in lines if "more are not shown" not in line]


def minutes(flight):
    return 60 * int(flight["h"] or 0) + int(flight["min"] or 0)


@pytest.mark.parametrize(
    ("city", "codes"),
    [
        ("Paris", {"CDG", "ORY"}),
        ("北京", {"PEK", "PKX"}),
        ("Berlin", {"BER"}),
        ("Lyon", {"LYS"}),
        ("Monaco", {"NCE"}),
        ("orly airport", {"ORY"}),
        ("48.86,2.35", {"CDG", "ORY"}),
    ],
)
async def test_a_city_stands_for_its_airports(helsinki, city, codes):
    assert {flight["destination"] for flight in await flights(helsinki, "Helsinki", city, days=6)} == codes


async def test_a_place_on_the_map_flies_from_its_city(helsinki):
    assert await search(helsinki, "Ateneum", "Oulu") == await search(helsinki, "HEL", "OUL")


@pytest.mark.parametrize(
    ("origin", "destination", "date", "usual"),
    [
        ("HEL", "OUL", "2026-06-03", 65),
        ("HEL", "CDG", "2026-06-03", 190),
        ("JFK", "LHR", "2026-03-28", 420),  # Britain's clocks change that night.
        ("LHR", "JFK", "2026-06-03", 480),
        ("HND", "LAX", "2026-06-03", 610),
        ("LAX", "SYD", "2026-06-03", 900),
    ],
)
async def test_times_are_local_and_durations_near_the_real_ones(helsinki, origin, destination, date, usual):
    airports = airportsdata.load("IATA")
    found = await flights(helsinki, origin, destination, date, days=3)
    assert found
    for flight in found:
        leaves, arrives = (
            datetime.datetime.fromisoformat(f"{flight['date']}T{flight[time]}").replace(
                tzinfo=zoneinfo.ZoneInfo(airports[flight[end]]["tz"])
            )
            for time, end in [("leaves", "origin"), ("arrives", "destination")]
        )
        arrives += datetime.timedelta(int(flight["later"] or 0))
        assert arrives.timestamp() - leaves.timestamp() == 60 * minutes(flight)
        assert minutes(flight) == pytest.approx(usual, rel=0.1, abs=15)


async def test_fares_follow_distance_weekday_and_season(helsinki):
    async def fare(destination, date):
        return statistics.mean(
            int(one["fare"]) for one in await flights(helsinki, "London", destination, date)
        )

    tuesday = await fare("Madrid", "2026-07-21")
    assert await fare("Madrid", "2026-01-20") < tuesday < await fare("Madrid", "2026-07-24")
    assert tuesday * 2 < await fare("New York", "2026-07-21")


async def test_a_long_listing_keeps_each_days_cheapest_and_counts_the_rest(helsinki):
    *lines, last = (await search(helsinki, "Helsinki", "Oulu", days=15)).splitlines()
    days = [await flights(helsinki, "Helsinki", "Oulu", f"2026-06-{day:02}") for day in range(3, 19)]
    assert len(lines) == 24
    assert last.startswith(f"{sum(map(len, days)) - 24} more")
    assert lines == [flight[0] for day in days for flight in day if flight[0] in lines]
    assert all(min(day, key=lambda flight: int(flight["fare"]))[0] in lines for day in days)


async def test_with_no_direct_route_the_answer_says_where_to_change(helsinki):
    assert (
        await search(helsinki, "Oulu", "Nice")
        == "no flights found | no direct route: change at HEL | simulated"
    )
    assert await flights(helsinki, "Oulu", "HEL") and await flights(helsinki, "HEL", "Nice", days=6)
    assert (await search(helsinki, "Ramstein Air Base", "Paris")).startswith("no flights found")


async def test_the_seed_decides_the_flights(helsinki, town, town_file):
    async with serve(town_file, seed=1) as other:
        results = [await search(tools, "HEL", "OUL") for tools in (helsinki, town, other)]
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    ("origin", "reason"),
    [
        ("Espoo", "origin and destination are both HEL"),
        ("Cambridge", "'cambridge' could be Cambridge, GB"),
        ("Xyzzy", "unknown place 'xyzzy'"),
        ("0,-30", "no city is within 50 km of 0.0000,-30.0000"),
        ("95,0", "95.0000,0.0000 is not on Earth"),
    ],
)
async def test_refusals(helsinki, origin, reason):
    assert (await search(helsinki, origin, "Helsinki")).startswith(f"error: {reason}")


async def test_any_two_airports_on_any_date_get_a_short_answer(helsinki):
    rng, codes = random.Random(0), sorted(airportsdata.load("IATA"))
    for _ in range(25):
        date = rng.choice(["1900-01-01", "2026-03-29", "2999-12-31"])
        result = await search(helsinki, rng.choice(codes), rng.choice([*codes[:2], "London"]), date, days=15)
        assert re.match(r"no flights found|\d{4}-|error: no airport", result) and result.count("\n") <= 24


async def test_openflights_routes(town_file):
    async with serve(town_file, air_routes=public("air/routes.csv.gz")) as tools:
        assert sorted(flight["airline"] for flight in await flights(tools, "HEL", "NCE")) == ["AY ", "DY "]
        assert await search(tools, "Helsinki", "Nice") == await search(tools, "HEL", "NCE")
        assert "FJ " in {flight["airline"] for flight in await flights(tools, "NAN", "Sydney")}
        assert {flight["destination"] for flight in await flights(tools, "Helsinki", "Berlin")} == {"TXL"}
        assert (
            await search(tools, "Oulu", "Nice") == "no flights found | no direct route: change at ARN or HEL"
        )


@pytest.mark.parametrize(
    ("name", "content", "airlines"),
    [
        ("routes.csv", "src,dst\nhel,nan\n", [None]),
        ("routes.csv", "Our routes\nFrom;To;Airline\nHEL;NAN\u200b;\x1b[32mNA\x1b[0m\n", ["NA "]),
        ("routes.jsonl", '{"src": "HEL", "dst": "NAN", "airline": null}\n', [None]),
        (
            "routes.dat",
            "NA,\\N,HEL,421,NAN,1960,,0,320\nBA,1,HEL,421,NAN,1960,Y,0,320\nAY,2,HEL,421,NAN,1960,,1,320\n",
            ["NA "],
        ),
    ],
)
async def test_only_the_direct_routes_of_a_file_exist(town_file, tmp_path, name, content, airlines):
    (tmp_path / name).write_text(content)
    async with serve(town_file, air_routes=tmp_path / name) as tools:
        assert [flight["airline"] for flight in await flights(tools, "Helsinki", "NAN")] == airlines
        assert await search(tools, "NAN", "HEL") == "no flights found | no direct route"
        assert (
            await search(tools, "HEL", "Paris")
            == "error: no airport with flights is within 100 km of Paris, FR"
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("src,dst\nHEL,NCE\nHEL\n", "routes.csv:3: `dst` is missing"),
        ("src,dst\nHelsinki,Nice\n", "routes.csv:2: `src` is 'Helsinki'. Give an IATA"),
        ("src,dst,stops\nHEL,NCE,few\n", "routes.csv:2: `stops` is 'few'"),
        ("src,dst\nEFHK,LFMN\n", "routes.csv: no direct route joins two known airports"),
        ("a,b\nHEL,NCE\n", "routes.csv:1: no header names a column `src`"),
    ],
)
def test_a_broken_routes_file_is_named_with_the_cause(town_file, tmp_path, content, message):
    (tmp_path / "routes.csv").write_text(content)
    with pytest.raises(DataError, match=re.escape(message)):
        tools_env.create_server(town_file, air_routes=tmp_path / "routes.csv")


async def test_a_town_too_small_for_the_gazetteer_flies_from_its_airport(helsinki):
    assert await search(helsinki, "Oulu", "Kittilä") == await search(helsinki, "Oulu", "KTT")
    assert await search(helsinki, "Ivalo", "IVL") == "error: origin and destination are both IVL"
    assert (await search(helsinki, "Oulu", "Finland")).endswith("is a country or a state: give a city")


async def test_the_map_s_village_wins_over_a_distant_town_or_airport_but_no_major_city(tmp_path):
    names = {"A": "Pal", "B": "Mariehamn", "C": "London"}
    points = {"A": (65.01, 25.47), "B": (65.02, 25.47), "C": (65.03, 25.47)}  # In Oulu.
    villages = {node: {"name": name, "place": "village"} for node, name in names.items()}
    async with serve(write_map(tmp_path, points, [("ABC", {"highway": "primary"})], tags=villages)) as tools:
        found = [{one["origin"] for one in await flights(tools, name, "HEL")} for name in names.values()]
    assert found[:2] == [{"OUL"}, {"OUL"}] and "LHR" in found[2]
