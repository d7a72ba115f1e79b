"""Whole runs: the demo on eight devices in this process, and a user's own data on the command line."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stagent_jax
from experiments.config import load_config
from stagent_jax import InputError, RunError
from stagent_jax.api import train_async
from stagent_jax.runs.job import Job
from stagent_jax.storage import workdir
from stagent_jax.training import Learner
from tests.support import TINY_GQA, compilations

PLUGINS = Path(__file__).with_name("plugins.py")
SHORT_DEMO = {
    "steps": 3,
    "checkpoint_every": 1,
    "data.tasks": 16,
    "eval.queries": 4,
    "rollout.queries": 4,
    "rollout.group_size": 4,
    "rollout.staleness": 0,
    "engine.slots": 8,
    "engine.halvings": 0,
    "batch.minibatches": 2,
    "batch.length_step": 256,
    "loss.kl": 0.01,
    "loss.min_spread": 0,
    "reward.function": f"{PLUGINS}:low_tokens",
    "tools.servers": {"travel": {"python": f"{PLUGINS}:uneven_travel_server"}},
}


def train(folder, **changes):
    asyncio.run(train_async(load_config("demo", SHORT_DEMO | changes), folder))


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def lasting_metrics(folder):
    """All but those that depend on the clock, or on how warm the caches are."""
    passing = ("seconds", "time/", "tokens_per_second", "mfu", "cache_hit_rate")
    return [
        {name: value for name, value in row.items() if not name.startswith(passing)}
        for row in rows(folder / "metrics.jsonl")
    ]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_synchronous_run_repeats_bit_for_bit_across_tool_timing_and_a_resume(tmp_path, monkeypatch, capsys):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    train(whole, profile=3)
    assert any(whole.glob("plugins/profile/*/*.xplane.pb"))
    assert "greedy success" in (printed := capsys.readouterr().out) and "  call  " in printed

    metrics = rows(whole / "metrics.jsonl")
    assert [(row["step"], "loss" in row) for row in metrics] == [(0, 0), (1, 1), (2, 1), (3, 1), (3, 0)]
    assert {"eval/reward", "eval/greedy_success"} <= metrics[0].keys() & metrics[-1].keys()
    for row in metrics[1:4]:
        assert row["staleness"] == 0 and row["logprob_gap"] < 1e-4 and row["tool_calls"] > 0
        assert row["grad_norm"] > 0 and row["kl"] > 0 and 0 < row["reward"] < 1 and "clip_fraction" in row
        assert 0 < row["cache_hit_rate"] < 1 and row["lost_calls"] == 0
        assert row["routing_gap"] < 0.01 and 0 < row["mfu"] < 1
        assert all(
            0 < row[f"time/{part}"] < row["seconds"] for part in ("sampling", "training", "tools", "idle")
        )
        episodes = rows(whole / f"trajectories/train-{row['step']:06d}.jsonl")
        assert row["tokens/decoded"] == sum(sum(episode["mask"]) for episode in episodes)
        assert row["tokens/trained"] == sum(len(episode["mask"]) for episode in episodes)
    # The second minibatch is compared with the weights that the step began with, not with its own.
    assert max(abs(row["ratio"] - 1) for row in metrics[1:4]) > 1e-5
    assert any(whole.glob("events.out.tfevents.*"))

    def interrupt(job, every):  # After step 2 is logged, and before it is saved.
        if job.step == 2:
            raise KeyboardInterrupt
        return every > 0

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "is_due", interrupt)
        train(resumed)
    with (resumed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "lo')
    with compilations() as compiled:
        train(resumed)

    assert [compiled.count(f"jit({name})") for name in ("_accumulate", "_apply", "_decode")] == [1, 1, 0]
    for name in ("model/model.safetensors", "trajectories/train-000003.jsonl"):
        assert (resumed / name).read_bytes() == (whole / name).read_bytes()
    assert lasting_metrics(whole) == lasting_metrics(resumed)

    before = contents(whole)
    for changes, message in [
        ({"seed": 1}, "seed = 0, and this run has 1"),
        ({"data.tasks": 17}, "data.tasks"),
        ({"model.path": str(whole / "model")}, "would overwrite model.path"),
        ({"steps": 2}, "already at step 3"),
    ]:
        with pytest.raises(InputError, match=message):
            train(whole, **changes)
    with workdir.claim(whole), pytest.raises(InputError, match="Another run"):
        train(whole)
    assert contents(whole) == before

    shutil.rmtree(whole / "checkpoints")
    with pytest.raises(InputError, match="finished run"):
        train(whole)


def command(name, folder, **fields):
    flags = [f"--config.{field}={value}" for field, value in fields.items()]
    done = subprocess.run(
        [sys.executable, "-m", f"experiments.{name}", "--config=mine.py", f"--workdir={name}", *flags],
        cwd=folder,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return rows(folder / name / "metrics.jsonl")


def test_sft_then_asynchronous_gspo_learn_from_a_users_own_files(tmp_path):
    (tmp_path / "mine.py").write_text(f"""
from experiments.schema import default_config

def get_config():
    config = default_config()
    config.model.update(architecture={TINY_GQA.model_dump() | {"vocab_size": 320}}, remat=False)
    config.tools.servers = {{}}
    config.reward.function = {f"{PLUGINS}:low_tokens"!r}
    config.data.update(queries="queries.csv", conversations="chats.jsonl")
    config.agent.update(max_tokens=64, max_turn_tokens=8, max_turns=1)
    config.agent.prompt.system = ""
    config.engine.update(slots=32, prefill_rows=4, prefill_chunk=32, halvings=0)
    config.rollout.queries = 4
    config.batch.update(minibatches=1, microbatch=32, length_step=64)
    config.optimizer.learning_rate = 3e-3
    config.eval.samples = 8
    return config
""")
    queries = [f"第 {n} 个" for n in range(40)]
    (tmp_path / "queries.csv").write_text("Query;Note\r\n" + "".join(f"{q};x\r\n" for q in queries), "utf-16")
    chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": "Ok: " + q}] for q in queries]
    (tmp_path / "chats.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))

    losses = command("sft", tmp_path, steps=12, **{"eval.queries": 0})
    assert losses[-1]["loss"] < losses[0]["loss"] - 0.5

    rl = command("gspo", tmp_path, steps=30, **{"model.path": "sft/model"})
    assert rl[-1]["eval/reward"] > rl[0]["eval/reward"] + 0.2
    assert max(row.get("staleness", 0) for row in rl) == 1
    trained, held_out = (
        {
            episode["row"]["query"]
            for path in tmp_path.glob(f"gspo/trajectories/{kind}-*")
            for episode in rows(path)
        }
        for kind in ("train", "eval")
    )
    assert (len(trained), len(held_out)) == (36, 4) and trained | held_out == set(queries)


def test_a_run_whose_gradients_are_never_finite_stops_and_exports_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "update", lambda *_: {"loss": float("nan"), "skipped": 1})
    config = load_config("demo", {"data.tasks": 8, "eval.queries": 0})
    with pytest.raises(RunError, match="No gradient has been finite"):
        stagent_jax.train_sft(config, tmp_path)
    assert [row["loss"] for row in rows(tmp_path / "metrics.jsonl")] == [None] * 5
    assert not (tmp_path / "model").exists()
