import json
import shutil

import numpy as np
import pytest

import stagent_jax
from experiments.common.cli import take_overrides
from stagent_jax import InputError
from stagent_jax.runs.load import load_agent, shapes_of
from tests.library.support import SHAPES, metrics, same_weights, small_config, weights
from tests.sweep.support import flags_of, plan_of


@pytest.fixture
def trunk(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "trunk")


def files(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


def test_an_unchanged_fork_ends_as_its_parent_which_it_only_reads(task, trunk, tmp_path):
    (trunk / "checkpoints/4.orbax-checkpoint-tmp").mkdir()  # A save under way.
    before = files(trunk)
    stagent_jax.train(small_config(task, fork=f"{trunk}/checkpoints/2"), fork := tmp_path / "fork")
    assert same_weights(fork, trunk) and files(trunk) == before
    assert [row["step"] for row in metrics(fork)] == [2, 3, 3]


def test_a_changed_fork_resumes_without_its_parent(task, trunk, tmp_path):
    config = small_config(
        task, fork=str(trunk), steps=4, **{"optimizer.learning_rate": 0.5, "loss.kind": "grpo"}
    )

    async def stopped(run):
        raise RuntimeError("before any step")

    with pytest.raises(RuntimeError, match="before any step"):
        stagent_jax.train(config, fork := tmp_path / "fork", stopped)
    shutil.rmtree(trunk)
    stagent_jax.train(config, fork)
    assert [(row["step"], row.get("learning_rate")) for row in metrics(fork)] == [
        (3, None),
        (4, 0.5),
        (4, None),
    ]
    parent = json.loads((fork / "config.json").read_text())["parent"]
    assert (parent["workdir"], parent["step"]) == (str(trunk), 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 3}, "Raise steps"),
        ({"optimizer.kind": "muon"}, r"optimizer\.kind = 'adamw'.*model\.path"),
        ({"model.lora.rank": 2}, r"model\.lora\.rank"),
        ({"data.held_out": 0.5}, "on other data"),
        ({"fork": "{}/checkpoints/1"}, "Choose one of: 2, 3"),
        ({"fork": "{}/model"}, "has no checkpoints"),
        ({"export.folder": "{}/other"}, "only read"),
    ],
)
def test_a_fork_without_meaning_is_refused(task, trunk, tmp_path, changes, message):
    changes = {"steps": 4, "fork": "{}"} | changes
    changes = {name: each.format(trunk) if isinstance(each, str) else each for name, each in changes.items()}
    with pytest.raises(InputError, match=message):
        stagent_jax.train(small_config(task, **changes), tmp_path / "fork")
    assert not (tmp_path / "fork").exists()


def test_a_fork_takes_over_no_run(task, trained, trunk):
    for parent, message in ((trunk, "only read"), (trained[0], "no fork of")):
        with pytest.raises(InputError, match=message):
            stagent_jax.train(small_config(task, steps=4, fork=str(parent)), trunk)


def test_training_starts_from_a_workdir_or_a_checkpoint_that_later_goes(task, trunk, tmp_path):
    still = {"optimizer.learning_rate": 0.0, "eval.queries": 0, "optimizer.kind": "muon"}

    async def nothing(run):
        pass

    stagent_jax.train(small_config(task, **still, **{"model.path": str(trunk)}), tmp_path / "last", nothing)
    assert same_weights(tmp_path / "last", trunk) and not (tmp_path / "last/start").exists()

    config = small_config(task, steps=1, **still, **{"model.path": f"{trunk}/checkpoints/2"})
    wanted = np.asarray(load_agent(trunk, step=2).params["embedding"])
    assert shapes_of(config.model.path).width == SHAPES.width
    stagent_jax.train(config, run := tmp_path / "earlier")
    shutil.rmtree(trunk / "checkpoints/2")
    stagent_jax.train(config, run)
    assert np.array_equal(load_agent(run).params["embedding"], wanted)
    assert not np.array_equal(weights(trunk)["model.embed_tokens.weight"], wanted)


def test_a_sweeps_arms_fork_one_step_and_notice_another(trunk, tmp_path):
    overrides = {}
    assert take_overrides(["--fork", str(trunk)], overrides) == []
    trials = plan_of(tmp_path, "grid({'optimizer.learning_rate': [0.1, 0.2]})", **overrides).trials
    assert [flags_of(each.commands[0])["fork"] for each in trials] == [f"{trunk}/checkpoints/3"] * 2
    trials[0].begin()
    trials[0].end(0)
    for step, stale in ((3, ""), (2, "fork")):
        plan = plan_of(
            tmp_path, "grid({'optimizer.learning_rate': [0.1]})", fork=f"{trunk}/checkpoints/{step}"
        )
        assert plan.trials[0].stale_input() == stale
