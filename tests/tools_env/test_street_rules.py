"""Barriers, access tags and turn restrictions, on a street of 2,220 m with a way round of 4,450 m.

n ─────────────────────── m
│           l             │       The street a-e is four ways, of 556 m each.
a ─── b ─── c ─── d ───── e       The side street c-l is a dead end.
"""

import pytest

from tests.tools_env.maps import metres, spell, write_map
from tests.tools_env.support import serve
from tools_env.world.geo import Point
from tools_env.world.streets import Streets
from tools_env.world.streets.modes import MODES

POINTS = {name: (0, 0.005 * index) for index, name in enumerate("abcde")}
POINTS |= {"n": (0.01, 0), "m": (0.01, 0.02), "l": (0.005, 0.01)}
ROAD = {"highway": "residential"}
WAYS = ["ab", "bc", "cd", "de", "cl", "anme"]
ALL = set(MODES)
MOTOR = {"driving", "motorcycle", "truck"}
VEHICLES = MOTOR | {"bicycling"}


def sign(source, via, target, **tags):
    members = [(source, "from"), *((member, "via") for member in via), (target, "to")]
    return members, {"type": "restriction"} | tags


def streets(folder, *signs, node=None, way=None, ways=WAYS):
    """`node` is the tags of b, and `way` those of b-c."""
    ways = [(nodes, ROAD | (way or {}) if nodes == "bc" else ROAD) for nodes in ways]
    return Streets(write_map(folder, POINTS, ways, signs, {"b": node or {}}))


def length(streets, ends, mode="driving"):
    return round(streets.roads(mode).route(*(Point(*POINTS[end]) for end in ends)).metres, -1)


def diverted(streets, ends="ae"):
    lengths = {mode: length(streets, ends, mode) for mode in MODES}
    assert set(lengths.values()) <= {2220, 4450}
    return {mode for mode, metres in lengths.items() if metres == 4450}


@pytest.mark.parametrize(
    ("tags", "modes"),
    [
        ({"barrier": "bollard"}, MOTOR),
        ({"barrier": "block", "motorcycle": "yes", "bicycle": "no"}, VEHICLES - {"motorcycle"}),
        ({"barrier": "stile"}, VEHICLES),
        ({"barrier": "fence"}, ALL),
        ({"barrier": "toll_booth"}, set()),
        ({"barrier": "gate"}, set()),
        ({"barrier": "gate", "locked": "yes"}, ALL),
        ({"barrier": "gate", "access": "private", "foot": "yes"}, VEHICLES),
        ({"barrier": "lift_gate", "motor_vehicle": "destination"}, MOTOR),
        ({"barrier": "height_restrictor", "maxheight": "2.2"}, {"truck"}),
        ({"motor_vehicle": "no"}, MOTOR),
        ({"highway": "crossing", "bicycle": "no"}, set()),
    ],
)
def test_a_node_stops_those_whom_it_is_closed_to(tmp_path, tags, modes):
    barred = streets(tmp_path, node=tags, ways=["abcde", "anme"])
    assert diverted(barred) == diverted(barred, "ea") == modes


@pytest.mark.parametrize(
    ("tags", "forwards", "backwards"),
    [
        ({"motor_vehicle:backward": "no"}, set(), MOTOR),
        ({"access": "destination"}, VEHICLES, VEHICLES),
        ({"maxweight": "3.5 t"}, {"truck"}, {"truck"}),
        ({"maxheight": "13'6\""}, set(), set()),
        ({"motorcycle:conditional": "no @ (22:00-07:00)"}, {"motorcycle"}, {"motorcycle"}),
        ({"motor_vehicle:conditional": "no @ (weight>20)"}, set(), set()),
    ],
)
def test_a_way_is_no_way_through_for_those_whom_it_limits(tmp_path, tags, forwards, backwards):
    limited = streets(tmp_path, way=tags)
    assert (diverted(limited), diverted(limited, "ea")) == (forwards, backwards)


def test_a_street_for_destinations_leads_to_them(tmp_path):
    ways = [("abcd", ROAD | {"access": "destination"}), ("anmed", ROAD)]
    local = Streets(write_map(tmp_path, POINTS, ways))
    assert [length(local, ends) for ends in ("ac", "cb", "be", "ae")] == [1110, 560, 1670, 4450]


@pytest.mark.parametrize(
    ("relation", "modes"),
    [
        (sign(0, "b", 1, restriction="no_straight_on"), VEHICLES),
        (sign(0, "b", 1, restriction="no_entry", **{"except": "psv;bicycle"}), MOTOR),
        (sign(0, "b", 1, restriction="no_straight_on", **{"except": "motorcar"}), VEHICLES - {"driving"}),
        (sign(0, "b", 1, **{"restriction:hgv": "no_straight_on"}), {"truck"}),
        (sign(0, "b", 1, restriction="no_straight_on", type="restriction:motorcycle"), {"motorcycle"}),
        (sign(0, "b", 1, **{"restriction:conditional": "no_straight_on @ (07:00-09:00)"}), VEHICLES),
        (sign(0, "b", 1, restriction="no_right_turn_on_red"), set()),
        (sign(0, "b", 1, restriction="only_straight_on"), set()),
        (sign(0, [1], 2, restriction="only_straight_on"), set()),
        (sign(0, "b", 99, restriction="only_left_turn"), set()),  # The extract lacks the way.
        (sign(0, "d", 1, restriction="no_straight_on"), set()),  # The members do not meet.
        (sign(0, [2, 1], 3, restriction="no_straight_on"), VEHICLES),
    ],
)
def test_a_restriction_binds_its_modes_in_its_direction(tmp_path, relation, modes):
    signed = streets(tmp_path, relation, ways=[*WAYS[:4], "anme"])
    assert (diverted(signed), diverted(signed, "ea")) == (modes, set())


def test_only_one_way_on_forbids_the_others(tmp_path):
    signed = streets(tmp_path, sign(1, "c", 2, restriction="only_straight_on"))
    assert [length(signed, ends) for ends in ("bd", "bl", "dl", "lb")] == [
        1110,
        2220,
        1110,
        1110,
    ]  # Back at d.


def test_a_restriction_by_way_of_a_street_binds_only_those_who_come_its_way(tmp_path):
    for restriction, target in (("no_left_turn", 4), ("only_straight_on", 2)):
        signed = streets(tmp_path, sign(0, [1], target, restriction=restriction))
        assert [length(signed, ends) for ends in ("al", "bl", "ad")] == [2780, 1110, 1670]


def test_a_sign_on_a_way_that_was_not_split_binds_the_side_that_it_faces(tmp_path):
    signed = streets(tmp_path, sign(0, "c", 1, restriction="no_left_turn"), ways=["abcde", "cl", "anme"])
    assert [length(signed, ends) for ends in ("al", "el", "ae")] == [3890, 1670, 2220]


@pytest.mark.anyio
async def test_each_side_of_a_bollard_is_reached_from_that_side(tmp_path):
    path = write_map(tmp_path, POINTS, [("abcde", ROAD), ("anme", ROAD)], tags={"b": {"barrier": "bollard"}})
    async with serve(path) as tools:
        near, far = [await tools.route("0,0", end) for end in ("0,0.0045", "0,0.0055")]
    assert [metres(result.split(" | ")[1]) for result in (near, far)] == [610, 6170]


@pytest.mark.anyio
async def test_a_drive_that_a_bollard_cuts_short_says_how_much_is_walked(tmp_path):
    async with serve(
        write_map(tmp_path, POINTS, [("abcd", ROAD)], tags={"b": {"barrier": "bollard"}})
    ) as tools:
        assert (
            await tools.route(spell(POINTS["c"]), "0,0") == "driving | 1110 m | 8 min | 560 m of it on foot"
        )


@pytest.mark.anyio
async def test_trains_stop_at_stations_and_halts_and_not_at_the_metro(tmp_path):
    tags = {
        "a": {"railway": "station", "station": "subway", "name": "Metro"},
        "b": {"railway": "station", "disused": "yes", "name": "Closed"},
        "c": {"railway": "halt", "name": "Halt"},
        "d": {"public_transport": "station", "train": "yes", "name": "Plain"},
        "e": {"railway": "station", "historic": "building", "subway": "yes", "train": "yes", "name": "Both"},
    }
    async with serve(write_map(tmp_path, POINTS, [("abcde", ROAD)], tags=tags)) as tools:

        async def names(query):
            found = await tools.search(query, center="0,0", sort_by="distance")
            return [line.split(" | ")[0] for line in found.splitlines()]

        assert await names("train station") == await names("火车站") == ["Halt", "Plain", "Both"]
        assert await names("metro station") == await names("地铁站") == ["Metro", "Both"]
