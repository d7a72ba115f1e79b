import csv
import datetime
import gzip
import re
import statistics

import pytest

import tools_env
from tests.tools_env.support import public, serve
from tools_env.errors import DataError
from tools_env.world import embedded_world
from tools_env.world.geo import Point

pytestmark = pytest.mark.anyio

HEADER = "station,lat,lon,elevation_m,month,tmean_c,tmin_c,tmax_c,wet_days\n"


async def forecasts(tools, location, month):
    """The sky, low and high of 16 days around the middle of a month, in six years."""
    days = []
    for date in (f"{year}-{month:02}-08" for year in range(2020, 2026)):
        result = await tools.forecast(location, date, days=15, meta={"time": date})
        days += re.findall(r"\| ([a-z ]+) \| (-?\d+)°C to (-?\d+)°C \| simulated", result)
    assert len(days) == 96
    return [(sky, int(low), int(high)) for sky, low, high in days]


def mean(days):
    return statistics.mean((low + high) / 2 for _, low, high in days)


def wet_share(days):
    return statistics.mean(sky.endswith(("rain", "snow")) for sky, _, _ in days)


async def current(tools, location, time):
    return await tools.call("weather_current_conditions", location=location, meta={"time": time})


@pytest.mark.parametrize(
    ("location", "month", "coldest", "warmest", "falls"),
    [
        ("Helsinki", 1, -9, -2, "snow"),
        ("Helsinki", 7, 14, 21, "rain"),
        ("Singapore", 1, 24, 30, "rain"),
        ("Sydney", 1, 20, 28, "rain"),
        ("Sydney", 7, 10, 16, "rain"),
        ("Quito", 7, 10, 18, "rain"),  # On the equator, but high.
        ("沈阳", 1, -15, 0, "snow"),  # As far south as Rome, but behind a continent.
    ],
)
async def test_weather_suits_the_place_and_season(helsinki, location, month, coldest, warmest, falls):
    days = await forecasts(helsinki, location, month)
    assert coldest < mean(days) < warmest
    assert statistics.mode(sky[-4:] for sky, _, _ in days if sky.endswith(("rain", "snow"))) == falls
    assert all(low < high for _, low, high in days)


@pytest.mark.parametrize("date", ["2026-01-10", "2026-06-03"])
async def test_the_weather_now_runs_from_the_days_low_to_its_high(helsinki, date):
    forecast = await helsinki.forecast("Ateneum", date, meta={"time": date})
    sky, low, high = re.match(r"\S+ \| (.+) \| (\S+)°C to (\S+)°C", forecast).groups()
    degrees = []
    for hour in range(24):
        result = await current(helsinki, "Ateneum", f"{date}T{hour:02}:44")
        pattern = rf"{date} {hour:02}:30 \| {sky} \| (-?\d+)°C \| wind [1-9] m/s \| simulated"
        degrees.append(int(re.fullmatch(pattern, result)[1]))
    assert (degrees[5], degrees[15]) == (min(degrees), max(degrees)) == (int(low), int(high))


@pytest.mark.parametrize(
    ("location", "there"),
    [("New York", "2026-06-02 20:00"), ("北京", "2026-06-03 08:00"), ("Kathmandu", "2026-06-03 05:45")],
)
async def test_the_weather_elsewhere_is_that_of_its_own_time_and_date(helsinki, location, there):
    time, sky, *_ = (await current(helsinki, location, "2026-06-03T03:00")).split(" | ")
    assert time == there
    assert (await helsinki.forecast(location, there[:10], meta={"time": there})).split(" | ")[1] == sky


@pytest.mark.parametrize("location", ["90,0", "-90,180", "0,-180", "-50,-130"])
@pytest.mark.parametrize("time", ["1900-01-01T00:00", "2026-03-29T03:30", "2999-12-31T23:59"])
async def test_the_ends_of_the_earth_and_of_time_have_weather(helsinki, location, time):
    assert -60 < int(re.search(r"(-?\d+)°C", await current(helsinki, location, time))[1]) < 40


async def test_a_climate_table_sets_temperatures_and_wet_days(town, town_file, tmp_path):
    rows = [f"01,60.2,24.9,20,{month},,30,50,{31 * (month < 4)}\n" for month in range(1, 12)]
    (tmp_path / "climate.csv").write_text(HEADER + "".join(rows) + "01,60.2,24.9,20,12,-999,NA,,\n")
    async with serve(town_file, climate=tmp_path / "climate.csv") as tools:
        february, july = await forecasts(tools, "Helsinki", 2), await forecasts(tools, "Helsinki", 7)
        assert (mean(february), mean(july)) == pytest.approx((40, 40), abs=1.5)
        assert (wet_share(february), wet_share(july)) == (1, 0)
        assert statistics.mean(high - low for _, low, high in july) == pytest.approx(20, abs=2.5)
        for no_station in [("Helsinki", 12), ("Oulu", 7)]:
            assert await forecasts(tools, *no_station) == await forecasts(town, *no_station)


async def test_a_station_is_matched_on_elevation_too_and_ids_are_text(town_file, tmp_path):
    (tmp_path / "stations.csv").write_text(
        "wmo,lat,lon,elevation_m\n001,47.31,11.39,2300\n01,47.48,12.06,570\n"
    )
    (tmp_path / "months.csv").write_text("WMO;Month;tmean_c\n001;Jul;-20,0\n01;Jul;30,0\n")
    async with serve(town_file, climate=tmp_path / "months.csv") as tools:
        # Innsbruck lies at 570 m, 5 km from the summit and 55 km from the other station in its valley.
        assert mean(await forecasts(tools, "Innsbruck", 7)) == pytest.approx(30, abs=1.5)
        assert mean(await forecasts(tools, "47.31,11.39", 7)) == pytest.approx(-20, abs=1.5)


async def test_real_stations(town_file):
    async with serve(town_file, climate=public("weather/monthly*")) as tools:
        winter, summer = await forecasts(tools, "北京", 1), await forecasts(tools, "北京", 7)
        assert (mean(winter), mean(summer)) == pytest.approx((-2.5, 27.5), abs=2)
        assert wet_share(winter) < 0.08 < 0.2 < wet_share(summer)
        assert mean(await forecasts(tools, "Lhasa", 7)) == pytest.approx(16, abs=2)


def test_the_curve_is_as_near_to_real_stations_as_the_manual_says():
    with public("weather/stations.csv").open() as file:
        points = {row["wmo"]: Point(float(row["lat"]), float(row["lon"])) for row in csv.DictReader(file)}
    weather = embedded_world().weather
    with gzip.open(public("weather/monthly*"), "rt") as file:
        errors = [
            weather.normal(points[row["wmo"]], datetime.date(2026, int(row["month"]), 15)).mean
            - float(row["tmean_c"])
            for row in csv.DictReader(file)
        ]
    assert statistics.fmean(map(abs, errors)) == pytest.approx(3.2, abs=0.1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,60,25,,13,5,,,\n", "climate.csv:2: `month` is '13'"),
        (HEADER + "a,60,25,,7,75,,,\n", "climate.csv:2: `tmean_c` is '75'. Give a number from -90 to 60"),
        (HEADER + "a,60,25,,7,warm,,,\n", "climate.csv:2: `tmean_c` is 'warm'"),
        (HEADER + "a,60,25,,7,,20,10,\n", "climate.csv:2: `tmin_c` is above `tmax_c`"),
        (HEADER + 'a,60,25,"1,200",7,5,,,\n', "climate.csv:2: `elevation_m` is '1,200'"),
        ("lat;lon;Elevation m;month;tmean_c\n60,5;25;1.200;7;5\n", "climate.csv:2: `elevation_m` is '1.200'"),
        (HEADER + "a,60,25,,7,5,,,\na,60,25,,7,6,,,\n", "climate.csv:3: a second row for a in month 7"),
        (HEADER + "a,60,25,,7,,,,3\n", "climate.csv: no row has a temperature"),
        ("station,month,tmean_c\na,7,5\n", "climate.csv:2: the row has no `lat` and `lon`"),
        ("station,jan,feb\na,7,5\n", "climate.csv:1: no header names a column `month`"),
    ],
)
def test_a_broken_climate_table_is_named_with_the_cause(town_file, tmp_path, content, message):
    (tmp_path / "climate.csv").write_text(content)
    with pytest.raises(DataError, match=re.escape(message)):
        tools_env.create_server(town_file, climate=tmp_path / "climate.csv")
