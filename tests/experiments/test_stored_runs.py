"""The commands that read a workdir, on runs whose code is gone or must not be imported."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import stagent_jax
from experiments.load import load
from experiments.report import rebuild
from experiments.schema import TRAVEL, default_config
from stagent_jax import InputError
from stagent_jax.runs.load import load_agent
from stagent_jax.storage import workdir
from tests.preemption import support
from tools_env.domain import Travel

SHAPES = {"width": 8, "num_layers": 1, "num_heads": 2, "num_kv_heads": 1, "head_dim": 4, "mlp_width": 8}


def tiny(config, positions):
    config.update(steps=1)
    config.model.update(architecture=dict(SHAPES, vocab_size=272, rope_theta=1e4, max_positions=positions))
    config.mesh.update(data=-1, fsdp=1)
    config.agent.update(max_tokens=positions, max_turn_tokens=4, max_turns=1)
    config.eval.queries = 0
    return config


@pytest.fixture(scope="module")
def env_run(tmp_path_factory):
    class Count(stagent_jax.Env):  # No name finds it, as none finds a class of a notebook that has closed.
        def reset(self):
            return stagent_jax.Observation([{"role": "user", "content": str(self.row["n"])}])

        def step(self, message):
            return stagent_jax.Observation(reward=len(message["content"]), done=True)

    support.write_files(folder := tmp_path_factory.mktemp("env"))
    (folder / "rows.jsonl").write_text('{"n": 1}\n{"n": 2}\n')
    config = tiny(stagent_jax.default_config(), 32)
    config.model.tokenizer, config.env.factory = str(folder / "tokenizer"), Count
    config.data.update(queries=str(folder / "rows.jsonl"), held_out=0)
    config.engine.update(slots=8, prefill_chunk=32, halvings=0)
    config.rollout.update(queries=2, group_size=4, staleness=0, replace_flat=0)
    config.batch.update(minibatches=1, length_step=32)
    stagent_jax.train(config, folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def travel_sft(tmp_path_factory):
    """It trains its tokenizer on the scripted teacher's episodes."""
    config = tiny(default_config(), 1024)
    config.data.update(tasks=2, families=["route"], languages=["en"])
    config.agent.prompt.tools = "names"
    config.batch.conversations = 2
    stagent_jax.train_sft(config, folder := tmp_path_factory.mktemp("sft"))
    return folder


@pytest.fixture
def code(tmp_path):
    """The name of an object in a file, which must not be imported."""
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()\nx = 1\n")
    yield f"{tmp_path / 'theirs.py'}:x"
    assert not (tmp_path / "imported").exists()


def copied(run, folder, **changes):
    stored = workdir.read_config(shutil.copytree(run, folder))
    for name, value in changes.items():
        stored[name] = stored[name] | value if isinstance(value, dict) else value
    workdir.write_config(folder, stored)
    return folder


def command(name, *flags, text=""):
    line = [sys.executable, "-m", f"experiments.{name}", *flags]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    return subprocess.run(line, input=text, capture_output=True, text=True, env=env, timeout=600)


def test_a_run_is_exported_and_reported_without_the_code_that_it_names(env_run, code, tmp_path):
    named = {"env": {"factory": code}, "reward": {"function": code}, "loss": {"kind": code}, "domain": code}
    run = copied(env_run, tmp_path / "run", tools={"servers": {"mine": {"python": code}}}, **named)
    done = command("export", f"--model={run}", f"--folder={tmp_path / 'out'}")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/model.safetensors").read_bytes() == support.weights(run)
    (run / "report.html").unlink()
    rebuild(str(run), [1])
    assert (run / "report.html").exists()


def test_in_a_chat_the_person_takes_the_place_of_the_env(env_run, code, tmp_path):
    run = copied(env_run, tmp_path / "run", tools={"servers": {"unused": {"python": code}}})
    done = command("chat", f"--model={run}", text="1\n")
    assert done.returncode == 0, done.stderr
    assert "with the tools: none" in done.stdout and "\nagent     " in done.stdout
    assert "read --time. Leave it out." in command("chat", f"--model={run}", "--time=2026-01-01T09:00").stderr


@pytest.mark.parametrize(
    ("domain", "shown"), [("", False), ("theirs:x", False), (TRAVEL, True), (None, True)]
)
def test_only_a_travel_run_or_one_with_no_stored_domain_gets_the_map(env_run, tmp_path, domain, shown):
    run = copied(env_run, tmp_path / "run", domain=domain)
    stored = json.loads((run / "config.json").read_bytes())
    workdir.write_config(run, {name: value for name, value in stored.items() if value is not None})
    rebuild(str(run), [])
    assert (Travel.episode_view.read_text("utf-8") in (run / "report.html").read_text("utf-8")) == shown


def test_an_unwritten_tokenizer_is_trained_again_with_only_the_domains_own_servers(
    travel_sft, code, tmp_path
):
    servers = workdir.read_config(travel_sft)["tools"]["servers"] | {"mine": {"python": code}}
    run = copied(travel_sft, tmp_path / "run", tools={"servers": servers})
    shutil.rmtree(run / "model")
    assert load(run).chat.tokenizer.get_vocab() == load(travel_sft).chat.tokenizer.get_vocab()


def test_a_tokenizer_that_only_another_domain_could_train_again_is_refused(travel_sft, code, tmp_path):
    run = copied(travel_sft, tmp_path / "run", domain=code)
    shutil.rmtree(run / "model")
    for loader in (load, load_agent):
        with pytest.raises(InputError, match=r"only .*theirs\.py:x can generate"):
            loader(run)
