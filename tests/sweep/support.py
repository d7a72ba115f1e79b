"""Sweeps whose trials are run by a stand-in, which writes the metrics that it is told to."""

import asyncio
import csv
import textwrap
from pathlib import Path

from experiments.sweep.plan import make_plan
from experiments.sweep.running import run_sweep
from stagent_jax.files.writing import write_lines
from stagent_jax.storage import workdir

ENV_SWEEP = """
import stagent_jax
from experiments.sweep import seeds

class Guess(stagent_jax.Env):
    def reset(self):
        return stagent_jax.Observation(messages=[{"role": "user", "content": "Guess."}])

    def step(self, message):
        return stagent_jax.Observation(reward=len(message["content"]) % 2, done=True)

def get_config():
    config = stagent_jax.default_config()
    config.env.factory = Guess
    config.steps = 2
    shapes = dict(vocab_size=272, width=8, num_layers=1, num_heads=2, num_kv_heads=1, head_dim=4, mlp_width=8)
    config.model.architecture = dict(shapes, rope_theta=1e4, max_positions=64)
    config.agent.update(max_tokens=32, max_turn_tokens=4)
    config.engine.update(slots=8, prefill_chunk=32)
    config.rollout.update(queries=2, group_size=4, staleness=0, replace_flat=0)
    config.batch.update(minibatches=2, microbatch=8, length_step=32)
    config.eval.queries = 2
    return config

def get_sweep():
    return seeds(1)
"""


def plan_of(folder, sweep, **overrides):
    """`sweep` is the expression that `get_sweep` returns."""
    file = folder / f"sweep{len(list(folder.glob('*.py')))}.py"
    source = f"""
        import numpy as np
        from configs.demo import get_config
        from experiments.sweep import *
        def get_sweep(): return {sweep}"""
    file.write_text(textwrap.dedent(source))
    return make_plan(str(file), overrides, folder / "run")


def flags_of(command):
    return dict(word.removeprefix("--").removeprefix("config.").split("=", 1) for word in command[1:])


def fake_launch(rewards, started=None):
    """`rewards` gives a trial's evaluations, 10 episodes apart, from its flags, or else its error."""

    async def launch(launcher, command, log):
        flags = flags_of(command)
        if started is not None:
            started.append(Path(flags["workdir"]).name)
        await asyncio.sleep(0)
        if isinstance(curve := rewards(flags), str):
            log.write_text(f"$ python\nerror: {curve}\nA warning at exit.\n")
            return 1
        rows = []
        for step, reward in enumerate(curve):
            training = {"step": step, "loss": 0.0, "reward": reward / 2, "episodes": 10, "seconds": step**2}
            rows += [training] * bool(step) + [{"step": step, "eval/reward": reward}]
        workdir.write_config(Path(flags["workdir"]), {"command": "gspo"})
        write_lines(Path(flags["workdir"], "metrics.jsonl"), rows)
        return 0

    return launch


def run(plan, launch, parallel=1):
    return asyncio.run(run_sweep(plan, parallel, start=launch))


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
