"""Weights & Biases, on a stand-in for its package."""

import importlib.machinery
import sys
from unittest import mock

import pytest

from experiments.config import load_config
from stagent_jax import InputError
from tests.preemption.support import logged_steps, rows, train
from tests.report.support import groups_in

pytestmark = pytest.mark.usefixtures("tiny")


@pytest.fixture
def wandb(monkeypatch):
    package = mock.Mock(__spec__=importlib.machinery.ModuleSpec("wandb", None, origin="stand-in"))
    monkeypatch.setitem(sys.modules, "wandb", package)
    return package


def test_a_run_sends_each_row_resumes_the_same_run_and_outlives_a_fault(wandb, tmp_path, caplog):
    run = wandb.init.return_value
    train(tmp_path, steps=2, **{"wandb.project": "agents"})
    sent = [call.args[0] for call in run.log.call_args_list]
    assert sent == rows(tmp_path / "metrics.jsonl") and sent[1]["episodes"] == 8
    run.finish.assert_called_once_with(exit_code=0)

    run.log.side_effect = run.finish.side_effect = ConnectionError("down")
    train(tmp_path, steps=3, **{"wandb.project": "agents"})
    first, second = (call.kwargs for call in wandb.init.call_args_list)
    assert first["id"] == second["id"] and (first["project"], second["config"]["steps"]) == ("agents", 3)
    assert logged_steps(tmp_path) == [1, 2, 3] and "W&B took no metrics" in caplog.text
    assert {each["step"] for each in groups_in(tmp_path / "report.html")} == {0, 1, 2, 3}


def test_a_failure_to_start_gives_the_remedy(wandb, tmp_path):
    wandb.init.side_effect = ValueError("no API key")
    with pytest.raises(InputError, match=r"no API key.*wandb login"):
        train(tmp_path, **{"wandb.project": "agents"})


def test_the_missing_package_is_named_with_the_config(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r"wandb\.project.*stagent-jax\[wandb\]"):
        load_config("demo", {"wandb.project": "agents"})
