"""Runs the evaluate command against stand-ins, and writes small benchmarks of our own for it."""

import json

from experiments.config import load_config
from experiments.evaluate.command import evaluate
from experiments.evaluate.config import EvaluateConfig
from stagent_jax.files.writing import write_lines
from stagent_jax.storage import workdir
from tests.llm.stand_in import calling

TIME = "2025-10-24 10:00"
CONTEXT = "latitude: 31.23040\nlongitude: 121.47370"


async def run(folder, overrides, config="demo"):
    """Returns the workdir's results."""
    await evaluate(load_config(config, overrides, EvaluateConfig), folder)
    return json.loads((workdir.home(folder) / "results.json").read_text())


def at(url, field, model=None, **fields):
    """The overrides that put an endpoint on a stand-in. It is named after its field."""
    settings = {"url": url, "model": model or field.rpartition(".")[2], "retries": 0, "backoff": 0, **fields}
    return {f"{field}.{name}": value for name, value in settings.items()}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def key(arguments, time=TIME):
    """As the benchmark's own code makes it."""
    text = json.dumps(arguments, sort_keys=True, ensure_ascii=False)
    return json.dumps([["params", text], ["time", time]], separators=(",", ":"), ensure_ascii=False)


def write_sandbox(folder, **tools):
    folder.mkdir(exist_ok=True)
    for tool, results in tools.items():
        (folder / f"{tool}_cache.json").write_text(json.dumps(results, ensure_ascii=False, indent=2))
    return str(folder)


def write_travelbench(folder, single=("咖啡",), multi=("行程",), unsolvable=("闹钟",)):
    """Rows in the benchmark's form."""
    common = {"time": TIME, "context": CONTEXT, "primary_intent": "discovery.poi_search", "intent": "心愿"}
    own = {"single_turn": {}, "multi_turn": {"user_profile": "素食者"}, "unsolve": {"missing_tool": True}}
    folder.mkdir(parents=True)
    for (name, fields), queries in zip(own.items(), (single, multi, unsolvable), strict=True):
        write_lines(folder / f"{name}.jsonl", ({"query": query} | common | fields for query in queries))
    return str(folder)


def ratings(**given):
    return json.dumps(
        {name: {"reason": f"the {name} reason", "rating": each} for name, each in given.items()}
    )


def cast(**changes):
    """A stand-in that plays every role of TravelBench, by the request's model."""

    def agent(body):
        if "[Unsolved]" in body["messages"][0]["content"]:
            return "[Unsolved] 做不到" if body["messages"][-1]["content"].endswith("闹钟") else "好的"
        return (
            "找到了" if body["messages"][-1]["role"] == "tool" else calling(("web_search", {"query": "咖啡"}))
        )

    def user(body):
        return "再近一点" if len(shown(body)["conversation"]) == 2 else "[Finish Conversation]"

    roles = {
        "endpoint": agent,
        "user": user,
        "judge": lambda body: ratings(planning=5, extraction=4, presentation=3, interaction=2),
        "meta_judge": lambda body: ratings(audit=4),
        "simulator": lambda body: "模拟的结果",
    }
    return lambda body: (roles | changes)[body["model"]](body)


def every_role(url):
    roles = ("judge", "meta_judge", "user", "simulator")
    fields = ["endpoint", *(f"travelbench.{role}" for role in roles)]
    return {"benchmarks": "travelbench"} | {k: v for field in fields for k, v in at(url, field).items()}


def shown(body):
    """The data that a judge, a user or a simulator was given."""
    return json.loads(body["messages"][1]["content"])


def sent_to(model, requests):
    return [body for body in requests if body["model"] == model]
