"""Workdirs as a run writes them, with made-up episodes."""

import contextlib
import functools
import json
import re

from experiments.config import load_config
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.rollout import Group, summarize
from stagent_jax.storage import workdir
from stagent_jax.storage.logs import Logs
from stagent_jax.training.speed import speed_metrics
from stagent_jax.trajectory import Score, ToolUse, Trajectory

OPTIMISING = {"loss": 0.1, "clip_fraction": 0.2, "entropy": 0.3, "kl": 0.4, "logprob_gap": 1e-5}


@functools.cache
def tokenizer():
    """Each byte is a token."""
    return train_tokenizer([], 272).backend_tokenizer


def episode(query="Where?", answer="Here.", calls=(), reward=1.0, note=""):
    """`calls` are (arguments, result) pairs."""
    trajectory = Trajectory(messages=[{"role": "user", "content": query}])
    for arguments, result in calls:
        call = {"function": {"name": "look", "arguments": arguments}}
        trajectory.messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        trajectory.messages.append({"role": "tool", "content": result})
        trajectory.tool_uses.append(ToolUse(name="look", arguments=arguments, result=result, ok=True))
    trajectory.messages.append({"role": "assistant", "content": answer})
    trajectory.add_context(tokenizer().encode(query).ids)
    drawn = tokenizer().encode(answer).ids
    trajectory.add_sampled(drawn, [-0.7] * len(drawn), [0] * len(drawn))
    marks = {"reasoning": 1.0, "fidelity": 0.5, "presentation": 0.25, "vetoed": float("unsupported" in note)}
    trajectory.score = Score(reward=reward, parts=marks, note=note)
    return trajectory


def group(*episodes, **row):
    return Group({"query": episodes[0].messages[0]["content"], **row}, episodes)


def start(folder, step=0):
    folder.mkdir(exist_ok=True)
    config = load_config("demo", {"loss.kl": 0.01, "model.path": "/absent"})
    workdir.write_config(folder, {"command": "gspo", **config.model_dump(mode="json")})
    return contextlib.closing(Logs(folder, step))


def log_step(logs, step, groups):
    speed = speed_metrics({}, {"seconds": 4.0, "sampling": 2.0, "training": 1.0, "decoded": 9}, 1.0)
    count = sum(len(each.scores) for each in groups)
    logs.write_episodes("train", step, [each.records() for each in groups])
    logs.write_metrics(
        step, summarize(groups) | OPTIMISING | speed | {"episodes": count, "busiest_expert": 2}
    )


def groups_in(page):
    """Those that a report holds."""
    blocks = re.findall(r'<script type="application/json">(.*?)</script>', page.read_text("utf-8"))
    return [each for block in blocks for each in json.loads(block)]
