"""What a run may resume with, after its code, its tools or its hub model have changed."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from huggingface_hub import constants

import stagent_jax
from stagent_jax import InputError
from stagent_jax.agent import Toolbox
from stagent_jax.config import Config, checked
from stagent_jax.files.writing import write_json, write_lines
from stagent_jax.fingerprint import Fingerprinter
from stagent_jax.runs import resuming
from stagent_jax.runs.export import export_agent
from stagent_jax.runs.load import load_agent
from stagent_jax.runs.services import Services, fingerprints_of
from tests.library.support import metrics, small_config

FILES = {
    "depots.py": """
import fastmcp
mcp, LOADS = fastmcp.FastMCP(), []
open(__file__ + ".log", "a").write("loaded")

@mcp.tool
def track() -> str:
    return "Oslo"
""",
    "paying.py": """
import depots

def reward(row, trajectory):
    import offset
    return offset.OFFSET + len(depots.LOADS) + int(trajectory.tokens[-1]) % 2
""",
    "offset.py": "OFFSET = 0",
    "losing.py": """
from stagent_jax import losses

def loss(logprobs, old, advantages, mask, *, weights):
    return losses.gspo_loss(logprobs, old, 1 * advantages, mask, weights=weights)
""",
}


@pytest.fixture
def train(task, tmp_path, monkeypatch):
    """Trains on `FILES`, after replacing some text in them."""
    monkeypatch.syspath_prepend(tmp_path)
    write_lines(tmp_path / "queries.jsonl", ({"query": f"Where is {n}?"} for n in range(20)))

    def train(old="", new="", reward="paying.py", **changes):
        for name, text in FILES.items():
            (tmp_path / name.replace("paying.py", reward)).write_text(text.replace(old, new))
        config = small_config(task, "", **changes)
        config.data.queries, config.agent.max_turns = str(tmp_path / "queries.jsonl"), 1
        config.agent.prompt.update(system="", tools="names")
        config.tools.servers = {"depots": {"python": f"{tmp_path}/depots.py:mcp"}}
        config.reward.function, config.loss.kind = f"{tmp_path / reward}:reward", f"{tmp_path}/losing.py:loss"
        return stagent_jax.train(config, tmp_path / "run")

    yield train
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def test_tools_may_change_and_an_edited_objective_goes_on_only_as_the_refusal_says(
    train, tmp_path, caplog, capsys
):
    train(steps=1)
    assert (tmp_path / "depots.py.log").read_text() == "loaded"  # Once, though the reward imports it too.
    train("Oslo", "Lima", reward="moved.py", steps=1)
    assert "tools.servers has changed since step 1" in caplog.text and "reward.function" not in caplog.text

    before = metrics(tmp_path / "run")
    with pytest.raises(InputError, match=r"other code for loss\.kind"):
        train("1 * adv", "2 * adv", steps=2)
    with pytest.raises(InputError, match=r"other code for reward\.function") as refusal:
        train("OFFSET = 0", "OFFSET = 100", steps=2, accept_edit_at=7)
    assert metrics(tmp_path / "run") == before

    field, step = re.search(r"set (\w+)=(\d+)", str(refusal.value)).groups()
    capsys.readouterr()
    assert train("OFFSET = 0", "OFFSET = 100", steps=2, **{field: int(step)})["eval/reward"] >= 100
    assert [row["reward"] >= 100 for row in metrics(tmp_path / "run") if "loss" in row] == [False, True]
    assert "step 0" not in capsys.readouterr().out  # The two rewards are not compared.
    with pytest.raises(InputError, match="accept_edit_at=2"):
        train(steps=3, **{field: int(step)})


def test_a_lora_run_keeps_to_the_commit_of_its_hub_model(task, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (repo := tmp_path / "hub/models--acme--base").joinpath("refs").mkdir(parents=True)
    first, second = "a" * 40, "b" * 40
    for commit, folder in {first: task / "start", second: trained[0] / "model"}.items():
        shutil.copytree(folder, repo / "snapshots" / commit)

    def train(path="acme/base"):
        changes = {"model.path": path, "model.lora.rank": 2, "eval.queries": 0, "export.format": "adapter"}
        stagent_jax.train(small_config(task, steps=1, **changes), tmp_path / "run")

    (repo / "refs/main").write_text(first)
    train()
    (repo / "refs/main").write_text(second)
    with pytest.raises(InputError, match=f"other weights .* Set it to acme/base@{first} to resume"):
        train()
    loaded = load_agent(tmp_path / "run")
    np.testing.assert_array_equal(
        loaded.params.base["embedding"], load_agent(task / "start").params["embedding"]
    )
    export_agent(loaded, tmp_path / "adapter", "adapter")
    train(f"acme/base@{first}")
    for folder in ("adapter", "run/model"):
        adapter = json.loads((tmp_path / folder / "adapter_config.json").read_text())
        assert (adapter["base_model_name_or_path"], adapter["revision"]) == ("acme/base", first)

    (repo / "refs/main").write_text(first)
    stored = json.loads((path := tmp_path / "run/config.json").read_text())
    write_json(path, stored | {"starting_model": "acme/base"})  # As the first release wrote it.
    train()
    assert json.loads(path.read_text())["starting_model"] == f"acme/base@{first}"


def test_a_domains_own_rubric_is_part_of_its_source(task, tmp_path):
    class Own(stagent_jax.Domain):
        rubric = tmp_path / "rubric.md"

    config = checked(
        small_config(task, "", domain=Own, **{"reward.judge": {"url": "http://127.0.0.1", "model": "m"}}),
        Config,
    )
    services = Services(config, Toolbox(config.tools), fingerprints=fingerprints_of(config, Fingerprinter()))
    records = []
    for text in ("Be kind.", "Be strict."):
        Own.rubric.write_text(text)
        records.append(resuming.record(services)["source_digests"]["domain"])
    assert records[0] != records[1]
