"""Whole runs through a harness."""

import re
from pathlib import Path

import pytest

import stagent_jax
from stagent_jax.serving import gateway
from stagent_jax.storage.logs import read_episodes
from tests.hosts import support as hosts
from tests.library.support import (
    ROOT,
    Tally,
    example,
    metrics,
    run_script,
    same_weights,
    small_config,
    write_task,
)
from tests.preemption.support import command


def test_the_guide_trains_through_the_openai_agents_sdk(tmp_path):
    (tmp_path / "route.py").write_text(example("docs/own-harness.md"))
    script = example("docs/own-harness.md", 1).replace("configs/seed", str(ROOT / "configs/seed"))
    done = run_script(script, tmp_path, JAX_NUM_CPU_DEVICES="1")
    assert done.returncode == 0, done.stderr
    rows = metrics(tmp_path / "runs/route")
    before, after = (row["eval/reward"] for row in rows if "eval/reward" in row)
    print(before, after, gap := max(row.get("logprob_gap", 0) for row in rows))
    assert before < 0.25 < 0.5 < after and 0 < gap < 1e-4
    assert not any(row.get("unscored") or row.get("routing_gap", 0) > 1e-3 for row in rows)
    files = [path for path in (tmp_path / "runs").rglob("*") if path.suffix in (".json", ".jsonl", ".html")]
    assert not re.search("sk-[0-9a-f]{48}", "".join([done.stdout, done.stderr, *map(Path.read_text, files)]))


HARNESS = """
import openai, os

def run(row, endpoint):
    client = openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    def ask(*texts):
        roles = ("user", "assistant", "user")
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts)]
        answer = client.chat.completions.create(model=endpoint.model, messages=messages)
        return answer.choices[0].message.content
    first = ask("Go.")
    said = first + ask("Go.", first, "On.") + ask("Go.", first, "Or.") + ask("Anew.")
    return sum(said.encode()) % row["modulus"]
"""


def test_a_harness_that_forks_trains_is_fingerprinted_and_is_evaluated(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "_PATIENCE_SECONDS", 600)
    write_task(tmp_path)
    (file := tmp_path / "forking.py").write_text(HARNESS)
    changes = {"env.harness": f"{file}:run", "agent.max_turns": 4, "agent.max_turn_tokens": 8, "steps": 2}
    config = small_config(tmp_path, "", **changes)
    last = stagent_jax.train(config, tmp_path / "run")

    steps = [row for row in metrics(tmp_path / "run") if "reward" in row]
    assert all(row["logprob_gap"] < 1e-4 and row["unscored"] == 0 for row in steps)
    episodes = read_episodes(tmp_path / "run", "train", 1)
    assert steps[0]["episodes"] == len(episodes) and all(len(each["forks"]) >= 2 for each in episodes)

    config.steps = 3
    file.write_text(HARNESS.replace("sum(", "1 + sum("))
    with pytest.raises(stagent_jax.InputError, match=r"other code for env\.harness"):
        stagent_jax.train(config, tmp_path / "run")
    file.write_text(HARNESS)
    config.model.path = str(tmp_path / "run")
    assert stagent_jax.evaluate(config, tmp_path / "scores")["eval/reward"] == pytest.approx(
        last["eval/reward"]
    )


def test_a_synchronous_run_through_a_harness_resumes_bit_for_bit(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "_PATIENCE_SECONDS", 600)
    write_task(tmp_path)
    (file := tmp_path / "forking.py").write_text(HARNESS)
    changes = {"env.harness": f"{file}:run", "agent.max_turns": 4, "agent.max_turn_tokens": 8}
    for folder, steps in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        config = small_config(tmp_path, "", steps=steps, **changes, **{"optimizer.schedule": "constant"})
        stagent_jax.train(config, tmp_path / folder)
    assert same_weights(tmp_path / "whole", tmp_path / "resumed")


DEMANDING = """
import asyncio, openai

async def run(row, endpoint):
    client = openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    question = {"role": "user", "content": "Give the distance and time from Anson to Presto by car."}
    origin = {"properties": {"origin": {"enum": ["Anson", "Oz"]}}, "required": ["origin"]}
    tools = [{"type": "function", "function": {"name": "map_compute_routes", "parameters": origin}}]

    async def sub_agent(**options):
        create = client.chat.completions.create
        said = (await create(model=endpoint.model, messages=[question], **options)).choices[0].message
        more = [question, said, {"role": "user", "content": "On."}]
        last = await create(model=endpoint.model, messages=more, max_tokens=4, tools=options.get("tools"))
        return sum(last.choices[0].message.content.encode())

    sums = await asyncio.gather(
        sub_agent(n=3, max_tokens=6),
        sub_agent(stop=["e", " "]),
        sub_agent(tools=tools, tool_choice="required", parallel_tool_calls=False),
        sub_agent(tools=tools, tool_choice="none", max_tokens=6),
        sub_agent(response_format={"type": "json_schema", "json_schema": {"name": "o", "schema": origin}}),
    )
    return sum(sums) % row["modulus"]
"""


def test_the_trainer_finds_the_samplers_logprobs_whatever_concurrent_sub_agents_demand(tmp_path):
    write_task(tmp_path)
    (file := tmp_path / "demanding.py").write_text(DEMANDING)
    config = small_config(tmp_path, "", steps=1, **{"env.harness": f"{file}:run", "eval.queries": 0})
    config.model.path, config.agent.prompt.tools = str(ROOT / "configs/seed"), "names"
    config.agent.update(max_turns=10, max_tokens=512, max_turn_tokens=32)
    config.rollout.update(queries=1, routes="replay", temperature=1.3)
    config.batch.minibatches = 1
    stagent_jax.train(config, tmp_path / "run")
    [step] = (row for row in metrics(tmp_path / "run") if "reward" in row)
    assert 0 < step["logprob_gap"] < 1e-5 and step["unscored"] == 0 < step["grad_norm"]
    assert all(len(each["forks"]) >= 6 for each in read_episodes(tmp_path / "run", "train", 1))


def test_each_of_two_hosts_serves_its_own_harnesses(tmp_path):
    hosts.write_files(tmp_path)
    (tmp_path / "forking.py").write_text(
        HARNESS.replace('row["modulus"]', '7 + 10 * int(os.environ["HOST"])')
    )
    own = """
    config.tools.servers, config.reward.function, config.env.harness = {}, "", "forking.py:run"
    config.agent.max_turns = 4
    return config
"""
    tiny = tmp_path / "tiny.py"
    tiny.write_text(tiny.read_text().replace("\n    return config\n", own))
    hosts.run(tmp_path, command("gspo", "run", steps=2, **{"rollout.staleness": 0}))
    episodes = read_episodes(tmp_path / "run", "train", 2)
    assert {each["reward"] // 10 for each in episodes} == {0, 1} and all(each["forks"] for each in episodes)
    assert all(row.get("logprob_gap", 0) < 1e-4 for row in metrics(tmp_path / "run"))


def test_a_harness_trains_beside_an_env_on_the_samplers_own_experts(tmp_path):
    write_task(tmp_path)
    (file := tmp_path / "forking.py").write_text(HARNESS)
    changes = {"agent.max_turns": 4, "agent.max_turn_tokens": 8, "rollout.routes": "replay", "steps": 1}
    config = small_config(tmp_path, "", **changes, **{"model.path": str(ROOT / "configs/seed")})
    config.datasets = {"own": {"env": {"harness": f"{file}:run"}}, "tally": {"env": {"factory": Tally}}}
    config.rollout.queries = 4
    stagent_jax.train(config, tmp_path / "run")
    assert {each["judge"] for each in read_episodes(tmp_path / "run", "train", 1)} == {"harness", "env"}
    [step] = (row for row in metrics(tmp_path / "run") if "reward" in row)
    assert step["logprob_gap"] < 1e-4 and step["unscored"] == 0
