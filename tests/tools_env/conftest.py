"""Clients of the embedded map, and of a town small enough to work answers out on paper.

The town lies on the equator, where 0.001° is 111.2 m either way. A to B is 1,112 m.

    D ────────── C        A to B is one-way, and B-C-D-A is 2,224 m.
    │          ╱ │        A-C is a footway of 1,243 m.
    │   ╱        │
    A ─────────▶ B ══════ E ══════ F      B-E-F is a toll motorway, 4,448 m; C-F is a lane of 4,483 m.
    ┊
    G ── H                The way from A to G is clipped, so G-H is an island.
"""

import osmium
import pytest

from tests.tools_env.support import public, serve

CORNERS = {
    "A": (0, 0),
    "B": (0, 0.01),
    "C": (0.005, 0.01),
    "D": (0.005, 0),
    "E": (0, 0.03),
    "F": (0, 0.05),
    "G": (-0.002, 0),
    "H": (-0.002, 0.001),
}
STREETS = [
    ("AB", {"highway": "residential", "oneway": "yes", "maxspeed": "40"}),
    ("BCDA", {"highway": "residential"}),
    ("AC", {"highway": "footway"}),
    ("BEF", {"highway": "motorway", "oneway": "no", "toll": "yes", "hgv": "no"}),
    ("CF", {"highway": "unclassified"}),
    ("A?GH", {"highway": "residential"}),
]
PLACES = [
    *((point, {"name": name, "tourism": "artwork"}) for name, point in CORNERS.items()),
    ((0, 0.001), {"name": "Café Åland", "name:en": "Island Coffee", "amenity": "cafe"}),
    ((0, 0.003), {"name": "Grand", "amenity": "cafe", "wikidata": "Q1"}),
    ((0, 0.002), {"name": "Chain", "amenity": "cafe"}),
    ((0, 0.02), {"name": "Chain", "amenity": "cafe"}),
    ((0.001, 0), {"name": "Grand Cafe | Sushi", "amenity": "restaurant", "cuisine": "japanese;fish"}),
    ((0.002, 0), {"amenity": "pharmacy"}),
    ((0.003, 0), {"name": "Pages", "shop": "books"}),
    ((0.004, 0), {"name": "Stuff", "shop": "yes"}),
    ((0.0040, 0.005), {"name": "Market", "railway": "tram_stop"}),
    ((0.0042, 0.005), {"name": "Market", "railway": "tram_stop"}),
    ((0.005, 0.005), {"name": "Eastend", "railway": "station"}),
    ((0, 0.021), {"name": "Eastend", "place": "suburb"}),
]


@pytest.fixture(scope="session")
def town_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "town.osm.pbf"
    ids = {name: number for number, name in enumerate(CORNERS, 1)} | {"?": 999}
    with osmium.SimpleWriter(path) as writer:
        for number, ((lat, lon), tags) in enumerate(PLACES, 1):
            writer.add_node(osmium.osm.mutable.Node(id=number, location=(lon, lat), tags=tags))
        for number, (corners, tags) in enumerate(STREETS, 1):
            writer.add_way(osmium.osm.mutable.Way(id=number, nodes=[ids[c] for c in corners], tags=tags))
    return path


@pytest.fixture(scope="module")
async def town(town_file):
    async with serve(town_file) as tools:
        yield tools


@pytest.fixture(scope="module")
async def helsinki():
    async with serve() as tools:
        yield tools


@pytest.fixture(scope="module")
async def monaco():
    async with serve(public("osm/monaco*.pbf")) as tools:
        yield tools


@pytest.fixture(scope="module")
async def andorra():
    async with serve(public("osm/andorra*.pbf")) as tools:
        yield tools
