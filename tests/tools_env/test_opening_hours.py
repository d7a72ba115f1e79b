import datetime

import pytest

from tools_env.world.geo import Point
from tools_env.world.places import hours

pytestmark = pytest.mark.anyio

HELSINKI, MONACO = Point(60.17, 24.94), Point(43.735, 7.42)


def describe(rule, time, point=None):
    return hours.describe(rule, datetime.datetime.fromisoformat(time), point)


@pytest.mark.parametrize(
    ("rule", "time", "expected"),
    [  # 2026-06-03 is a Wednesday.
        ("Mo-Fr 10:00-18:00", "2026-06-03T10:00", "open now (10:00-18:00)"),
        ("Mo-Fr 10:00-18:00", "2026-06-03T18:00", "closed now (10:00-18:00)"),
        ("Mo-Fr 10:00–18:00", "2026-06-06T12:00", "closed today"),
        ("11:00-14:00,17:00-22:00", "2026-06-03T15:00", "closed now (11:00-14:00, 17:00-22:00)"),
        ("24/7", "2026-06-03T23:59", "open now (00:00-24:00)"),
        ("Tu 20:00-02:00", "2026-06-02T23:00", "open now (20:00-24:00)"),
        ("Tu 20:00-02:00", "2026-06-03T01:59", "open now (00:00-02:00)"),
        ("Tu 20:00-02:00", "2026-06-02T01:00", "closed now (20:00-24:00)"),
        ("Jul-Aug 10:00-18:00", "2026-06-03T12:00", "closed today"),
        ('We 11:00-15:00 open "Lunch"', "2026-06-03T12:00", "open now (11:00-15:00)"),
        ('"by appointment"', "2026-06-03T12:00", "hours unknown"),
        ('08:00-19:00 || "by appointment"', "2026-06-03T12:00", "open now (08:00-19:00)"),
        ('Mo 08:00-19:00 || "by appointment"', "2026-06-03T12:00", "hours unknown"),
        ("Summer only", "2026-06-03T12:00", "hours unknown"),
        ("", "2026-06-03T12:00", "hours unknown"),
    ],
)
def test_the_hours_of_a_day(rule, time, expected):
    assert describe(rule, time) == expected


def test_holidays_are_those_of_the_place():
    rule, independence_day, national_day = "10:00-18:00; PH off", "2027-12-06T12:00", "2026-11-19T12:00"
    assert describe(rule, independence_day, HELSINKI) == "closed today"
    assert describe(rule, independence_day, MONACO) == "open now (10:00-18:00)"
    assert describe(rule, national_day, HELSINKI) == "open now (10:00-18:00)"
    assert describe(rule, national_day, MONACO) == "closed today"


def test_the_sun_is_that_of_the_place():
    """At midwinter it sets at about 15:13 in Helsinki, and 16:56 in Monaco."""
    assert describe("sunrise-sunset", "2026-12-21T16:00", HELSINKI).startswith("closed now (09:2")
    assert describe("sunrise-sunset", "2026-12-21T16:00", MONACO).startswith("open now (08:0")


async def test_a_search_heeds_the_holidays_and_the_sun_of_its_map(monaco, andorra):
    async def state(tools, name, region, time):
        found = await tools.search(name, region=region, meta={"time": time})
        return found.splitlines()[0].split(" | ")[4]

    post_office = (monaco, "Bureau de Monaco Fontvieille", "Monaco")
    assert await state(*post_office, "2026-11-18T12:00") == "open now (08:00-19:00)"
    assert await state(*post_office, "2026-11-19T12:00") == "closed today"
    rocks = (andorra, "Museu Obert de Geologia", "Andorra")
    assert (await state(*rocks, "2026-06-21T20:30")).startswith("open now")
    assert (await state(*rocks, "2026-12-21T18:00")).startswith("closed now")


@pytest.mark.parametrize("query", ["cafes open now", "open cafe", "cafe that is open", "营业中的咖啡馆"])
@pytest.mark.parametrize("time", ["2026-06-03T08:15", "2026-06-07T19:30"])
async def test_open_now_keeps_only_the_places_known_to_be_open(helsinki, query, time):
    options = {"center": "Helsinki", "limit": 100, "meta": {"time": time}}
    every = (await helsinki.search("cafe", **options)).splitlines()
    expected = [line for line in every if "| open now" in line]
    assert 0 < len(expected) < len([line for line in every if "hours unknown" not in line])
    assert (await helsinki.search(query, **options)).splitlines() == expected
