import pytest

from tests.tools_env.live.stand_ins import live

pytestmark = pytest.mark.anyio


@pytest.fixture
async def web(searxng):
    async with live(searxng) as tools:
        yield lambda query: tools.call("web_search", query=query)


async def test_the_first_results_are_listed(web):
    expected = [f"Page {n} | On 北京 & 서울?. | https://example.org/{n}" for n in range(5)]
    assert (await web("北京 & 서울?")).splitlines() == expected


async def test_a_page_can_add_no_field_or_line_and_is_cut_short(web, searxng):
    results = [{"url": "https://a.example", "title": "A | B\nC", "content": "word " * 999}, {"url": None}]
    searxng.script.append({"results": [*results, {"url": "https://b.example", "content": None}]})
    long, bare = (line.split(" | ") for line in (await web("x")).splitlines())
    assert (long[0], len(long[1]), long[2]) == ("A / B C", 300, "https://a.example")
    assert bare == ["untitled", "no text", "https://b.example"]


async def test_a_query_cannot_command_the_instance(web, searxng):
    await web("!! !wp :fr <9 wow! site:example.org")
    assert searxng.seen[0].query["q"] == "wp fr 9 wow! site:example.org"


async def test_an_instance_without_json_says_how_to_turn_it_on(web, searxng):
    searxng.formats = ("html",)
    assert "add json to search.formats in its settings.yml" in await web("x")
    assert len(searxng.seen) == 1


async def test_an_outage_is_not_taken_for_an_empty_result(web, searxng):
    searxng.script.extend([{"results": [], "unresponsive_engines": [["a", "timeout"]]}, {"results": []}])
    assert await web("x") == "error: SearXNG had no answer from 1 of its engines"
    assert await web("x") == "no results"
