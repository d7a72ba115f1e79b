import collections
import hashlib
import json
import re

import pytest

from tools_env.tasks import generate_tasks
from tools_env.tasks.families import CATEGORIES, FAMILIES
from tools_env.tasks.split import places_of
from tools_env.teacher import solve
from tools_env.text import fold

pytestmark = pytest.mark.anyio


def caller(tools, row):
    async def call(name, arguments):
        return await tools.call(name, meta={"time": row["time"], "position": row["position"]}, **arguments)

    return call


def test_rows_are_seeded_distinct_and_plain_data():
    rows = generate_tasks("heldout", 600)
    assert json.loads(json.dumps(rows)) == rows
    assert rows[:50] == generate_tasks("heldout", 50)
    assert [row["query"] for row in rows[:50]] != [row["query"] for row in generate_tasks("heldout", 50, 1)]
    assert len({row["query"] for row in rows}) == len({row["id"] for row in rows}) == 600
    assert [row["family"] for row in rows] == list(FAMILIES) * 150


def test_the_tasks_have_not_drifted():
    """The seed checkpoint was trained on these rows. If they must change, train it again."""
    rows = json.dumps(generate_tasks("train", 100))
    assert hashlib.sha256(rows.encode()).hexdigest()[:16] == "f12bfbfa9e654190"


def test_no_place_is_named_in_both_splits_whatever_the_seeds():
    def named(rows):
        for row in rows:
            if row["family"].startswith("nearest"):
                yield row["check"]["facts"][0]
            for call in row["check"]["calls"]:
                keys = call["arguments"].keys() & {"center", "origin", "destination", "location"}
                yield from (call["arguments"][key][0] for key in keys)

    train = generate_tasks("train", 2000, seed=1)
    train_text = fold(" ".join(f"{row['query']} {row['check']['facts']}" for row in train))
    held_out = set(named(generate_tasks("heldout", 600, seed=2)))
    assert len(held_out) > 200
    assert [name for name in held_out if re.search(rf"{re.escape(fold(name))}\b", train_text)] == []
    assert set(named(train)) <= {place.name for place in places_of("train")}


@pytest.mark.parametrize(
    ("split", "count", "message"), [("test", 1, "split must be"), ("train", -1, "count")]
)
def test_bad_requests_are_refused(split, count, message):
    with pytest.raises(ValueError, match=message):
        generate_tasks(split, count)


def test_asking_for_more_tasks_than_exist_is_refused(monkeypatch):
    monkeypatch.setattr("tools_env.tasks.places_of", lambda split: places_of(split)[:3])
    with pytest.raises(ValueError, match="ask for fewer"):
        generate_tasks("heldout", 1000)


async def test_plurals_find_what_singulars_do(helsinki):
    for singular, plural in CATEGORIES.items():
        found = await helsinki.search(plural, center="Helsinki", limit=999)
        assert {line.split(" | ")[1] for line in found.splitlines()} == {singular}


@pytest.mark.parametrize("split", ["train", "heldout"])
async def test_the_teacher_states_the_facts_without_seeing_them(helsinki, split):
    calls = collections.defaultdict(set)
    for row in generate_tasks(split, 120):
        facts = row["check"].pop("facts")
        question, *steps, answer = await solve(row, caller(helsinki, row))

        assert question == {"role": "user", "content": row["query"]}
        assert all(f" {fact}" in answer["content"] for fact in facts)
        for asked, told, expected in zip(steps[::2], steps[1::2], row["check"]["calls"], strict=True):
            (call,) = asked["tool_calls"]
            assert (told["role"], told["tool_call_id"]) == ("tool", call["id"])
            assert call["function"]["name"] == expected["tool"]
            for name, accepted in expected["arguments"].items():
                assert call["function"]["arguments"].get(name) in accepted
            calls[row["family"]].add(call["id"])
    assert [len(ids) for ids in calls.values()] == [1, 1, 1, 2]


async def test_every_accepted_value_gives_the_same_result(helsinki):
    for row in generate_tasks("heldout", 24):
        call = caller(helsinki, row)
        for expected in row["check"]["calls"]:
            plainest = {name: values[0] for name, values in expected["arguments"].items()}
            result = await call(expected["tool"], plainest)
            for name, (_, *others) in expected["arguments"].items():
                for value in others:
                    assert await call(expected["tool"], plainest | {name: value}) == result


async def test_the_teacher_does_not_answer_from_an_error(town):
    (row,) = generate_tasks("train", 1)
    with pytest.raises(ValueError, match=r"did not answer .* unknown place"):
        await solve(row, caller(town, row))
    with pytest.raises(ValueError, match="only generated tasks"):
        await solve({"query": "Where is the sea?"}, caller(town, row))
