"""A user's places file on the paper town, whose cafes lie east of A: Café Åland, Chain, Grand and Chain."""

import json

import pytest

from tests.tools_env.support import serve
from tools_env.errors import DataError
from tools_env.world.places import load_places

pytestmark = pytest.mark.anyio

TABLE = """name,lat,lon,category,cuisine,hours,rating,average_cost,price,currency,aliases
cafe aland,0.0001,0.0011,,,24/7,4.5,12.5,,EUR,奥兰咖啡
Chain,0,0.02,coffee shop,,,3,8,,EUR,
Newcomer,0,0.004,咖啡馆,意大利菜,Mo-Fr 09:00-17:00,4.8,25,,EUR,Uusi;Neu
Grand,0.004,0.003,hotel,,,4,30,90,EUR,
Market,0.004,0.005,hotel,,,,,120,EUR,
"""


@pytest.fixture(scope="module")
async def rated(town_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("places") / "places.csv"
    path.write_text(TABLE, encoding="utf-8")
    async with serve(town_file, places=path) as tools:
        yield tools


@pytest.fixture
def load(town_file, tmp_path):
    def load(text, name="places.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return load_places(town_file, tmp_path / name)

    return load


def names(result):
    return [line.split(" | ")[0] for line in result.splitlines()]


async def test_rows_enrich_their_namesakes_at_the_same_site_and_add_other_places(rated):
    assert (await rated.search("cafe", center="A", sort_by="distance")).splitlines() == [
        "Café Åland | cafe | 110 m | 0.0000,0.0010 | open now (00:00-24:00) | rating 4.5 | cost 12.50 EUR",
        "Chain | cafe | 220 m | 0.0000,0.0020 | hours unknown",
        "Grand | cafe | 330 m | 0.0000,0.0030 | hours unknown",
        "Newcomer | cafe | 440 m | 0.0000,0.0040 | closed now (09:00-17:00) | rating 4.8 | cost 25 EUR",
        "Chain | cafe | 2220 m | 0.0000,0.0200 | hours unknown | rating 3 | cost 8 EUR",
    ]
    assert (await rated.search("hotel", center="A")).splitlines() == [
        "Grand | hotel | 560 m | 0.0040,0.0030 | hours unknown | rating 4 | cost 30 EUR | price 90 EUR",
        "Market | hotel | 710 m | 0.0040,0.0050 | hours unknown | price 120 EUR",
    ]
    assert names(await rated.search("tram stop", center="A")) == ["Market", "Market"]


@pytest.mark.parametrize(
    ("query", "arguments", "expected"),
    [
        ("cafe", {"min_rating": 4.5}, ["Café Åland", "Newcomer"]),
        ("cafe", {"min_rating": 0}, ["Café Åland", "Newcomer", "Chain"]),
        ("cafe", {"min_rating": 4.9}, ["no places found"]),
        ("cafe", {"price_max": 12.5}, ["Café Åland", "Chain"]),
        ("cafe", {"price_max": 0}, ["no places found"]),
        ("cafe", {"price_min": 12.5, "price_max": 24}, ["Café Åland"]),
        ("cafe", {"price_category": "price"}, ["no places found"]),
        ("cafe", {"sort_by": "rating:d"}, ["Newcomer", "Café Åland", "Chain", "Chain", "Grand"]),
        ("cafe", {"sort_by": "price:a"}, ["Chain", "Café Åland", "Newcomer", "Chain", "Grand"]),
        ("cafe", {"sort_by": "price:d", "limit": 2}, ["Newcomer", "Café Åland"]),
        ("hotel", {"price_min": 50}, ["Market"]),
        ("hotel", {"price_min": 50, "price_category": "price"}, ["Grand", "Market"]),
        ("hotel", {"price_category": "average_cost"}, ["Grand"]),
        ("cafe open now", {}, ["Café Åland"]),
        ("italian", {}, ["Newcomer"]),
        ("奥兰", {}, ["Café Åland"]),
        ("neu", {}, ["Newcomer"]),
        ("cafe", {"price_min": 9, "price_max": 8}, ["error: price_min is above price_max"]),
    ],
)
async def test_filters_and_orders(rated, query, arguments, expected):
    assert names(await rated.search(query, center="A", **arguments)) == expected


async def test_meeting_places_are_filtered_too(rated):
    arguments = {"query": "cafe", "origins": ["A", "Uusi"], "min_rating": 4, "price_max": 20}
    assert await rated.call("map_search_central_places", **arguments) == (
        "Café Åland | cafe | 110 m, 330 m | 0.0000,0.0010 | open now (00:00-24:00)"
        " | rating 4.5 | cost 12.50 EUR"
    )


async def test_a_ranking_uses_the_ratings(rated):
    found = await rated.call("map_search_ranking_list", query="cafe", region="Eastend", max_items=5)
    assert found.splitlines() == [
        "cafe within 5000 m of Eastend, by rating",
        "1. Newcomer | cafe | 0.0000,0.0040 | rating 4.8 | cost 25 EUR",
        "2. Café Åland | cafe | 0.0000,0.0010 | rating 4.5 | cost 12.50 EUR",
        "3. Chain | cafe | 0.0000,0.0200 | rating 3 | cost 8 EUR",
        "cafe (italian) within 5000 m of Eastend, by rating",
        "1. Newcomer | cafe | 0.0000,0.0040 | rating 4.8 | cost 25 EUR",
    ]


async def test_what_a_file_cannot_decide_is_refused(town_file, tmp_path):
    (path := tmp_path / "places.csv").write_text(
        "name,lat,lon,price\nGrand,0,0.003,5 EUR\nChain,0,0.02,9 SEK\n"
    )
    async with serve(town_file, places=path) as tools:
        for arguments, expected in [
            ({"min_rating": 1}, "error: the map has no ratings"),
            (
                {"price_category": "average_cost"},
                "error: the map has no average_cost: set price_category to price",
            ),
            ({"sort_by": "price:a"}, "error: prices here are in EUR and SEK: search a smaller area"),
            (
                {"price_max": 6, "radius": 500},
                "Grand | cafe | 330 m | 0.0000,0.0030 | hours unknown | price 5 EUR",
            ),
        ]:
            assert await tools.search("cafe", center="A", **arguments) == expected


ROW = {"name": "Nook", "lat": 0.001, "lon": 0.002, "category": "cafe", "rating": 4.5, "average_cost": 1250}


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.json", json.dumps([ROW | {"aliases": [], "price": None}], indent=2), "utf-8"),
        (
            "a.jsonl",
            json.dumps(ROW | {"name": "Nook\0", "category": ["Cafés"], "currency": "ＥＵＲ"}),
            "utf-8-sig",
        ),
        (
            "a.csv",
            "Mine\n\nTitle;Latitude;Lng;Type;Score;Avg Cost\nNook;0,001;0,002;cafe;4,5;1.250,00\n",
            "utf-8",
        ),
        (
            "a.tsv",
            "name\tlat\tlon\tkind\trating\tcost\tprice\nNook\t0.001 N\t0.002°\tcafe\t4.5\t1 250\tN/A\n",
            "utf-16",
        ),
        ("a.csv", "名称,纬度,经度,类别,评分,人均\nNook,0.001,0.002,咖啡店,4.5,1250\n", "gb18030"),
    ],
)
def test_the_forms_of_a_file_read_alike(load, name, text, encoding):
    (place,) = load(text, name, encoding).named("Nook")
    assert (place.category, place.point, place.rating) == ("cafe", (0.001, 0.002), 4.5)
    assert (place.average_cost, place.price) == (1250, None)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("€12,50", (12.5, "EUR")), ("1,234.5 usd", (1234.5, "USD")), ("$7", (7, "$")), ("80元", (80, "CNY"))],
)
def test_a_price_may_carry_its_currency(load, cell, expected):
    (place,) = load(f'name,lat,lon,price\nGrand,0,0.003,"{cell}"\n').named("Grand")
    assert (place.price, place.currency) == expected


def test_of_two_rows_at_a_site_the_nearer_is_the_place_on_the_map(load):
    found = load("name,lat,lon,rating\nGrand,0,0.0037,2\nGrand,0,0.003,5\nGrand,0,0.003,5\n").named("Grand")
    assert [(place.point.lon, place.category, place.rating, place.notable) for place in found] == [
        (0.003, "cafe", 5, True),
        (0.0037, "cafe", 2, False),
    ]


def test_an_edited_file_is_read_again(load):
    for rating in (2, 4.25):
        assert load(f"name,lat,lon,rating\nGrand,0,0.003,{rating}\n").resolve("Grand").rating == rating


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": " "}, "the row has no `name`"),
        ({"name": {"en": "Nook"}}, "Write it as text"),
        ({"name": "x" * 201}, "over 200 characters"),
        ({"lon": None}, "the row has no `lon`"),
        ({"lat": 91}, "`lat` is 91. Write a number from -90 to 90"),
        ({"lat": 0.09, "lon": 0}, "off the map. Swap `lat` and `lon`"),
        ({"lat": 40}, "off the map. Correct it"),
        ({"name": "Other", "category": ""}, "Give the row a `category`"),
        ({"rating": 87}, "`rating` is 87. Write a number from 0 to 10"),
        ({"rating": True}, "`rating` is True"),
        ({"rating": 3}, "an earlier row says other things of 'Nook'"),
        ({"price": "1,250"}, "reads two ways. Write 1250 or 1.25"),
        ({"price": "10-20"}, "Write one amount"),
        ({"price": "$$"}, "Write one amount"),
        ({"price": "5k"}, "Write one amount"),
        ({"price": -1}, "`price` is -1"),
        ({"price": "5 EUR", "currency": "USD"}, "both EUR and USD"),
        ({"currency": "dollars"}, "Write a code of three letters"),
        ({"hours": "9 till late"}, "Write them as OpenStreetMap does"),
    ],
)
def test_a_bad_row_is_refused_by_file_and_line(load, change, message):
    with pytest.raises(DataError, match=r"places\.jsonl:2: ") as error:
        load(f"{json.dumps(ROW)}\n{json.dumps(ROW | change)}\n", "places.jsonl")
    assert message in str(error.value)
