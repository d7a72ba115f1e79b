"""The guide to an `Env`, and the standard environments' lines of config, as the manual has them."""

import functools

import pytest

import stagent_jax
from stagent_jax.config import Config, checked
from stagent_jax.envs.reasoning_gym import ReasoningGym
from stagent_jax.fingerprint import Fingerprinter
from stagent_jax.runs.datasets import split_rows
from stagent_jax.runs.services import open_services
from tests.adapters.support import call, run
from tests.library.support import SHAPES, example, metrics, write_task

pytestmark = pytest.mark.anyio


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank.py").write_text(example("docs/own-env.md"))


def test_the_guide_trains_and_scores_its_env(bank, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tests.library.support.SHAPES", SHAPES.model_copy(update={"max_positions": 256}))
    write_task(tmp_path)
    small = """"start"
config.steps, config.eval.queries, config.mesh.data, config.mesh.fsdp = 1, 2, -1, 1
config.agent.update(max_tokens=256, max_turn_tokens=8, prompt={"tools": "names"})
config.engine.update(slots=8, prefill_rows=8, halvings=0)
config.rollout.update(queries=4, group_size=2)"""
    exec(example("docs/own-env.md", 1).replace('"Qwen/Qwen3-0.6B"', small), {})
    step = next(row for row in metrics(tmp_path / "runs/bank") if "reward" in row)
    assert (step["unscored"], step["reward/overpaid"]) == (0, 0) and step["sampled_tokens"] > 0
    assert capsys.readouterr().out.splitlines()[-1] == "0.0", "random weights pay nothing"


async def test_the_guides_env_pays_for_the_right_calls(bank):
    turns = [call("pay", amount=70), call("pay", amount=50)], [call("pay", amount=20)]
    episode, _ = await run("bank.py:Bank", {"owed": 70}, *turns)
    assert ([use.ok for use in episode.tool_uses], episode.score.reward) == ([False, True, True], 1)


@pytest.mark.parametrize(("number", "has_tools"), [(0, False), (2, True)], ids=["reasoning-gym", "bfcl"])
async def test_the_lines_of_config_open_an_episode(number, has_tools, tmp_path):
    config = stagent_jax.default_config()
    config.model.path = "unread"
    exec(example("docs/environments.md", number), {"config": config})
    async with open_services(checked(config, Config), tmp_path) as services:
        train, held_out = split_rows(services)
        assert bool((await services.try_out(train))[""].tools) == has_tools
    assert len(train) > len(held_out) > 100


def test_an_adapters_settings_are_in_its_fingerprint(tmp_path):
    settings = (
        {},
        {"system": "Be brief."},
        {"extract": lambda reply: reply[:1]},
        {"extract": lambda reply: ""},
    )
    found = [Fingerprinter(tmp_path).code(functools.partial(ReasoningGym, **each)).whole for each in settings]
    assert len(set(found)) == len(settings)
