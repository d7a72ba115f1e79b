"""What the first release stored still opens, and none of its work is done again. `make.py` wrote it.

These tests use only the commands and names of that release's manual.
"""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import stagent_jax
from experiments.load import load
from tests.llm.stand_in import stand_in
from tests.release import make

ROOT = Path(__file__).parents[2]
STAGES = ("pool", "seed_data", "seed_sft", "probe", "split", "sft_data", "sft", "rl")
EXACT = ("reward", "episodes", "sampled_tokens", "eval/reward", "eval/greedy_reward", "eval/sampled_tokens")
CLOSE = ("loss", "grad_norm", "kl", "entropy", "learning_rate")
"""Another CPU rounds these differently."""
REPLAY = """
import json, pathlib, zlib
import stagent_jax, tools_env.domain

scores = json.loads(pathlib.Path("expected/{}.scores.json").read_text())
key = lambda trajectory: str(zlib.crc32(str(trajectory.tokens.tolist()).encode()))
tools_env.domain.judge_offline = lambda *given: stagent_jax.Score(**scores[key(given[-1])])
"""
"""Added to the config, it gives each episode the release's score, since today's judge is stricter."""


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(make.ARCHIVE, tmp_path, filter="data")
    return tmp_path


def read(path):
    return json.loads(path.read_bytes())


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def contents(folder, *patterns):
    found = {
        path: path.read_bytes() for pattern in patterns for path in folder.glob(pattern) if path.is_file()
    }
    assert found
    return found


def pick(row, names):
    return {name: row[name] for name in names if name in row}


def assert_same_weights(folder, expected):
    (file,) = expected.glob("*.safetensors")
    found, wanted = load_file(folder / file.name), load_file(file)
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=1e-6, strict=True)


@pytest.mark.parametrize(("workdir", "step"), make.RESUMED_FROM.items())
def test_a_run_resumes_as_it_does_in_the_release(stored, workdir, step):
    folder = stored / workdir
    kept = [row for row in rows(folder / "metrics.jsonl") if row["step"] <= step]
    episodes = contents(folder, *(f"trajectories/*-{each:06}.jsonl" for each in range(step + 1)))
    if workdir == "lora":  # As if it had tasks with routes, whose answers the release got wrong.
        (folder / "config.json").write_text(json.dumps(read(folder / "config.json") | {"training_data": "0"}))
    (stored / "tiny.py").write_text(make.CONFIG + REPLAY.format(workdir))
    make.resume(ROOT, stored, workdir)

    now, expected = rows(folder / "metrics.jsonl"), rows(stored / f"expected/{workdir}.jsonl")
    assert now[: len(kept)] == kept and "eval/reward" in kept[-1]
    assert {path: path.read_bytes() for path in episodes} == episodes
    assert [row["step"] for row in now[len(kept) :]] == [step + 1, step + 2, step + 2]
    for row, wanted in zip(now[len(kept) :], expected[len(kept) :], strict=True):
        assert row.keys() >= wanted.keys()
        assert pick(row, EXACT) == pytest.approx(pick(wanted, EXACT), rel=1e-6)
        assert pick(row, CLOSE) == pytest.approx(pick(wanted, CLOSE), rel=1e-3, abs=1e-5)
    assert (folder / f"checkpoints/{step + 2}").is_dir()


@pytest.mark.parametrize(
    ("source", "workdir"), [("sft", "sft"), ("gspo", "gspo"), ("lora", "lora"), ("cascade", "cascade/rl")]
)
def test_a_run_loads_with_its_config(stored, source, workdir):
    with contextlib.chdir(stored):
        loaded = load(source)
    config, written = loaded.config, read(stored / workdir / "config.json")
    assert (config.steps, config.model.path) == (written["steps"], written["model"]["path"])
    assert config.model.lora.rank == (2 if source == "lora" else 0)
    assert config.agent.prompt.tools == "names" and "travel" in config.tools.servers
    assert list(config.data.families) == written["data"]["families"]

    stagent_jax.save_pretrained(loaded.model, loaded.params, stored / "saved")
    assert_same_weights(
        stored / "saved", stored / ("expected/merged" if source == "lora" else f"{workdir}/model")
    )


@pytest.mark.parametrize(
    ("workdir", "flags", "expected"),
    [
        ("sft", [], "sft/model"),
        ("gspo", [], "gspo/model"),
        ("lora", ["--format=adapter"], "expected/adapter"),
    ],
)
def test_a_run_exports(stored, workdir, flags, expected):
    make.command(ROOT, stored, "export", f"--model={workdir}", "--folder=out", *flags)
    assert_same_weights(stored / "out", stored / expected)
    for file in set((stored / expected).glob("*.json")) - {stored / expected / "tokenizer_config.json"}:
        wanted = read(file)
        if base := wanted.get("base_model_name_or_path"):
            wanted["base_model_name_or_path"] = str(stored / base)
        assert read(stored / "out" / file.name) == wanted


def test_an_export_gets_the_sampling_defaults_that_the_release_dropped(stored):
    (stored / "sft/model/generation_config.json").write_text('{"do_sample": true, "top_k": 20}')
    make.command(ROOT, stored, "export", "--model=gspo", "--folder=out")
    assert read(stored / "out/generation_config.json")["top_k"] == 20


def test_a_cascade_runs_no_stage_again(stored):
    folder, results = stored / "cascade", ("**/*.jsonl", "*/model/*", "*/checkpoints/**/*")
    before, metrics = contents(folder, *results), read(folder / "stages.json")
    output = make.run(ROOT, stored, "cascade")
    assert [stage for stage in STAGES if f"== {stage}: done already\n" not in output] == []
    assert contents(folder, *results) == before and read(folder / "stages.json") == metrics
    assert not (folder / "superseded").exists()


def test_an_evaluation_rolls_out_no_episode_again(stored):
    folder = stored / "evaluation"
    episodes, results = folder / "tasks/episodes.jsonl", read(folder / "results.json")
    # A second rollout would give the same episodes, but not this mark.
    marked = [row | {"mark": True} for row in rows(episodes)]
    episodes.write_text("".join(json.dumps(row) + "\n" for row in marked))
    make.run(ROOT, stored, "evaluation")
    assert rows(episodes) == marked and not (folder / "superseded").exists()
    assert pick(read(folder / "results.json"), results) == pytest.approx(results)


def test_the_cache_answers_for_the_judge_and_the_user_of_a_new_run(stored):
    with stand_in(make.reply) as (url, requests):
        make.run_with_endpoints(ROOT, stored, "judged", url)
    assert requests == []
    now, expected = (
        rows(stored / "judged/trajectories/train-000001.jsonl"),
        rows(stored / "expected/judged.jsonl"),
    )
    fields = ("row", "messages", "tokens", "status", "reward", "parts", "note", "judge")
    assert [pick(episode, fields) for episode in now] == [pick(episode, fields) for episode in expected]
    (metrics,) = rows(stored / "judged/metrics.jsonl")
    assert metrics["judge/cache_hits"] > 0 and metrics["user/cache_hits"] > 0


def test_the_cache_answers_for_an_evaluated_endpoint_that_calls_tools(stored):
    with stand_in(make.reply) as (url, requests):
        make.run_with_endpoints(ROOT, stored, "endpoint", url)
    assert requests == []
    expected = read(stored / "expected/endpoint.json")
    assert expected["eval/truncated"] == expected["eval/tool_error_rate"] == 1
    for count in ("eval/tool_calls", "eval/tool_errors"):
        expected[count] += 1  # The release did not run the call in an episode's last turn.
    assert pick(read(stored / "endpoint/results.json"), expected) == pytest.approx(expected)


@pytest.mark.parametrize(("workdir", "episodes"), [("gspo", "gspo"), ("cascade", "cascade/rl")])
def test_a_report_is_rebuilt_with_the_stored_episodes(stored, workdir, episodes):
    (page := stored / workdir / "report.html").unlink()
    make.command(ROOT, stored, "report", f"--workdir={workdir}")
    query = rows(stored / episodes / "trajectories/train-000001.jsonl")[0]["row"]["query"]
    assert query in page.read_text("utf-8")


def test_a_run_of_the_release_can_be_forked(stored):
    before = contents(stored / "gspo", "**/*")
    (stored / "tiny.py").write_text(make.CONFIG + REPLAY.format("gspo"))
    flags = [f"--config.{name}={value}" for name, value in (make.RUNS["gspo"][1] | {"steps": 4}).items()]
    make.command(ROOT, stored, "gspo", "--config=tiny.py", "--workdir=fork", "--fork=gspo", *flags)
    found, wanted = rows(stored / "fork/metrics.jsonl")[-2], rows(stored / "expected/gspo.jsonl")[-2]
    assert pick(found, CLOSE) == pytest.approx(pick(wanted, CLOSE), rel=1e-3, abs=1e-5)
    assert found["step"] == 4 and contents(stored / "gspo", "**/*") == before
