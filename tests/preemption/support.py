"""The smallest run that really trains. Its files are named relative to the current folder."""

import json
import struct
import sys

from tensorboardX.proto.event_pb2 import Event

import stagent_jax
from experiments.config import load_config
from stagent_jax.agent.tokenizer import train_tokenizer

QUERIES = 400
CONFIG = """
from experiments.schema import default_config

def get_config():
    config = default_config()
    config.update(steps=4, checkpoint_every=0)
    shapes = dict(vocab_size=272, width=8, num_layers=1, num_heads=2, num_kv_heads=1, head_dim=4, mlp_width=8)
    config.model.architecture = dict(shapes, rope_theta=1e4, max_positions=64)
    config.model.update(tokenizer="tokenizer", remat=False)
    config.mesh.update(data=-1, fsdp=1)
    config.tools.servers = {}
    config.reward.function = "reward.py:low_tokens"
    config.data.update(queries="queries.txt", conversations="chats.jsonl")
    config.agent.update(max_tokens=32, max_turn_tokens=4, max_turns=1)
    config.agent.prompt.system = ""
    config.engine.update(slots=8, prefill_chunk=32)
    config.rollout.update(queries=2, group_size=4, staleness=0, replace_flat=0)
    config.batch.update(minibatches=2, microbatch=8, length_step=32, conversations=4)
    config.optimizer.learning_rate = 1e-2
    config.eval.queries = 2
    return config
"""
REWARD = """
def low_tokens(row, trajectory):
    drawn = [token for token, marked in zip(trajectory.tokens, trajectory.mask) if marked]
    return 1 - sum(drawn) / len(drawn) / 272
"""


def write_files(folder):
    (folder / "tiny.py").write_text(CONFIG)
    (folder / "reward.py").write_text(REWARD)
    (folder / "queries.txt").write_text("".join(f"Say {n}\n" for n in range(QUERIES)))
    chats = ([{"role": "user", "content": f"{n}"}, {"role": "assistant", "content": "Ok"}] for n in range(9))
    (folder / "chats.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    train_tokenizer([], 272).save_pretrained(folder / "tokenizer")


def train(folder, **changes):
    stagent_jax.train(load_config("tiny.py", changes), folder)


def command(name, workdir, **changes):
    flags = [f"--config.{field}={value}" for field, value in changes.items()]
    return [sys.executable, "-m", f"experiments.{name}", "--config=tiny.py", f"--workdir={workdir}", *flags]


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def logged_steps(folder):
    """The steps that have a loss, which metrics.jsonl and TensorBoard must agree on."""
    steps, shown = [row["step"] for row in rows(folder / "metrics.jsonl") if "loss" in row], []
    for path in folder.glob("events.out.tfevents.*"):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack_from("Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            shown += [event.step for value in event.summary.value if value.tag == "loss"]
    assert shown == steps
    return steps


def trained_queries(folder):
    """The query of each group that was trained on."""
    episodes = (each for path in folder.glob("trajectories/train-*") for each in rows(path))
    return sorted({(each["step"], each["group"]): each["row"]["query"] for each in episodes}.values())


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def damage(path, how):
    data = bytearray(path.read_bytes())
    if how == "missing":
        path.unlink()
    elif how == "truncated":
        path.write_bytes(data[: len(data) // 2])
    else:
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
