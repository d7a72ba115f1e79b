import pytest

pytestmark = pytest.mark.anyio


def names(result):
    return [line.split(" | ")[0] for line in result.splitlines()]


async def test_a_category_is_listed_by_distance(town):
    assert (await town.search("cafe", center="A", sort_by="distance")).splitlines() == [
        "Café Åland | cafe | 110 m | 0.0000,0.0010",
        "Chain | cafe | 220 m | 0.0000,0.0020",
        "Grand | cafe | 330 m | 0.0000,0.0030",
        "Chain | cafe | 2220 m | 0.0000,0.0200",
    ]


@pytest.mark.parametrize(
    ("query", "arguments", "expected"),
    [
        ("cafe", {}, ["Grand", "Café Åland", "Chain", "Chain"]),
        (" CAFÉS ", {"limit": 2}, ["Grand", "Café Åland"]),
        ("cafe", {"radius": 300}, ["Café Åland", "Chain"]),
        ("pharmacies", {}, ["unnamed"]),
        ("japanese restaurants", {}, ["Grand Cafe / Sushi"]),
        ("grand", {}, ["Grand", "Grand Cafe / Sushi"]),
        ("aland", {}, ["Café Åland"]),
        ("book shops", {}, ["Pages"]),
        ("shop", {}, ["Pages", "Stuff"]),
        ("japanese pharmacy", {}, ["no places found"]),
        ("?", {}, ["no places found"]),
    ],
)
async def test_what_is_found_and_in_which_order(town, query, arguments, expected):
    assert names(await town.search(query, center="A", **arguments)) == expected


@pytest.mark.parametrize(
    ("center", "nearest"),
    [
        ("cafe  aland", "Café Åland | cafe | 0 m"),
        ("Island Coffee", "Café Åland | cafe | 0 m"),
        (" 0.0 , 0.019 ", "Chain | cafe | 110 m"),
        ("Market", "Grand | cafe | 500 m"),  # Two stops side by side are one place.
        ("Eastend", "Chain | cafe | 110 m"),  # The suburb, not its station.
    ],
)
async def test_the_center_is_a_name_or_a_coordinate(town, center, nearest):
    assert (await town.search("cafe", center=center, sort_by="distance")).startswith(nearest)


async def test_the_center_falls_back_to_the_region_and_then_the_position(town):
    async def nearest(position, **arguments):
        meta = {"position": position}
        return names(await town.search("cafe", sort_by="distance", limit=1, meta=meta, **arguments))

    assert await nearest("0,0") == ["Café Åland"]
    assert await nearest("0,0.004") == ["Grand"]
    assert await nearest("0,0", region="Eastend") == ["Chain"]
    assert await nearest("50,50", center="Grand") == ["Grand"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({}, "the user's position is unknown: give center"),
        ({"center": "Atlantis"}, "unknown place 'atlantis'"),
        ({"center": "Chain"}, "2 places are named 'chain': give lat,lon"),
        ({"center": "1,0"}, "1.0000,0.0000 is off the map (-0.0030,-0.0010 to 0.0060,0.0510)"),
        ({"center": "A", "region": "B"}, "the map has no region borders: give center or region, not both"),
        ({"min_rating": 0}, "the map has no ratings"),
        ({"sort_by": "rating:d"}, "the map has no ratings"),
        ({"sort_by": "price:a"}, "the map has no prices"),
        ({"price_min": 0}, "the map has no prices"),
        ({"price_max": 9}, "the map has no prices"),
        ({"price_category": "price"}, "the map has no prices"),
        ({"radius": 99}, "radius: must be greater than or equal to 100"),
        ({"radius": 20001}, "radius: must be less than or equal to 20000"),
        ({"center": " "}, "center: must be 1 to 200 characters"),
        ({"near": "A"}, "near: no such parameter"),
    ],
)
async def test_refusals(town, arguments, reason):
    assert await town.search("cafe", **arguments) == f"error: {reason}"


async def test_helsinki_has_places_that_are_mapped_as_areas(helsinki):
    found = await helsinki.search("museum", center="Helsinki")
    assert {"Ateneum", "Kiasma"} <= set(names(found))
