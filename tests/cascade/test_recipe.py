"""The whole cascade: killed once in every stage, and on a config with no domain."""

import collections
import json
import multiprocessing
import signal

import pytest

from experiments.cascade.recipe import STAGES
from stagent_jax import InputError
from tests.cascade.killing import run_until
from tests.cascade.support import NO_DOMAIN, lines, reply, run, write_files
from tests.llm.stand_in import stand_in

KILLS = [  # Each just before the nth time that a file is put in place, or a line is added to a journal.
    ("pool/negatives.jsonl", 1),
    ("seed_data/pool_episodes.jsonl", 7),
    ("seed_sft/trajectories/greedy-", 2),
    ("probe/rewards.jsonl", 5),
    ("split/rl.jsonl", 1),
    ("sft_data/conversations.jsonl", 1),
    ("sft/stage.json", 2),
    ("rl/trajectories/train-000002.jsonl", 1),
]


def test_a_config_with_no_domain_goes_through_every_stage(tmp_path):
    write_files(tmp_path)
    with stand_in(reply) as (url, requests):
        run(tmp_path, url, **NO_DOMAIN)
    stages = json.loads((tmp_path / "run/stages.json").read_bytes())
    assert list(stages) == ["seed_sft", "sft", "rl"] and stages["rl"]["step"] == 2
    assert {each["model"] for each in requests} == {"teacher"}
    stored = json.loads((tmp_path / "run/rl/config.json").read_bytes())
    assert stored["domain"] == "" and "tasks" not in stored["data"]


def test_after_a_kill_in_each_stage_the_cascade_finishes_and_has_paid_for_each_call_once(tmp_path, capsys):
    write_files(tmp_path)
    folder, processes = tmp_path / "run", multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([run_until.__module__])
    assert [name.partition("/")[0] for name, _ in KILLS] == [stage.name for stage in STAGES]

    with stand_in(reply) as (url, requests):
        for kill, status in [*((kill, -signal.SIGKILL) for kill in KILLS), (("nothing", 1), 0)]:
            process = processes.Process(target=run_until, args=(tmp_path, url, *kill))
            process.start()
            process.join(300)
            assert process.exitcode == status, kill

        sent = collections.Counter((each["model"], json.dumps(each["messages"])) for each in requests)
        in_flight = collections.Counter((tmp_path / "in_flight").read_text().split())
        for name, endpoint, samples in (("judge", "reward.judge", 1), ("teacher", "teacher", 2)):
            counts = [count for (model, _), count in sent.items() if model == name]
            assert samples in counts
            assert sum(max(count - samples, 0) for count in counts) <= in_flight[endpoint]

        paid, results = len(requests), (folder / "stages.json").read_bytes()
        run(tmp_path, url, **{"teacher.concurrency": 3, "engine.slots": 16})
        assert capsys.readouterr().out.count("done already") == len(STAGES)
        assert (len(requests), (folder / "stages.json").read_bytes()) == (paid, results)

        with pytest.raises(InputError, match="already at step 2"):
            run(tmp_path, url, steps=1)
        assert (folder / "stages.json").read_bytes() == results

        (folder / "split/rl.jsonl").write_text(" " + (folder / "split/rl.jsonl").read_text())
        run(tmp_path, url, "pool")
        assert list(json.loads((folder / "stages.json").read_bytes())) == ["seed_sft", "sft"]

    stages = json.loads(results)
    assert stages["rl"]["judge/calls"] + stages["rl"]["judge/cache_hits"] > 0
    assert list(stages) == ["seed_sft", "sft", "rl"]
    assert all(
        0 <= each["eval/reward"] == each["families"]["sums"]["eval/reward"] for each in stages.values()
    )
    for earlier, later in (("seed_sft", "sft"), ("sft", "rl")):  # Each goes on from the one before.
        assert lines(folder / later / "metrics.jsonl")[0]["eval/reward"] == stages[earlier]["eval/reward"]

    uses = {each["id"]: each["use"] for each in lines(folder / "split/regions.jsonl")}
    taught = lines(folder / "sft_data/pool_episodes.jsonl")
    assert {each["id"] for each in taught} == {name for name, use in uses.items() if use == "sft"}
    budgets = [row["teacher_budget"] for row in lines(folder / "split/sft.jsonl")]
    assert [len(each["kept"] + each["rejected"]) for each in taught] == budgets
    trained = [each["row"] for path in sorted(folder.glob("rl/*/train-*")) for each in lines(path)]
    levels = [row["difficulty"] for row in trained if row["difficulty"] > 0]
    assert len(trained) == 16 and levels == sorted(levels)
    assert [row["difficulty"] for row in lines(folder / "split/rl.jsonl")].count(-1) == 1
    assert all(row["difficulty"] == -1 or uses[row["id"]] == "rl" for row in trained)
    assert (folder / "split/regions.png").read_bytes().startswith(b"\x89PNG")
