"""Cascades that go on from another's stages."""

import shutil
from pathlib import Path

import pytest

from stagent_jax import InputError
from tests.cascade.support import lines, reply, run, write_files
from tests.llm.stand_in import stand_in
from tests.sweep.support import plan_of


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != "parent.txt")
    return {path.relative_to(folder): path.read_bytes() for path in found}


def test_a_fork_keeps_its_parents_stages_under_another_seed_and_resumes_without_it(tmp_path):
    write_files(tmp_path)
    parent, own, name = tmp_path / "run", tmp_path / "fork", "seed_data/conversations.jsonl"

    def fork(**changes):
        run(tmp_path, url, "pool", "seed_data", workdir=own, seed=1, **changes)

    with stand_in(reply) as (url, requests):
        run(tmp_path, url, "pool", "seed_data")
        before, paid = files(parent), len(requests)
        fork(fork=f"{parent}/seed_data")
        assert files(parent) == before and files(own / "seed_data") == files(parent / "seed_data")

        for edited, text in ((own, "the fork's"), (parent, "the parent's")):
            (edited / name).write_text(text)
            fork()
            assert (own / name).read_text() == text

        shutil.move(parent, tmp_path / "away")
        fork(fork=f"{parent}/seed_data")
        assert (own / name).read_text() == "the parent's" and len(requests) == paid
        with pytest.raises(InputError, match="seed_share differs"):
            fork(**{"cascade.seed_share": 1.0})

        shutil.move(tmp_path / "away", parent)
        fork(fork=f"{parent}/pool")  # Now the seed chooses its own part of the pool.
        assert lines(own / name) and (own / name).read_bytes() != before[Path(name)]


def test_a_fork_trains_to_the_end_and_probes_what_its_parent_did_not_teach(tmp_path):
    write_files(tmp_path)
    parent, own = tmp_path / "run", tmp_path / "fork"
    with stand_in(reply) as (url, _):
        run(tmp_path, url, "pool", "seed_data", "seed_sft")
        changes = {"cascade.probe.queries": 5, "cascade.store": str(tmp_path / "store")}
        run(tmp_path, url, workdir=own, fork=f"{parent}/seed_sft", seed=1, **changes)
    taught = {each["id"] for each in lines(parent / "seed_data/pool_episodes.jsonl")}
    probed = {each["id"] for each in lines(own / "probe/rewards.jsonl")}
    assert len(taught | probed) == 11 and (own / "rl/model").exists()


def test_what_a_fork_cannot_honour_is_refused(tmp_path):
    write_files(tmp_path)
    parent, own = tmp_path / "run", tmp_path / "fork"
    with stand_in(reply) as (url, _):
        run(tmp_path, url, "pool", "seed_data")
        for message, changes in {
            "cascade.seed_share differs": {"fork": f"{parent}/seed_data", "cascade.seed_share": 1.0},
            "eval.queries differs": {"fork": f"{parent}/pool", "eval.queries": 10_000},
            "finished stage .*seed_sft": {"fork": f"{parent}/probe"},
            "forked after a stage": {"fork": str(parent)},
            "only between folders": {"fork": "memory://run/pool"},
            "lies in the cascade": {"fork": f"{parent}/pool", "workdir": parent},
        }.items():
            with pytest.raises(InputError, match=message):
                run(tmp_path, url, "pool", **{"workdir": own} | changes)
        assert not (own / "config.json").exists()
        (parent / "pool/negatives.jsonl").write_text("")
        with pytest.raises(InputError, match="seed_data was made from files that have changed"):
            run(tmp_path, url, "pool", workdir=own, fork=f"{parent}/seed_data")


def test_a_sweeps_trials_run_again_when_their_parent_has(tmp_path):
    write_files(tmp_path)
    (tmp_path / "sweep").mkdir()

    def identity():
        sweep = "Sweep(command='cascade', trials=seeds(1))"
        return plan_of(tmp_path / "sweep", sweep, fork=f"{tmp_path}/run/pool").trials[0].identity

    with stand_in(reply) as (url, _):
        run(tmp_path, url, "pool")
        first = identity()
        run(tmp_path, url, "pool", "seed_data")
        assert identity() == first
        run(tmp_path, url, "pool", **{"eval.queries": 1})
        assert identity() != first
