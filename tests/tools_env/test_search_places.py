import collections
import functools
import re

import osmium
import pytest

from tests.tools_env.maps import write_map
from tests.tools_env.support import public, serve
from tools_env.world import embedded_world
from tools_env.world.places import load_places, vocabulary
from tools_env.world.places.categories import category_of, listed, phrase

pytestmark = pytest.mark.anyio


def names(result):
    return [line.split(" | ")[0] for line in result.splitlines()]


async def test_a_category_is_listed_by_distance(town):
    assert (await town.search("cafe", center="A", sort_by="distance")).splitlines() == [
        "Café Åland | cafe | 110 m | 0.0000,0.0010 | hours unknown",
        "Chain | cafe | 220 m | 0.0000,0.0020 | hours unknown",
        "Grand | cafe | 330 m | 0.0000,0.0030 | hours unknown",
        "Chain | cafe | 2220 m | 0.0000,0.0200 | hours unknown",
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
        ("coffee shops near me", {"limit": 2}, ["Grand", "Café Åland"]),
        ("附近的咖啡店", {"limit": 2}, ["Grand", "Café Åland"]),
        ("chemist", {}, ["unnamed"]),
        ("日本料理", {}, ["Grand Cafe / Sushi"]),
        ("寿司", {}, ["Grand Cafe / Sushi"]),
        ("asian food", {}, ["Grand Cafe / Sushi"]),
        ("seafood restaurant", {}, ["Grand Cafe / Sushi"]),
        ("island coffee", {}, ["Café Åland"]),
        ("chain coffee", {}, ["Chain", "Chain"]),
        ("a", {}, ["A"]),
        ("italian restaurant", {}, ["no places found"]),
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
        ("Café-Åland", "Café Åland | cafe | 0 m"),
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
        ({"center": "Qqqq"}, "unknown place 'qqqq'"),
        ({"center": "Chain"}, "2 places are named 'chain': give lat,lon"),
        ({"center": "1,0"}, "1.0000,0.0000 is off the map (-0.0030,-0.0010 to 0.0060,0.0510)"),
        ({"region": "Paris"}, "paris is off the map"),
        ({"limit": 101}, "limit: must be less than or equal to 100"),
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


@pytest.mark.parametrize(
    ("query", "where"),
    [("cafes in Eastend", "eastend"), ("coffee near Pages", "pages"), ("Pages附近的咖啡馆", "pages")],
)
async def test_a_location_in_the_query_is_refused_with_the_remedy(town, query, where):
    assert (
        await town.search(query, center="A") == f"error: give '{where}' as center or region, not in the query"
    )


@pytest.mark.parametrize(
    ("query", "category"),
    [
        ("EV chargers", "charging station"),
        ("充电桩", "charging station"),
        ("nearest petrol station", "fuel"),
        ("Gas Stations open now", "fuel"),
        ("加油站", "fuel"),
        ("car park", "parking"),
        ("parks", "park"),
        ("restroom", "toilets"),
        ("酒店", "hotel"),
        ("sights", None),
        ("sushi", None),
        ("tesla charger", None),
        ("", None),
    ],
)
def test_a_query_is_mapped_to_its_category(query, category):
    assert category_of(query) == category


def test_no_phrase_of_the_vocabulary_has_two_meanings():
    entries = [
        f"{name}, {others}" for name, others in (*vocabulary.CATEGORIES.items(), *vocabulary.CUISINES.items())
    ]
    entries += [*vocabulary.GROUPS, vocabulary.OPEN, vocabulary.FILLERS]
    uses = collections.Counter(stems for entry in entries for stems in set(map(phrase, listed(entry))))
    assert [stems for stems, count in uses.items() if count > 1] == []


@pytest.mark.parametrize(
    ("english", "chinese"),
    [
        ("bank", "银行"),
        ("bar", "酒吧"),
        ("book shop", "书店"),
        ("cafe", "咖啡馆"),
        ("clothes shop", "服装店"),
        ("embassy", "大使馆"),
        ("gallery", "画廊"),
        ("hairdresser", "理发店"),
        ("hotel", "酒店"),
        ("museum", "博物馆"),
        ("nightclub", "夜店"),
        ("park", "公园"),
        ("pub", "酒馆"),
        ("restaurant", "餐厅"),
        ("shoe shop", "鞋店"),
        ("theatre", "剧院"),
        ("pharmacy", "药店"),
        ("sights", "景点"),
        ("italian restaurant", "意大利餐厅"),
        ("japanese", "日料"),
        ("cafe open now", "正在营业的咖啡店"),
    ],
)
async def test_chinese_words_find_what_english_ones_do(helsinki, english, chinese):
    options = {"center": "Helsinki", "meta": {"time": "2026-06-03T12:00"}}
    found = await helsinki.search(english, **options)
    assert found.count("\n") >= 4
    assert await helsinki.search(chinese, **options) == found


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("摩纳哥海洋博物馆", "Musée Océanographique"),
        ("海洋博物館", "Musée Océanographique"),
        ("MUSEE OCEANOGRAPHIQUE", "Musée Océanographique"),
        ("蒙特卡洛大赌场", "Casino de Monte Carlo"),
        ("洋海", "no places found"),  # The same characters in another order.
    ],
)
async def test_names_in_other_languages(monaco, query, first):
    assert names(await monaco.search(query, region="Monaco"))[0] == first


@functools.cache
def businesses(pattern):
    """The tags of each amenity, shop and sight, read without the package's help."""
    keys = osmium.filter.KeyFilter("amenity", "shop", "tourism", "leisure", "historic")
    return [dict(item.tags) for item in osmium.FileProcessor(public(pattern)).with_filter(keys)]


async def test_the_known_counts_of_chargers_and_fuel_stations(monaco, andorra):
    wide = {"radius": 20000, "limit": 100}
    assert len(names(await monaco.search("EV charger", center="Monte-Carlo", **wide))) == 11
    assert len(names(await andorra.search("充电桩", center="Encamp", **wide))) == 10
    assert len(names(await andorra.search("gas station", center="Encamp", **wide))) == 59


@pytest.mark.parametrize(
    ("pattern", "counts", "lost"),
    [
        ("osm/monaco*.pbf", (794, 186), 2),  # A clipped harbour, and a relation that joins a museum's sites.
        ("osm/andorra*.pbf", (1609, 120), 1),  # A clipped park.
    ],
)
def test_the_named_businesses_of_a_map_are_places_with_their_hours(pattern, counts, lost):
    named = [tags for tags in businesses(pattern) if "name" in tags]
    assert (len(named), sum("opening_hours" in tags for tags in named)) == counts
    expected = collections.Counter((plain(tags["name"]), tags.get("opening_hours", "")) for tags in named)
    found = collections.Counter((place.name, place.hours) for place in load_places(public(pattern), None).all)
    assert (expected - found).total() == lost


def plain(name):
    return " ".join(name.replace("|", "/").split())


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("cash machine", lambda tags: tags.get("amenity") == "atm" or tags.get("atm") == "yes"),
        (
            "church",
            lambda tags: (tags.get("amenity"), tags.get("religion")) == ("place_of_worship", "christian"),
        ),
        (
            "pizza restaurant",
            lambda tags: (
                tags.get("amenity") == "restaurant"
                and re.search(r"pizza(?![a-z])", f"{tags.get('cuisine')} {tags.get('name')}".lower())
            ),
        ),
    ],
)
async def test_andorra_agrees_with_its_tags(andorra, query, wanted):
    expected = [plain(tags.get("name", "unnamed")) for tags in businesses("osm/andorra*.pbf") if wanted(tags)]
    found = await andorra.search(query, center="Encamp", radius=20000, limit=100)
    assert len(expected) > 10
    assert sorted(names(found)) == sorted(expected)


async def test_bus_stops_are_found_but_take_no_name_from_a_place(helsinki):
    stops = await helsinki.search("公交站", center="Hakaniemi", sort_by="distance", limit=3)
    assert [line.split(" | ")[1] for line in stops.splitlines()] == ["bus stop"] * 3
    assert "bus stop" not in {place.category for place in embedded_world().places.named("Hakaniemi")}


async def test_a_city_wins_over_its_old_town_and_two_hamlets_are_refused(tmp_path):
    kinds = {"A": "town", "B": "city", "C": "hamlet", "D": "hamlet"}
    points = {node: (0, index / 100) for index, node in enumerate(kinds)}
    tags = {node: {"place": kind, "name": "Rock" if node < "C" else "Farm"} for node, kind in kinds.items()}
    async with serve(write_map(tmp_path, points, [("ABCD", {"highway": "primary"})], tags=tags)) as tools:
        assert await tools.route("Rock", "0,0.03") == await tools.route("0,0.01", "0,0.03")
        assert (await tools.route("Rock", "Farm")).startswith("error: 2 places are named 'farm'")


async def test_monaco_is_a_location_in_monaco(monaco):
    assert await monaco.search("cafe", center="Monaco") == await monaco.search(
        "cafe", center="43.7383,7.4244"
    )


async def test_words_that_no_place_fits_are_not_taken_for_a_lack_of_places(helsinki):
    assert (await helsinki.search("cheap hotel", center="Ateneum")).endswith("try 'hotel' alone")


async def test_a_square_wins_over_the_stops_named_after_it(helsinki):
    found = await helsinki.search("square", center="Senaatintori", limit=1)
    assert found.startswith("Senaatintori | square | 0 m")
