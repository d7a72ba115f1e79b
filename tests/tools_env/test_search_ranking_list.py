import re

import osmium
import pytest

from tests.tools_env.support import public

pytestmark = pytest.mark.anyio


async def rank(tools, query, region, **arguments):
    return await tools.call("map_search_ranking_list", query=query, region=region, **arguments)


def lists(result):
    """Each title, with the fields of its entries."""
    found = {}
    for line in result.splitlines():
        if " | " in line:
            found[next(reversed(found))].append(re.sub(r"^\d+\. ", "", line).split(" | "))
        else:
            found[line] = []
    return found


async def test_without_ratings_only_places_with_evidence_are_ranked_and_the_title_says_so(town):
    assert (await rank(town, "Cafes", "Eastend")).splitlines() == [
        "cafes within 5000 m of Eastend, by Wikidata entry and name translations (no ratings)",
        "1. Grand | cafe | 0.0000,0.0030 | in Wikidata",
        "2. Café Åland | cafe | 0.0000,0.0010 | 1 translation",
    ]


@pytest.mark.parametrize("query", ["cafes in Eastend", "Eastend cafes", "Eastend's cafes", "Eastend的cafes"])
async def test_the_query_may_repeat_the_region(town, query):
    assert await rank(town, query, "Eastend") == await rank(town, "cafes", "Eastend")


async def test_what_cannot_be_ranked(town):
    assert (await rank(town, "book shop", "Eastend")).startswith("no ranking: ")
    assert await rank(town, "zoo", "Eastend") == "no places found"
    assert (await rank(town, "cheap cafes", "Eastend")).endswith("try 'cafes' alone")
    assert await rank(town, "cafe", "Paris") == "error: paris is off the map"


@pytest.mark.parametrize(("max_lists", "max_items"), [(1, 1), (2, 4), (3, 2)])
async def test_the_numbers_of_lists_and_items(monaco, max_lists, max_items):
    found = lists(await rank(monaco, "景点", "Monaco", max_lists=max_lists, max_items=max_items))
    assert len(found) == max_lists
    assert max(map(len, found.values())) == max_items
    (_, overall), *narrower = found.items()
    assert overall[0][0] == "Musée Océanographique"
    for title, entries in narrower:
        assert {f"({category})" for _, category, *_ in entries} == {re.search(r"\(.*?\)", title)[0]}


async def test_a_ranking_stays_inside_the_border(monaco):
    assert "Casino de Monte Carlo" in await rank(monaco, "sights", "Monte-Carlo")
    assert "Musée Océanographique" not in await rank(monaco, "sights", "Monte-Carlo", max_items=20)


async def test_hotels_are_ranked_by_their_stars(andorra):
    hotels = osmium.FileProcessor(public("osm/andorra*.pbf")).with_filter(
        osmium.filter.TagFilter(("stars", "5"))
    )
    five_stars = {hotel.tags["name"] for hotel in hotels}
    ((title, entries),) = lists(await rank(andorra, "hotel", "Andorra", max_lists=1, max_items=20)).items()
    assert title == "hotel in Andorra, by hotel stars (no ratings)"
    assert {name for name, *_ in entries[: len(five_stars)]} == five_stars
    assert entries[len(five_stars)][3] == "4-star"


async def test_open_now_follows_the_time_of_the_call(helsinki):
    assert "Ateneum" in await rank(
        helsinki, "museums open now", "Helsinki", meta={"time": "2026-06-03T12:00"}
    )
    assert (
        await rank(helsinki, "museums open now", "Helsinki", meta={"time": "2026-06-03T03:00"})
        == "no places found"
    )
