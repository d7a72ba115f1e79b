"""Cascades that share their stages through `cascade.store`."""

import asyncio

import pytest

from stagent_jax import InputError
from stagent_jax.storage.stage_store import shared
from stagent_jax.storage.stages import StageFolder, open_stage
from tests.cascade.support import reply, run, write_files
from tests.llm.stand_in import stand_in


def test_another_cascade_pays_only_for_the_stages_that_differ(tmp_path, capsys):
    write_files(tmp_path)

    def seed_set(name, **changes):
        changes["cascade.store"] = str(tmp_path / "store")
        run(tmp_path, url, "pool", "seed_data", workdir=tmp_path / name, **changes)
        return (tmp_path / name / "seed_data/conversations.jsonl").read_bytes()

    with stand_in(reply) as (url, requests):
        first, paid = seed_set("first"), len(requests)
        assert seed_set("same", **{"cascade.curriculum.split": "random"}) == first
        assert capsys.readouterr().out.count("done already (from ") == 2
        assert len(requests) == paid
        assert seed_set("remixed", **{"cascade.mix.general_share": 0.5}) != first
        assert capsys.readouterr().out.count("done already (from ") == 1
        with pytest.raises(InputError, match=r"cascade\.store"):
            run(tmp_path, url, "pool", **{"cascade.store": str(tmp_path / "pool.csv")})


def test_those_that_need_a_stage_at_once_make_it_once_and_a_failure_is_not_shared(tmp_path):
    made = []

    async def need(name, steps=1):
        extent = {"steps": steps}
        own, _ = open_stage(tmp_path / name / "rl", {"seed": 0}, extent)
        async with shared(str(tmp_path / "store"), own, extent, adaptable=False) as stage:
            if stage.metrics is None:
                made.append(name)
                stage.write()
                await asyncio.sleep(0.1)
                if made == ["failing"]:
                    raise RuntimeError
                StageFolder(stage.path, stage.inputs, extent, {"by": name}).write()
        return StageFolder.read(own.path).metrics["by"]

    async def all_of_them():
        with pytest.raises(RuntimeError):
            await need("failing")
        first, second, longer = await asyncio.gather(need("a"), need("b"), need("longer", steps=2))
        assert first == second == await need("failing") and longer == "longer" and len(made) == 3

    asyncio.run(all_of_them())


def test_a_stage_of_another_extent_is_a_start_that_can_change_without_harm_to_others(tmp_path):
    async def need(name):
        own, _ = open_stage(tmp_path / name / "sft", {"seed": 0}, extent := {"eval": name})
        async with shared(str(tmp_path / "store"), own, extent, adaptable=True) as stage:
            StageFolder(stage.path, stage.inputs, extent, {}).write()
            with (stage.path / "metrics.jsonl").open("a") as file:
                file.write(name)

    for name in "ab":
        asyncio.run(need(name))
    assert sorted(path.read_text() for path in tmp_path.rglob("metrics.jsonl")) == ["a", "a", "ab", "ab"]


def test_a_stage_from_the_store_does_not_remove_the_checkpoints_of_an_unfinished_one(tmp_path):
    async def need(name):
        own, _ = open_stage(tmp_path / name / "rl", {"seed": 0}, {})
        async with shared(str(tmp_path / "store"), own, {}, adaptable=False) as stage:
            StageFolder(stage.path, stage.inputs, {}, {}).write()

    StageFolder(tmp_path / "b/rl", {"seed": 0}, {}).write()
    (tmp_path / "b/rl/checkpoints/10").mkdir(parents=True)
    for name in "ab":
        asyncio.run(need(name))
    assert (tmp_path / "b/superseded/rl-1/checkpoints/10").exists()
