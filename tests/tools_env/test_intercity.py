import itertools
import random
import re

import numpy as np
import pytest

from tests.tools_env.maps import coordinate, haversine, metres, minutes, rows, write_map
from tests.tools_env.support import serve
from tools_env import create_server
from tools_env.errors import DataError
from tools_env.world import embedded_world
from tools_env.world.intercity import CHARGER, Intercity
from tools_env.world.intercity.sea import at_sea

pytestmark = pytest.mark.anyio


async def along(tools, query, origin, destination, **arguments):
    arguments |= {"query": query, "origin": origin, "destination": destination}
    return rows(await tools.call("map_search_along_route", **arguments))


async def drive(tools, *ends, **arguments):
    ((_, distance, time, *notes),) = rows(await tools.route(*ends, **arguments))
    assert notes[-1] == "simulated road"
    return metres(distance), minutes(time)


@pytest.mark.parametrize(
    ("city", "real_km"), [("Turku", 165), ("Tampere", 178), ("Oulu", 607), ("Vaasa", 419)]
)
async def test_drives_are_near_the_real_ones_and_alike_both_ways(helsinki, city, real_km):
    length, time = await drive(helsinki, "Helsinki", city)
    assert length == pytest.approx(real_km * 1000, rel=0.12)
    assert 70 < length / 1000 / (time / 60) < 100
    assert await drive(helsinki, city, "Helsinki") == (length, time)
    assert (await drive(helsinki, "Helsinki", city, modes=["truck"]))[1] > time


@pytest.mark.parametrize("ends", [("Turku", "Oulu"), ("Ateneum", "Kuopio"), ("Vaasa", "Kiasma")])
@pytest.mark.parametrize("query", ["EV chargers", "加油站"])
async def test_stops_are_as_far_along_as_the_drives_to_and_from_them(helsinki, ends, query):
    origin, destination = ends
    stops = [row for row in await along(helsinki, query, *ends, limit=100) if row[5] == "simulated"]
    total, _ = await drive(helsinki, *ends)
    assert len(stops) >= 5
    for name, _, mark, _, point, _ in stops:
        assert (await drive(helsinki, origin, name))[0] == pytest.approx(metres(mark), abs=50)
        assert (await drive(helsinki, point, destination))[0] == pytest.approx(total - metres(mark), abs=151)
    assert (await drive(helsinki, *ends, intermediates=[row[0] for row in stops[:25]]))[0] == total


async def test_the_default_search_is_enough_to_plan_a_long_trip(helsinki):
    listed, every = [await along(helsinki, "charger", "Helsinki", "Rovaniemi", limit=n) for n in (10, 100)]
    marks = [0, *(metres(row[2]) for row in listed), (await drive(helsinki, "Helsinki", "Rovaniemi"))[0]]
    assert len(listed) == 10 < len(every)
    assert all(0 <= b - a < 150_000 for a, b in itertools.pairwise(marks))


def test_chargers_are_sparse_but_never_out_of_range():
    network, generator, gaps = embedded_world().intercity, random.Random(0), []
    for _ in range(300):
        a, b = generator.sample(network.cities, 2)
        if (trip := network.drive(a.point, b.point)) and trip.metres > 200_000:
            assert 1 < trip.metres / haversine(a.point, b.point) < 1.8
            marks = [0, *(mark for mark, stop in trip.stops if stop.category == CHARGER), trip.metres]
            gaps += [b - a for a, b in itertools.pairwise(marks)]
    assert 35_000 < sum(gaps) / len(gaps) < 70_000
    assert 90_000 < max(gaps) < 150_000
    assert len({stop.name for stop in network.stops}) == len(network.stops)


async def test_the_seed_decides_the_stops(helsinki):
    async with serve(seed=1) as other, serve(countries=["FI"]) as same:
        usual, reseeded, again = [await along(t, "fuel", "Turku", "Oulu") for t in (helsinki, other, same)]
    assert usual == again != reseeded


async def test_traffic_slows_a_long_drive_only_while_it_lasts(helsinki):
    _, free = await drive(helsinki, "Helsinki", "Oulu")
    options = {"traffic_aware": True}
    _, evening = await drive(helsinki, "Helsinki", "Oulu", departure_time="2026-06-03T17:00", **options)
    _, afternoon = await drive(helsinki, "Helsinki", "Oulu", arrival_time="2026-06-03T17:00", **options)
    assert free + 30 < evening < afternoon < 1.3 * free


@pytest.mark.parametrize(
    ("destination", "arguments", "reason"),
    [
        (
            "61,25",
            {},
            r"61.0000,25.0000 is off the map, and at no city or stop of the simulated roads \(FI\)",
        ),
        ("Tallinn", {}, "tallinn is off the map, and at no city"),
        ("Oulu", {"modes": ["walking"]}, "oulu is off the map"),
        ("Oulu", {"modes": ["bicycling", "transit"]}, "oulu is off the map"),
        ("Oulu", {"preference": "avoid_tolls"}, "preference needs the street map"),
    ],
)
async def test_refusals(helsinki, destination, arguments, reason):
    assert re.match(f"error: {reason}", await helsinki.route("Ateneum", destination, **arguments))


async def test_a_pub_named_after_a_city_is_the_pub_on_foot(tmp_path):
    points = {"a": (60.17, 24.94), "b": (60.18, 24.94), "c": (60.175, 24.94)}
    pubs = {key: {"amenity": "pub", "name": name} for key, name in {"b": "Oulu", "c": "Rauma"}.items()}
    async with serve(write_map(tmp_path, points, [("acb", {"highway": "primary"})], tags=pubs)) as tools:
        walking, driving = rows(await tools.route("60.17,24.94", "Oulu", modes=["walking", "driving"]))
        assert (walking[1], metres(driving[1]) > 540_000) == ("1110 m", True)
        assert await tools.route("60.17,24.94", "Rauma") == "driving | 560 m | 1 min"
        assert 80_000 < (await drive(tools, "Turku", "Rauma"))[0] < 120_000


async def test_no_road_crosses_open_sea():
    async with serve(countries=["FI", "AX", "SE"]) as tools:
        for island in ("Mariehamn", "Visby"):
            assert (await tools.route("Turku", island)).startswith("error: no simulated road joins Turku and")
        assert (await drive(tools, "Turku", "Stockholm"))[0] > 1_400_000  # Round the Gulf of Bothnia.


async def test_the_street_map_joins_only_its_own_country_s_roads():
    async with serve(countries=["EE"]) as tools:
        assert (await drive(tools, "Tallinn", "Tartu"))[0] == pytest.approx(185_000, rel=0.12)
        assert "do not reach the street map" in await tools.route("Ateneum", "Tartu")


def test_the_sea_is_where_it_is_and_has_no_stops():
    land, sea = [(61.5, 23.8), (64.0, -19.0)], [(59.8, 24.8), (90, 0), (60, 180)]
    assert at_sea(np.array(land + sea)).tolist() == [False, False, True, True, True]
    stops = np.array([stop.point for stop in embedded_world().intercity.stops])
    assert at_sea(stops).mean() < 0.005  # A coordinate is rounded, perhaps into the next cell.


async def test_small_countries_have_their_neighbours_roads(monaco, andorra):
    assert 12_000 < (await drive(monaco, "Monaco", "Nice"))[0] < 25_000
    assert 140_000 < (await drive(monaco, "Monaco", "Genoa"))[0] < 250_000
    assert "none crosses the sea" in await monaco.route("Monaco", "Ajaccio")
    assert 140_000 < (await drive(andorra, "Ordino", "Barcelona"))[0] < 230_000


async def test_real_stations_on_the_map_come_before_simulated_ones_off_it(andorra):
    stations = await along(andorra, "fuel", "Ordino", "Barcelona", limit=100)
    simulated = [row[5] == "simulated" for row in stations]
    assert simulated == sorted(simulated) and 3 < sum(simulated) < len(simulated)
    assert all(coordinate(row[4])[0] < 42.44 for row in stations if row[5] == "simulated")


def test_a_country_of_one_city_has_no_roads():
    network = Intercity(embedded_world().gazetteer, ["FO"], 0)
    (city,) = network.cities
    assert network.drive(city.point, city.point) == (0, 0, [])


@pytest.mark.parametrize("code", ["XX", "Finland", "UK"])
def test_an_unknown_country_is_refused_at_start(code):
    with pytest.raises(DataError, match=f"countries: no city is known in '{code.upper()}'. Give ISO 3166"):
        create_server(countries=["FI", code])
