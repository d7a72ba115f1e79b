"""Curation as a command: on Ray, into real training runs, and beside datasketch."""

import importlib.util
import json
import subprocess
import sys

import pytest

import stagent_jax
from experiments.bench.curation import lexical
from experiments.config import load_config
from tests.cascade import support as cascade
from tests.curation.support import TAXONOMY, curate, embeddings, queries, save_encoder, write_log
from tests.llm.stand_in import stand_in

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Needs pip install -e '.[ray]'")


def command(folder, workdir, *flags):
    save_encoder(folder / "encoder")
    (folder / "intents.toml").write_text(TAXONOMY, "utf-8")
    fields = [
        *(
            f"input={folder}/log.jsonl",
            f"taxonomy={folder}/intents.toml",
            f"embedding.model={folder}/encoder",
        ),
        'tools.servers={"own": {"python": "tests.cascade.support:adder"}}',
        *("target=40", "shard_rows=100", *flags),
    ]
    arguments = [
        "--config=curate",
        f"--workdir={folder / workdir}",
        *(f"--config.{field}" for field in fields),
    ]
    return subprocess.run(
        [sys.executable, "-m", "experiments.curate", *arguments], capture_output=True, text=True, timeout=900
    )


@needs_ray
def test_two_ray_workers_give_the_same_rows(tmp_path):
    write_log(tmp_path, [*queries("Sum", 250), *queries("Fly", 30), *queries("Sum", 60), {"query": ""}])
    for ended in (command(tmp_path, "plain"), command(tmp_path, "ray", "ray.workers=2")):
        assert ended.returncode == 0, ended.stderr
    for name in ("curated.jsonl", "negatives.jsonl", "held_out.jsonl", "set_aside.jsonl", "funnel.json"):
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes() != b""


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=needs_ray)])
def test_bad_rows_end_the_command_in_one_message(tmp_path, workers):
    write_log(tmp_path, ["Sum 1", *[{"query": ""}] * 20])
    ended = command(tmp_path, "run", f"ray.workers={workers}")
    assert ended.returncode == 1
    assert "Traceback" not in ended.stderr
    assert ended.stderr.splitlines()[-1].startswith(f"error: {tmp_path}/log.jsonl:2: the query is empty")


def test_the_cascade_and_gspo_train_on_the_output(tmp_path):
    sums = [text.replace("Sum", f"Sum {n}") for n, text in enumerate(queries("Sum", 16))]
    write_log(tmp_path, [*sums, "Fly me up", "Fly me down to the sea"])
    with stand_in(embeddings) as (url, _):
        sets, _ = curate(tmp_path, url, "curated", held_out=0.15)
    pool, negatives, held_out = (
        str(tmp_path / f"curated/{name}.jsonl") for name in ("curated", "negatives", "held_out")
    )
    files = {"data.queries": pool, "data.eval_queries": held_out, "cascade.mix.negatives": negatives}
    cascade.write_files(tmp_path)
    with stand_in(cascade.reply) as (url, _):
        cascade.run(tmp_path, url, **files, **{"agent.max_tokens": 256})
        start = {"model.path": str(tmp_path / "run/sft/model"), "agent.max_tokens": 256}
        config = load_config("cascade_demo", cascade.settings(tmp_path, url) | files | start)
        stagent_jax.train(config, tmp_path / "gspo")

    for name, theirs in (("curated", "queries"), ("held_out", "held_out")):
        assert cascade.lines(tmp_path / f"run/pool/{theirs}.jsonl") == sets[name]
    assert len(cascade.lines(tmp_path / "run/pool/negatives.jsonl")) == len(sets["negatives"]) > 0
    by_intent = json.loads((tmp_path / "run/stages.json").read_bytes())["rl"]["families"]
    assert by_intent.keys() == {row["intent"] for row in sets["held_out"]}
    trained = [
        each["row"] for file in tmp_path.glob("gspo/trajectories/train*") for each in cascade.lines(file)
    ]
    assert trained
    assert all(row in sets["curated"] for row in trained)


def test_the_lexical_benchmark_runs_at_a_toy_size():
    results = lexical.measure(2000, 500)
    assert results[1].peer > 0
    assert [result.ours >= 95 for result in results if result.unit == "% found"] == [True, True]
