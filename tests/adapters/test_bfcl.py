"""A sample of the tasks. tests/slow/test_adapters.py makes the same comparison on all 800."""

import ast
import inspect
import itertools
import json

import jsonschema
import pytest
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

from stagent_jax import InputError
from stagent_jax.envs import bfcl
from tests.adapters.support import call, run

pytestmark = pytest.mark.anyio

ROWS = {row["id"].removeprefix("multi_turn_"): row for row in bfcl.rows("train") + bfcl.rows("heldout")}
POLICIES = {
    "reference": lambda requests: requests,
    "nothing": lambda requests: [[] for _ in requests],
    "first calls left out": lambda requests: [calls[1:] if len(calls) > 2 else calls for calls in requests],
    "last call twice": lambda requests: [calls + calls[-1:] for calls in requests],
}
_names = itertools.count()


def turns_for(row, requests):
    """One call in each turn, and a reply after each request."""
    methods = bfcl._Backend(row)._methods

    def parse(text):
        node = ast.parse(text).body[0].value
        named = {each.arg: ast.literal_eval(each.value) for each in node.keywords}
        bound = inspect.signature(methods[node.func.id]).bind(*map(ast.literal_eval, node.args), **named)
        return call(node.func.id, **bound.arguments)

    return [turn for calls in requests for turn in (*([parse(each)] for each in calls), "Done.")]


async def verdicts(rows, policy):
    """Our reward and BFCL's own verdict, for each task. Its checker gets only calls from its own data."""
    found = {}
    for row in rows:
        requests = POLICIES[policy](row["ground_truth"])
        episode, _ = await run(bfcl.BFCL, row, *turns_for(row, requests))
        steps = [[[each] for each in calls] for calls in requests]
        theirs = multi_turn_checker(steps, row["ground_truth"], row, "", f"m{next(_names)}")["valid"]
        found[row["id"]] = episode.score.reward, float(theirs)
    return found


@pytest.mark.parametrize(
    ("policy", "rewards"),
    [("reference", {1}), ("nothing", {0}), ("first calls left out", {0, 1}), ("last call twice", {0, 1})],
)
async def test_the_reward_is_bfcls_own_verdict(policy, rewards):
    found = await verdicts(list(ROWS.values())[::41], policy)
    assert set(found.values()) == {(each, each) for each in rewards}


def test_no_variant_of_a_held_out_scenario_is_trained_on():
    train, held = ([row["id"].rpartition("_")[2] for row in bfcl.rows(each)] for each in ("train", "heldout"))
    assert (len(train), len(held), set(train) & set(held)) == (640, 160, set())
    assert {row["family"] for row in bfcl.rows("train", ["base"])} == {"base"}


@pytest.mark.parametrize("arguments", [("test",), ("train", "base"), ("train", ["simple"]), ("train", [])])
def test_an_unknown_split_or_category_is_refused(arguments):
    with pytest.raises(InputError, match=r"heldout.*miss_func"):
        bfcl.rows(*arguments)


async def test_the_last_turns_calls_count_and_requests_not_reached_fail():
    turns = turns_for(row := ROWS["base_0"], row["ground_truth"])
    episode, _ = await run(bfcl.BFCL, row, *turns[:-1])
    assert (episode.status, episode.score.reward) == ("turns", 1)
    episode, _ = await run(bfcl.BFCL, row, *turns[: turns.index("Done.")])
    assert (episode.score.reward, episode.score.parts) == (0, {"reward/requests_passed": 0.25})


async def test_a_missing_function_cannot_be_called_until_it_is_offered():
    sort = [call("sort", file_name="absent")]
    episode, offered = await run(bfcl.BFCL, ROWS["miss_func_0"], sort, "", "", "", sort)
    assert ["sort" in each for each in offered] == [False] * 4 + [True]
    assert ["no tool named" in use.result for use in episode.tool_uses] == [True, False]
    assert '"name": "sort"' in episode.messages[-3]["content"]


async def test_arguments_stay_data_and_bad_ones_are_the_policys_mistake(tmp_path):
    row = next(row for row in ROWS.values() if "MathAPI" in row["involved_classes"])
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    calls = [call("add", a=code, b=1), call("add", **{code: 1}), call("power", base=9, exponent=1001)]
    calls += [call("_load_scenario", scenario={}), call("power", base=2, exponent=3)]
    episode, _ = await run(bfcl.BFCL, row, calls)
    assert [use.ok for use in episode.tool_uses] == [False] * 4 + [True]
    assert (episode.score.reward, list(tmp_path.iterdir())) == (0, [])


def test_episodes_share_no_state():
    row = next(row for name, row in ROWS.items() if "long" in name and "TravelAPI" in row["involved_classes"])
    one, other = (bfcl._Backend(row).instances["TravelAPI"].credit_card_list.values() for _ in range(2))
    assert set(map(id, one)).isdisjoint(map(id, other))


def test_rows_are_json_and_tools_are_json_schemas():
    assert json.loads(json.dumps(ROWS)) == ROWS
    for name in {name for row in ROWS.values() for name in row["involved_classes"]}:
        for schema in bfcl._schemas(name):
            jsonschema.Draft202012Validator.check_schema(schema["parameters"])
