"""A small cascade on a user's own files, with a teacher and a judge behind one loopback endpoint."""

import asyncio
import json
import zlib

import stagent_jax
from experiments.cascade import recipe
from experiments.config import load_config
from tests.llm.stand_in import calling, verdict
from tests.support import TINY_GQA


def adder():
    import fastmcp

    server = fastmcp.FastMCP()

    @server.tool
    def add(a: int, b: int) -> int:
        return a + b

    return server


def mark(answer):
    return {"Done.": 1, "I cannot.": 1, "Oops.": 0}.get(answer, zlib.crc32(answer.encode()) % 2)


def reply(request):
    """The teacher is wrong about 3. The judge's marks for the policy vary with its words."""
    last = request["messages"][-1]
    if request["model"] == "judge":
        return verdict(*[mark(json.loads(last["content"])["conversation"][-1]["assistant"])] * 3)
    if "tools" not in request:
        return f"<request>Sum {zlib.crc32(last['content'].encode()) % 900 + 100}</request>"
    if last["role"] == "tool":
        return "Oops." if last["content"] == "4" else "Done."
    if last["content"].startswith("Fly"):
        return "I cannot."
    return calling(("add", {"a": int(last["content"].split()[1]), "b": 1}), reasoning_content="Add.")


def write_files(folder):
    rows = [f"Sum {n};{1 + n % 2};" for n in range(12)] + ["Fly me up;-1;[60, 25]", "Fly me down;-1;"]
    (folder / "pool.csv").write_text("\n".join(["Query;Difficulty;Position", *rows]), "utf-16")
    held_out = [{"query": "Sum 20", "intent": "sums"}, {"query": "Sum 11", "intent": "sums"}]
    (folder / "held_out.jsonl").write_text("\n".join(map(json.dumps, held_out)))
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (folder / "general.jsonl").write_text(json.dumps({"messages": chat}))


def settings(folder, url):
    return {
        "steps": 2,
        "checkpoint_every": 1,
        "model.architecture": TINY_GQA.model_dump() | {"vocab_size": 300, "num_layers": 1, "num_experts": 0},
        "data": {"queries": str(folder / "pool.csv"), "eval_queries": str(folder / "held_out.jsonl")},
        "data.by_difficulty": True,
        "tools.servers": {"own": {"python": f"{__name__}:adder"}},
        "teacher": {"url": url, "model": "teacher", "output_price": 1e5},
        "reward.judge": {"url": url, "model": "judge"},
        "agent": {"max_tokens": 128, "max_turn_tokens": 48, "max_turns": 3},
        "agent.prompt": {"system": "", "tools": "names", "show": ()},
        "engine.slots": 8,
        "engine.halvings": 0,
        "rollout": {"queries": 2, "group_size": 4, "staleness": 0, "replace_flat": 0},
        "batch": {"minibatches": 1, "microbatch": 8, "length_step": 128},
        "cascade": {"seed_share": 0.5, "synthesis": {"samples": 2, "long_tail": 2}},
        "cascade.mix": {"general": str(folder / "general.jsonl"), "general_share": 0.2, "replay_share": 0.1},
        "cascade.seed_sft": {"epochs": 6, "conversations": 8, "optimizer": {"learning_rate": 0.02}},
        "cascade.sft": {"epochs": 1, "conversations": 8},
    }


def own_reward(row, trajectory):
    return mark(trajectory.messages[-1]["content"])


def get_config():
    """A config with no domain, whose reward is a function."""
    config = stagent_jax.default_config()
    config.reward.function = own_reward
    return config


NO_DOMAIN = {"config": __file__, "reward.judge": {}}


def run(folder, url, *stages, workdir=None, config="cascade_demo", **changes):
    overrides = settings(folder, url) | {"cascade.stages": stages} | changes
    asyncio.run(recipe.train(load_config(config, overrides), workdir or folder / "run"))


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
