"""Regions, on a map of squares. 0.01° is 1,112 m.

lon   0 ──── 0.02 ──── 0.04     0.06 ── 0.07    0.08 ── 0.09
      │ West  │  East   │       │ Twin  │       │ Twin  │       A larger East covers West and East.
"""

import osmium
import pytest
from osmium.osm import mutable

from tests.tools_env.support import serve

pytestmark = pytest.mark.anyio

BORDERS = [
    ("West", 0, 0.02),
    ("East", 0.02, 0.04),
    ("East", 0, 0.05),
    ("Twin", 0.06, 0.07),
    ("Twin", 0.08, 0.09),
]
PLACES = [
    (0.001, {"name": "Far West", "amenity": "cafe"}),
    (0.018, {"name": "Near West", "amenity": "cafe"}),
    (0.021, {"name": "Near East", "amenity": "cafe"}),
    (0.039, {"name": "Far East", "amenity": "cafe"}),
    (0.089, {"name": "Outpost", "amenity": "cafe"}),
    (0.017, {"name": "West", "place": "town"}),
    (0.040, {"name": "Pointville", "place": "village"}),
]


@pytest.fixture(scope="module")
async def squares(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "squares.osm.pbf"
    with osmium.SimpleWriter(path) as writer:
        for number, (lon, tags) in enumerate(PLACES, 1):
            writer.add_node(mutable.Node(id=number, location=(lon, 0), tags=tags))
        for number, (_, west, east) in enumerate(BORDERS, 1):
            for corner, location in enumerate([(west, -0.01), (east, -0.01), (east, 0.01), (west, 0.01)]):
                writer.add_node(mutable.Node(id=100 * number + corner, location=location))
        for number, (name, *_) in enumerate(BORDERS, 1):
            tags = {"boundary": "administrative", "name": name} | (
                {"name:zh": "西城"} if name == "West" else {}
            )
            writer.add_way(
                mutable.Way(id=number, nodes=[100 * number + n for n in (0, 1, 2, 3, 0)], tags=tags)
            )
        writer.add_way(mutable.Way(id=99, nodes=[1, 2, 3, 4, 5], tags={"highway": "residential"}))
    async with serve(path) as tools:
        yield tools


def names(result):
    return [line.split(" | ")[0] for line in result.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {"region": "West"},
            ["Near West", "Far West"],
        ),  # From the town, whose second nearest is over the border.
        ({"region": "西城区"}, ["Near West", "Far West"]),
        ({"region": "West", "radius": 500}, ["Near West"]),
        ({"region": "West", "center": "Far West"}, ["Far West", "Near West"]),
        ({"region": "West", "center": "Near East", "radius": 1000}, ["Near West"]),
        ({"region": "East", "center": "Far West"}, ["Near East", "Far East"]),  # The inner of the two.
        ({"region": "Pointville"}, ["Far East", "Near East", "Near West", "Far West"]),
        ({"region": "Pointville", "radius": 200}, ["Far East"]),
        (
            {"region": "Pointville", "radius": 6000},
            ["Far East", "Near East", "Near West", "Far West", "Outpost"],
        ),
        ({"region": "Pointville", "center": "Far West", "radius": 200}, ["Far West"]),
        ({"region": "Pointville", "center": "Outpost", "radius": 6000}, ["Far East"]),
        ({"region": "Twin"}, ["error: 2 regions are named 'twin': give center and radius"]),
        ({"region": "Helsinki"}, ["error: helsinki is off the map"]),
        ({"region": "1,1"}, ["error: 1.0000,1.0000 is off the map"]),
    ],
)
async def test_how_region_center_and_radius_combine(squares, arguments, expected):
    meta = {"position": "0,0.089"}
    assert names(await squares.search("cafe", sort_by="distance", meta=meta, **arguments)) == expected


async def test_a_border_is_searched_whole_unless_a_radius_is_given(andorra):
    async def points(**arguments):
        found = await andorra.search("fuel", region="Encamp", limit=100, **arguments)
        return [float(line.split(" | ")[3].split(",")[1]) for line in found.splitlines()]

    assert max(await points()) > 1.72  # El Pas de la Casa is in the parish, 12 km from its town.
    assert max(await points(radius=5000)) < 1.65


async def test_the_parishes_divide_andorra(andorra):
    async def pharmacies(region):
        lines = (await andorra.search("pharmacy", region=region, limit=100)).splitlines()
        return [line.split(" | ")[3] for line in lines if " | " in line]

    parishes = "Andorra la Vella,Canillo,Encamp,escaldes engordany,La Massana,Ordino,Sant Julia de Loria"
    whole = await pharmacies("安道尔")
    assert len(whole) > 25
    assert sorted(whole) == sorted(
        [point for name in parishes.split(",") for point in await pharmacies(name)]
    )


async def test_the_quarters_of_monaco(monaco):
    assert "Musée Océanographique" in names(await monaco.search("museum", region="Monaco-Ville"))
    assert "Musée Océanographique" not in names(await monaco.search("museum", region="Fontvieille"))
    assert "Casino de Monte Carlo" in names(await monaco.search("casino", region="monte carlo"))
    assert await monaco.search("casino", region="Monaco-Ville") == "no places found"


@pytest.mark.parametrize("region", ["Helsinki", "Helsingfors", "赫尔辛基市"])
async def test_helsinki_is_a_region_of_the_embedded_map(helsinki, region):
    assert {"Ateneum", "Kiasma"} <= set(names(await helsinki.search("museum", region=region)))
