"""Several datasets in one run, and data from Python."""

import asyncio
import collections
import json
import re

import pytest

import stagent_jax
from stagent_jax import InputError
from stagent_jax.config import Config, checked
from stagent_jax.runs import datasets, resuming
from stagent_jax.runs.prepare import digest_items
from stagent_jax.runs.services import open_services
from stagent_jax.storage.logs import read_episodes
from tests.library.support import Tally, metrics, same_weights, small_config, write_task

SUMS = [{"question": f"{n}+1?", "query": f"SELECT {n} + 1 FROM t", "gold": {"sum": n + 1}} for n in range(20)]


def by_bytes(row, trajectory):
    assert row["query"].startswith("SELECT") and "_dataset" not in row
    return {"reward": sum(trajectory.messages[-1]["content"].encode()) % 7, "sum": row["gold"]["sum"]}


def mixed(folder, **changes):
    config = small_config(folder, "", **{"data.queries": "", "rollout.queries": 3, "steps": 2} | changes)
    config.rollout.replace_flat = 0
    config.agent.prompt.system = ""
    config.datasets = {
        "sums": {
            "weight": 2,
            "data": {"queries": SUMS, "columns": {"query": "question"}},
            "reward": {"function": by_bytes},
        },
        "tally": {"data": {"queries": str(folder / "rows.jsonl")}, "env": {"factory": Tally}},
    }
    return config


def with_services(tmp_path, function, **groups):
    config = stagent_jax.default_config()
    config.model.path = "unused"
    config.update(groups)

    async def run():
        async with open_services(checked(config, Config), tmp_path) as services:
            return function(services)

    return asyncio.run(run())


def test_datasets_train_in_their_own_environments_by_weight_and_resume_exactly(tmp_path):
    write_task(tmp_path)
    last = stagent_jax.train(mixed(tmp_path), tmp_path / "whole")
    episodes = [each for step in (1, 2) for each in read_episodes(tmp_path / "whole", "train", step)]
    kinds = collections.Counter((each["row"]["_dataset"], each["judge"]) for each in episodes)
    assert kinds == {("sums", "function"): 16, ("tally", "env"): 8}
    own = [each for each in episodes if each["step"] == 1 and each["row"]["_dataset"] == "sums"]
    logged = next(row for row in metrics(tmp_path / "whole") if "loss" in row)
    assert logged["dataset/sums/reward"] == pytest.approx(sum(each["reward"] for each in own) / len(own))
    assert "dataset/sums/reward/sum" in logged and "dataset/tally/reward/sum" not in logged
    assert {"eval/dataset/sums/greedy_reward", "eval/dataset/tally/reward", "eval/reward"} <= last.keys()

    page = (tmp_path / "whole/report.html").read_text()
    assert all(
        text in page for text in ("Reward by dataset", '"reward/sum":', '"gold":{"sum":', '"query":"SELECT')
    )
    assert re.search(r'"query":"\d+\+1\?"', page)  # A group's title is what was asked.

    stagent_jax.train(mixed(tmp_path, steps=1), tmp_path / "parts")
    changed = mixed(tmp_path)
    changed.datasets.sums.weight = 3
    with pytest.raises(InputError, match=r"datasets\.sums\.weight = 2"):
        stagent_jax.train(changed, tmp_path / "parts")
    changed = mixed(tmp_path)
    changed.datasets.sums.reward.function = lambda row, trajectory: 1
    with pytest.raises(InputError, match=r"reward\.function"):
        stagent_jax.train(changed, tmp_path / "parts")
    moved = mixed(tmp_path, **{"eval.queries": 0})  # The rows that were held out stay so.
    moved.datasets.tally.data.queries = [{"modulus": n} for n in range(3, 23)]
    stagent_jax.train(moved, tmp_path / "parts")
    assert same_weights(tmp_path / "whole", tmp_path / "parts")

    scored = stagent_jax.evaluate(
        mixed(tmp_path, **{"model.path": str(tmp_path / "whole")}), tmp_path / "eval"
    )
    for name in ("sums", "tally"):
        assert scored[f"eval/dataset/{name}/greedy_reward"] == last[f"eval/dataset/{name}/greedy_reward"]


@pytest.mark.parametrize("command", [stagent_jax.train, stagent_jax.evaluate])
def test_a_dataset_whose_prompts_are_too_long_is_named(tmp_path, command):
    write_task(tmp_path)
    config = mixed(tmp_path)
    config.datasets.sums.agent = {"prompt": {"system": "Add. " * 99}}
    with pytest.raises(InputError, match=r"datasets\.sums: .*agent\.max_tokens"):
        command(config, tmp_path / "run")


def test_no_dataset_trains_on_what_another_holds_out(tmp_path):
    mapped = {"queries": SUMS, "columns": {"query": "question"}}
    given = {
        "mapped": {"data": mapped},
        "more": {"data": mapped | {"held_out": 0.5}, "agent": {"prompt": {"system": "Add."}}},
        "own": {"data": {"queries": SUMS}, "env": {"factory": Tally}},
        "renamed": {"data": {"queries": SUMS, "columns": {"task": "question"}}, "env": {"factory": Tally}},
        "test": {"weight": 0, "data": {"eval_queries": [{"query": "3+1"}]}},
    }
    train, held_out = with_services(tmp_path, datasets.split_rows, datasets=given)
    assert {row["_dataset"] for row in train} == {"mapped", "more", "own", "renamed"}
    assert {row["_dataset"] for row in held_out} == given.keys()
    assert not {row["question"] for row in train} & {row.get("question", "3+1?") for row in held_out}


def test_with_no_evaluation_no_row_is_withheld_except_by_a_run_that_has_withheld_it(tmp_path):
    groups = {"data": {"queries": [{"query": f"{n}?"} for n in range(20)]}, "eval": {"queries": 0}}

    def rows(services):
        return resuming.rows_to_go_on_with(services, tmp_path)

    assert list(map(len, with_services(tmp_path, rows, **groups))) == [20, 0]
    before, _ = with_services(tmp_path, rows, data=groups["data"])
    (tmp_path / "config.json").write_text(json.dumps({"training_data": digest_items(before)}))
    assert len(before) == 18 and with_services(tmp_path, rows, **groups) == (before, [])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"datasets": {"a": {"queries": "a.jsonl"}}}, r"datasets\.a\.queries.*Did you mean data\.queries"),
        ({"datasets": {"a": {"weight": -1}}}, r"datasets\.a\.weight"),
        ({"datasets": {"a": {"weight": 0}}}, "at least one positive"),
        ({"datasets": {"a/b": {}}}, "letters, digits"),
        ({"datasets": {"a": {"agent": {"max_tokens": 9}}}}, r"all datasets share agent\.max_tokens"),
        ({"datasets": {"a": {"data": {"queries": "a"}}}, "data": {"queries": "b"}}, "no dataset reads"),
        ({"datasets": {"a": {"data": {"queries": "a"}}}, "data": {"eval_queries": "b"}}, "no dataset reads"),
        ({"datasets": {"a": {"data": {"queries": SUMS[:2]}}}}, r"datasets\.a: data\.queries:1: .*SQL"),
        ({"datasets": {"a": {}}}, r"datasets\.a: There is nothing to train on"),
        ({"data": {"queries": []}}, "it has no records"),
        ({"data": {"queries": {"train": SUMS}}}, "give one split"),
        ({"data": {"queries": [*SUMS * 500, {"a": {1}}]}}, r"^.{0,999}holds \{1\}, which JSON cannot"),
    ],
)
def test_a_wrong_dataset_is_refused_by_name(tmp_path, groups, message):
    with pytest.raises(InputError, match=message):
        with_services(tmp_path, datasets.split_rows, **groups)
