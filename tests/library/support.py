"""A stateful task and a model small enough to train within a test, with nothing of the travel agent."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

import stagent_jax
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.model import ModelConfig, Transformer, init_params

ROOT = Path(__file__).parents[2]
SHAPES = ModelConfig(
    vocab_size=272,
    width=16,
    num_layers=1,
    num_heads=2,
    num_kv_heads=2,
    head_dim=8,
    mlp_width=16,
    rope_theta=1e4,
    max_positions=128,
)


class Tally(stagent_jax.Env):
    """Two turns, each paid by the bytes of its reply, so that even random weights get varied rewards."""

    def __init__(self, row):
        self.left, self.modulus = 2, row["modulus"]

    def reset(self):
        return stagent_jax.Observation(messages=[{"role": "user", "content": f"Mod {self.modulus}."}])

    def step(self, message):
        self.left -= 1
        reward = sum(message["content"].encode()) % self.modulus
        return stagent_jax.Observation(
            [{"role": "user", "content": "More."}], reward=reward, done=not self.left
        )


def write_task(folder):
    """Rows, and random weights whose turns end early because a third of the tokens stop them."""
    tokenizer = train_tokenizer([], SHAPES.vocab_size)
    stop_ids = (tokenizer.eos_token_id, *range(160, 250))
    model = Transformer(SHAPES.model_copy(update={"stop_ids": stop_ids}))
    stagent_jax.save_pretrained(model, init_params(model, 0), folder / "start", tokenizer=tokenizer)
    (folder / "rows.jsonl").write_text("".join(json.dumps({"modulus": n}) + "\n" for n in range(3, 23)))


def small_config(folder, factory=Tally, **changes):
    config = stagent_jax.default_config()
    config.update(steps=3, checkpoint_every=1)
    config.env.factory = factory
    config.model.update(path=str(Path(folder) / "start"), scan=False, remat=False)
    config.mesh.update(data=-1, fsdp=1)
    config.data.queries = str(Path(folder) / "rows.jsonl")
    config.agent.update(max_turns=2, max_tokens=128, max_turn_tokens=24)
    config.engine.update(slots=8, prefill_rows=8, prefill_chunk=32, halvings=0)
    config.rollout.update(queries=2, group_size=4, staleness=0)
    config.batch.update(minibatches=2, length_step=128)
    config.optimizer.learning_rate = 1e-2
    config.update_from_flattened_dict(changes)
    return config


def weights(workdir):
    return safetensors.numpy.load_file(Path(workdir) / "model/model.safetensors")


def same_weights(one, other):
    one, other = weights(one), weights(other)
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def metrics(workdir):
    return [json.loads(line) for line in (Path(workdir) / "metrics.jsonl").read_text().splitlines()]


def example(page, number=0):
    """A block of Python in the manual."""
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[number]


def run_script(script, folder, **environment):
    """Runs it in a process of its own, where nothing of the project but the library can be imported."""
    (folder / "script.py").write_text(script)
    blocked = "import runpy, sys; sys.modules.update(experiments=None, tools_env=None, configs=None); "
    return subprocess.run(
        [sys.executable, "-c", blocked + "runpy.run_path('script.py', run_name='__main__')"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
    )
