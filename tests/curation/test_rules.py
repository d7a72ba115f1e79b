"""Curation of a shop's queries, and what ties the travel rules to stored work."""

import json
import re
import subprocess
import sys

import pytest

from stagent_jax.data.curation import CurationConfig, curate
from stagent_jax.errors import InputError
from tests.cascade.support import lines
from tests.curation.support import embeddings, write_log
from tests.llm.stand_in import stand_in

SHOP = r"""
import fastmcp

from stagent_jax.data.curation import Rules
from stagent_jax.errors import InputError

server = fastmcp.FastMCP()


@server.tool
def search(words: str) -> str:
    return words


def tier(value):
    if value.lower() not in ("gold", "basic"):
        raise InputError("the tier is unknown.")
    return value.lower()


SHOP = Rules(
    fields={"tier": tier},
    unmasked=("legacy",),
    constraints={"price": r"(under|over) \$\d+"},
    further_step=r"\bthen\b",
    missing_information=r"\bthat one\b",
    hint="The tools know the customer's basket.",
)
"""
INTENTS = """
[products]
description = "Find products"
tools = ["search"]
examples = ["Find a kettle", "Find red shoes"]
[refunds]
description = "Refund my order"
tools = ["refund"]
examples = ["Refund the lamp", "Refund this please"]
"""
LOG = [
    {"id": "a", "query": "Find a teapot Under $20 then a mug", "Tier": "GOLD", "legacy": "4155550132"},
    {"id": "b", "query": "Find a cheap bicycle nearby", "time": "whenever", "position": "manager"},
    {"id": "c", "query": "Find that one again"},
    {"id": "d", "query": "Refund my sofa"},
    {"id": "e", "query": "Find socks", "tier": "tin"},
]
LIBRARY_ALONE = """
import sys
sys.modules.update(dict.fromkeys(["experiments", "tools_env", "configs"]))
from stagent_jax.data.curation import CurationConfig, curate
curate(CurationConfig.model_validate_json(sys.argv[1]), sys.argv[2])
"""


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "intents.toml").write_text(INTENTS)
    write_log(tmp_path, LOG)
    with stand_in(embeddings) as (url, _):
        yield {
            "input": f"{tmp_path}/log.jsonl",
            "taxonomy": f"{tmp_path}/intents.toml",
            "rules": f"{tmp_path}/shop.py:SHOP",
            "tools": {"servers": {"shop": {"python": f"{tmp_path}/shop.py:server"}}},
            "embedding": {"endpoint": {"url": url, "model": "words"}},
        }


def pool(folder, settings, **changes):
    curate(CurationConfig(**settings | changes), folder / "run")
    return {row["id"]: row for row in lines(folder / "run/curated.jsonl")}


def test_the_library_alone_curates_a_shops_queries(tmp_path, settings):
    subprocess.run([sys.executable, "-c", LIBRARY_ALONE, json.dumps(settings), tmp_path / "run"], check=True)
    teapot, bicycle = lines(tmp_path / "run/curated.jsonl")
    assert (teapot["intent"], teapot["tier"], teapot["legacy"]) == ("products", "gold", "4155550132")
    assert (teapot["constraints"], teapot["difficulty_parts"]["chain_depth"]) == ({"price": "Under $20"}, 2)
    assert (bicycle["constraints"], bicycle["time"], bicycle["position"]) == ({}, "whenever", "manager")
    negatives = {row["id"]: row["needs"] for row in lines(tmp_path / "run/negatives.jsonl")}
    assert negatives == {"c": "missing_information", "d": "missing_tool"}
    assert [row["line"] for row in lines(tmp_path / "run/set_aside.jsonl")] == [5]


def test_a_taxonomy_is_enough_and_a_domain_given_later_is_applied(tmp_path, settings):
    plain = pool(tmp_path, settings, rules="")
    assert (list(plain), plain["a"]["legacy"], plain["a"]["constraints"]) == (list("abce"), "[phone]", {})
    assert list(pool(tmp_path, settings)) == list("ab")


def test_a_changed_pattern_labels_again_and_embeds_nothing(tmp_path, settings):
    pool(tmp_path, settings)
    vectors = tmp_path / "run/shards/embedding/vectors-00000.arrow"
    written = vectors.stat().st_mtime_ns
    (tmp_path / "edited.py").write_text(SHOP.replace('{"price": r"', '{"price": r"cheap|'))
    assert pool(tmp_path, settings, rules=f"{tmp_path}/edited.py:SHOP")["b"]["constraints"] == {
        "price": "cheap"
    }
    assert vectors.stat().st_mtime_ns == written


def asked(folder, settings, constraints, **changes):
    """The first row of the pool, and the instructions and data that an LLM was sent for it."""
    label = {"intent": "products", "needs": "tools", "constraints": constraints}
    label |= dict.fromkeys(("tool_selection", "chain_depth", "constraint_complexity"), 1)
    with stand_in(lambda _: json.dumps(label)) as (url, requests):
        row = pool(folder, settings, annotator={"url": url, "model": "m"}, **changes)["a"]
    [messages] = [each["messages"] for each in requests if "teapot" in each["messages"][1]["content"]]
    return row, messages[0]["content"], json.loads(messages[1]["content"])


def test_no_private_text_is_stored_or_sent_and_an_order_and_its_checker_are_kept(tmp_path, settings):
    order = {"id": "o", "query": "Find order 4829103756", "check": {"facts": ["4829103756"]}}
    private = {"context": {"tel": 612345678}, "to": [{"ann@example.org": 13812345678}]}
    write_log(
        tmp_path, [order, {"query": "Find a teapot, 612 345 678"} | private, {"tools": "ann@example.org"}]
    )
    log = (tmp_path / "log.jsonl").rename(tmp_path / "13812345678.jsonl")
    label = {"intent": "products", "needs": "tools"}
    label |= dict.fromkeys(("tool_selection", "chain_depth", "constraint_complexity"), 1)
    with stand_in(lambda _: json.dumps(label)) as (url, requests):
        rows = pool(tmp_path, settings, input=f"{log.parent}/*.jsonl", annotator={"url": url, "model": "m"})
    assert rows["o"].items() >= order.items() and rows["[phone].jsonl:2"]["query"] == "Find a teapot, [phone]"
    written = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not re.search(
        rb"612 ?345 ?678|13812345678|ann@", b"".join([json.dumps(requests).encode(), *written])
    )


def test_an_llm_is_told_of_the_domains_own_constraints_and_fields(tmp_path, settings):
    row, instructions, data = asked(tmp_path, settings, {"price": "$20", "colour": 3})
    assert (row["constraints"], data) == ({"price": "$20"}, {"query": LOG[0]["query"], "tier": "gold"})
    assert 'an object with "price", each' in instructions
    assert "something. The tools know the customer's basket.\n" in instructions
    assert '"constraints"' not in asked(tmp_path, settings, {}, rules="")[1]


def test_the_travel_domain_keeps_the_prompt_of_stored_replies(tmp_path, settings):
    _, instructions, _ = asked(tmp_path, settings, {}, rules="tools_env.curation:TRAVEL")
    assert (
        'or null.\n- "constraints": an object with "range", "time", "transport" and "budget", each in the '
        'query\'s own words, or null.\n- "needs"'
    ) in instructions
    assert "something. The tools know the present time and the user's position.\n" in instructions


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"taxonomy": ""}, "needs taxonomy"),
        ({"rules": "json:loads"}, "rules 'json:loads' is a function"),
        ({"rules": "absent.py:SHOP"}, "rules 'absent.py:SHOP'"),
        ({"tools": {}}, "tools.servers"),
    ],
)
def test_a_wrong_domain_is_refused_before_anything_is_written(tmp_path, settings, changes, message):
    with pytest.raises(InputError, match=message):
        pool(tmp_path, settings, **changes)
    assert not (tmp_path / "run").exists()


def test_a_wrong_pattern_is_refused_when_the_domain_is_loaded(tmp_path, settings):
    (tmp_path / "wrong.py").write_text(SHOP.replace("(under|over)", "(under"))
    with pytest.raises(InputError, match=r"rules .*wrong.py.*missing \)"):
        pool(tmp_path, settings, rules=f"{tmp_path}/wrong.py:SHOP")
