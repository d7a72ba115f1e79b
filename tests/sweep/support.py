"""Sweeps whose trials are played by a stand-in, which writes the metrics that it is told to."""

import asyncio
import csv
import textwrap
from pathlib import Path

from experiments.sweep.plan import make_plan
from experiments.sweep.running import run_sweep
from stagent_jax.files.writing import write_lines
from stagent_jax.storage import workdir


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


def playing(rewards, started=None):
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
