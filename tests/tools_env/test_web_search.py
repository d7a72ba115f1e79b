import json
import os
import re
import subprocess
import sys

import pytest

import tools_env
from tests.tools_env.support import public, serve
from tools_env.errors import DataError

pytestmark = pytest.mark.anyio


async def search(tools, query):
    return [line.split(" | ") for line in (await tools.call("web_search", query=query)).splitlines()]


@pytest.mark.parametrize(
    ("query", "title", "fact"),
    [
        ("population of Paris", "Paris", "is a city in France"),
        ("time zone in New York", "New York City", "Its time zone is America/New_York."),
        ("JYVASKYLA", "Jyväskylä", "is a city in Finland."),
        ("What is the capital of Australia?", "Australia", "Its capital is Canberra"),
        ("Mexico population", "Mexico", "is a country"),
        ("currency of Japan", "Japan", "Its currency is Japanese Yen (JPY)."),
        ("calling code UK", "United Kingdom", "Its calling code is +44."),
        ("languages spoken in Finland", "Finland", "Its languages are Finnish, Swedish"),
        ("HEL airport elevation", "Helsinki Vantaa Airport", "Its IATA code is HEL. Its elevation is 55 m."),
        ("best time to visit Japan", "Japan", "is a country"),
        ("population of Best", "Best", "is a city in Netherlands"),
        ("Cape May airport code", "Cape May County Airport", "WWD"),
        ("Ateneum", "Ateneum", "museum"),
        ("赫尔辛基的人口是多少？", "Helsinki", "Its population is"),
        ("法國的首都是哪裡", "France", "Its capital is Paris (巴黎)."),
        ("奥卢机场海拔", "Oulu Airport", "Its IATA code is OUL."),
    ],
)
async def test_the_default_corpus_has_the_worlds_facts(helsinki, query, title, fact):
    found = await search(helsinki, query)
    assert found[0][0] == title and fact in found[0][1]
    assert len(found) <= 3


@pytest.mark.parametrize("query", ["xyzzy", "population of Xyzzy", "火星人口", "what is the", "?!", "|"])
async def test_nothing_telling_finds_nothing(helsinki, query):
    assert await search(helsinki, query) == [["no results"]]


@pytest.mark.parametrize(
    ("corpus", "query", "title", "words"),
    [
        ("factbook", "climate of Monaco", "Monaco: Climate", "mild, wet winters"),
        ("factbook", "Andorra terrain", "Andorra: Terrain", "mountains"),
        ("wikipedia", "Monegasque Revolution 1910", "Monaco: 20th century", "constitution"),
        ("wikipedia", "what is the climate in monaco", "Monaco: Climate", "Mediterranean"),
    ],
)
async def test_real_corpora(town_file, corpus, query, title, words):
    async with serve(town_file, corpus=public(f"web/{corpus}*")) as tools:
        found = await search(tools, query)
    assert found[0][0] == title and words in found[0][1]
    assert all(len(text) <= 500 and source.startswith("https://") for _, text, source in found)


@pytest.mark.parametrize(
    ("name", "content", "title", "source"),
    [
        ("a.txt", "Trams run all night.\n故宫周一闭馆。\nThe Café | closes early.\n", "a.txt", "a.txt"),
        ("a.csv", "Title;TEXT;url\nT;故宫周一闭馆。;u\nT;The Café | closes early.;u\nT;;u\n", "T", "u"),
        (
            "a.jsonl",
            '{"title": "T", "section": 2, "text": "故宫周一闭馆。", "url": null}\n'
            '{"title": "T", "section": 2, "text": "\\u001b[32mThe Café |\\ncloses early.\\u0000"}\n',
            "T: 2",
            "a.jsonl",
        ),
    ],
)
async def test_the_users_corpus_replaces_the_default(town_file, tmp_path, name, content, title, source):
    (tmp_path / name).write_text(content)
    async with serve(town_file, corpus=tmp_path / name) as tools:
        assert await search(tools, "CAFES") == [[title, "The Café / closes early.", source]]
        for query in ("故宮什么时候闭馆", "宫"):
            assert await search(tools, query) == [[title, "故宫周一闭馆。", source]]
        assert await search(tools, "周末去Paris") == [["no results"]]


async def test_a_long_text_gives_the_sentences_that_match(town_file, tmp_path):
    text = "Nothing happens here. " * 500 + "The ferry leaves at noon. " + "X" * 2000
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    async with serve(town_file, corpus=tmp_path / "a.jsonl") as tools:
        ((_, passage, _),) = await search(tools, "ferry")
    assert passage.endswith("here. The ferry leaves at noon.") and len(passage) <= 500


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n{"title": "b"}\n', "a.jsonl:2: the record has no `text`"),
        ('{"text": {"en": "a"}}\n', "a.jsonl:1: `text` is not text"),
        ('{"text": ""}\n', "a.jsonl: every `text` is empty"),
        ('{"text": "a"}\n{"text": "b', "a.jsonl:2"),
        ("", "a.jsonl has no records"),
    ],
)
def test_a_broken_corpus_is_named_with_the_cause(town_file, tmp_path, content, message):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(DataError, match=re.escape(message)):
        tools_env.create_server(town_file, corpus=tmp_path / "a.jsonl")


def test_indexing_does_not_import_jax(tmp_path):
    (tmp_path / "a.txt").write_text("Trams run all night.\n")
    script = (
        "import pathlib, sys; from tools_env.world.corpus import Corpus;"
        "assert Corpus(pathlib.Path(sys.argv[1]), None, None, None).search('tram');"
        "print('jax' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.txt"]
    environment = os.environ | {"TOOLS_ENV_CACHE": str(tmp_path)}
    assert subprocess.check_output(command, env=environment, text=True) == "False\n"
