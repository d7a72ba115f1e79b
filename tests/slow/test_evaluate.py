"""The evaluate command on real checkpoints, another map and the whole slice of TravelBench."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

from experiments.config import load_config
from stagent_jax import InputError, train
from tests.evaluation.support import at, cast, every_role, lines, run, sent_to, write_travelbench
from tests.llm.stand_in import HANG, calling, stand_in
from tests.tools_env.support import public

pytestmark = pytest.mark.anyio

SMALL = {"eval.queries": 8, "engine.slots": 8, "engine.halvings": 0}


async def test_a_run_and_its_start_get_the_metrics_that_training_logged(tmp_path):
    harmful = {
        "steps": 1,
        "data.tasks": 16,
        "rollout.queries": 4,
        "loss.min_spread": 0,
        "batch.length_step": 256,
    }
    harmful |= {
        "optimizer.learning_rate": 0.05,
        "optimizer.warmup_steps": 0,
        "optimizer.schedule": "constant",
    }
    train(load_config("demo", SMALL | harmful), tmp_path / "trained")
    results = await run(tmp_path / "both", SMALL | {"compare": f"configs/seed,{tmp_path}/trained"})

    logged = [row for row in lines(tmp_path / "trained/metrics.jsonl") if "eval/reward" in row]
    for label, row in zip(("seed", "trained"), logged, strict=True):
        metrics = {name: value for name, value in row.items() if name.startswith("eval/")}
        assert {name: results[f"{label}/{name}"] for name in metrics} == pytest.approx(metrics)
    assert "! reward: trained is" in (tmp_path / "both/comparison.txt").read_text()
    paired = json.loads((tmp_path / "both/report.json").read_bytes())["differences"]["trained"]
    for name in ("eval/reward", "eval/greedy_success"):
        assert paired[name]["value"] == pytest.approx(logged[1][name] - logged[0][name])
    again = await run(tmp_path / "again", {"compare": f"{tmp_path}/both/seed,{tmp_path}/both/trained"})
    assert again == results


async def test_a_checkpoint_sits_travelbench_if_the_prompts_fit(tmp_path):
    model = shutil.copytree("configs/seed", tmp_path / "model")
    (model / "generation_config.json").write_text('{"do_sample": true, "temperature": 2, "top_k": 1}')
    fields = {"benchmarks": "travelbench", "travelbench.folder": write_travelbench(tmp_path / "data")}
    fields["model.path"] = str(model)
    with stand_in(cast()) as (url, requests):
        fields |= SMALL | {name: value for name, value in every_role(url).items() if "endpoint" not in name}
        with pytest.raises(InputError, match=r"The prompt of query line-1 has \d+ tokens"):
            await run(tmp_path / "run", fields)
        results = await run(tmp_path / "run", fields | {"agent.max_tokens": 1024, "travelbench.trials": 1})
    (query,) = lines(tmp_path / "run/travelbench/single_turn.jsonl")
    assert any(query["episodes"]["sampled"][0]["mask"]) and results["travelbench/single_turn/unscored"] == 0
    assert "travelbench/score" in results and not sent_to("endpoint", requests)
    assert query["episodes"]["sampled"][0]["logprobs"] == pytest.approx(
        [0] * len(query["episodes"]["sampled"][0]["mask"]), abs=1e-6
    )  # Top-k leaves one token.


async def test_tasks_are_drawn_on_the_map_that_the_tools_have(tmp_path, caplog):
    rows = {}

    def agent(body):
        """Makes the checker's call, and repeats what the tool says."""
        query, *rest = (message["content"] for message in body["messages"])
        if query not in rows:
            return "I cannot."
        (call,) = rows[query]["check"]["calls"]
        arguments = {name: values[0] for name, values in call["arguments"].items()}
        return (
            f"It is {' and takes '.join(rest[-1].split(' | ')[1:3])}."
            if rest
            else calling((call["tool"], arguments))
        )

    fields = {"tools.servers.travel.kwargs.osm": str(public("osm/monaco-*")), "eval.queries": 6}
    fields |= {"data.families": ["route", "weather_plan"]}
    with stand_in(agent) as (url, _):
        await run(tmp_path, fields | at(url, "endpoint", "idle"))
        saved = (query["episodes"]["greedy"][0]["row"] for query in lines(tmp_path / "tasks/episodes.jsonl"))
        rows |= {row["query"]: row for row in saved}
        results = await run(tmp_path, fields | at(url, "endpoint", "able"))
    assert all(row["position"].startswith("43.7") for row in rows.values()) and len(rows) == 6
    assert results["eval/family/route/success"] == 1 and "task of the families weather_plan" in caplog.text


async def test_the_public_slice_runs_through_all_three_subtasks(tmp_path):
    with stand_in(cast()) as (url, requests):
        results = await run(tmp_path, every_role(url) | {"travelbench.folder": str(public("travelbench"))})
    metrics = json.loads((tmp_path / "report.json").read_text())["figures"]
    counted = ("single_turn/score", "multi_turn/score", "unsolvable/score", "unsolvable/false_refusals")
    assert [metrics[f"travelbench/{name}"]["queries"] for name in counted] == [167, 25, 34, 167]
    assert [results[f"travelbench/{name}"] for name in counted] == pytest.approx([60, 50, 0, 0])
    assert len(sent_to("user", requests)) == 3 * 25 * 2


def test_sigterm_stops_the_command_and_it_resumes(tmp_path):
    hanging = True
    with stand_in(lambda body: HANG if hanging and len(requests) > 9 else "I cannot.") as (url, requests):
        fields = at(url, "endpoint") | {"eval.queries": 8}
        command = [sys.executable, "-m", "experiments.evaluate", "--config=demo", f"--workdir={tmp_path}"]
        command += [f"--config.{name}={value}" for name, value in fields.items()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
            while len(requests) < 24 and first.poll() is None:
                time.sleep(0.1)
            first.terminate()
            said = first.communicate(timeout=120)[1]
        assert first.returncode == 128 + signal.SIGTERM and "resumes it" in said and "Traceback" not in said
        hanging = False
        subprocess.run(command, check=True, timeout=300)
    assert (
        len(requests) == 24 + 15
        and json.loads((tmp_path / "results.json").read_text())["eval/wrong_refusals"] == 1
    )
