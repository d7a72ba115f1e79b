"""Cascades that go on from another's stages."""

import shutil

import pytest

from stagent_jax import InputError
from tests.cascade.support import reply, run, write_files
from tests.llm.stand_in import stand_in
from tests.sweep.support import plan_of


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_fork_keeps_its_parents_stages_under_another_seed_and_resumes_without_it(tmp_path):
    write_files(tmp_path)
    parent, own = tmp_path / "run", tmp_path / "fork"

    def fork(**changes):
        run(tmp_path, url, "pool", "seed_data", workdir=own, seed=1, **changes)

    with stand_in(reply) as (url, requests):
        run(tmp_path, url, "pool", "seed_data")
        before, paid = files(parent), len(requests)
        fork(fork=f"{parent}/seed_data")
        assert files(parent) == before and files(own / "seed_data") == files(parent / "seed_data")

        shutil.move(parent, tmp_path / "away")
        fork()
        assert files(own / "seed_data") == files(tmp_path / "away/seed_data") and len(requests) == paid

        shutil.move(tmp_path / "away", parent)
        fork(fork=f"{parent}/pool")  # Now the seed chooses its own part of the pool.
        name = "seed_data/conversations.jsonl"
        assert (own / name).read_bytes() != (parent / name).read_bytes()


def test_what_a_fork_cannot_honour_is_refused(tmp_path):
    write_files(tmp_path)
    parent, own = tmp_path / "run", tmp_path / "fork"
    with stand_in(reply) as (url, _):
        run(tmp_path, url, "pool", "seed_data")
        for message, changes in {
            "cascade.seed_share differs": {"fork": f"{parent}/seed_data", "cascade.seed_share": 1.0},
            "finished stage .*seed_sft": {"fork": f"{parent}/probe"},
            "forked after a stage": {"fork": str(parent)},
            "only between folders": {"fork": "memory://run/pool"},
            "lies in the cascade": {"fork": f"{parent}/pool", "workdir": parent},
        }.items():
            with pytest.raises(InputError, match=message):
                run(tmp_path, url, "pool", **{"workdir": own} | changes)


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
