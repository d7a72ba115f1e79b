"""What needs no harness installed. tests/slow/test_harnesses.py runs the real ones."""

import shutil
import sys

import pytest

from experiments.config import load_config
from experiments.evaluate.config import EvaluateConfig
from experiments.evaluate.harnesses import Harness
from stagent_jax import InputError, RunError
from stagent_jax.files.writing import write_json, write_lines
from stagent_jax.serving import service
from tests.evaluation.support import at, lines, run, sent_to
from tests.llm.stand_in import Raw, completion, stand_in

pytestmark = pytest.mark.anyio

# Only the flags, folders and fields that the driver relies on. It is no copy of arena-hard-auto.
_STEP = """
import json, pathlib, sys, urllib.request, yaml
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
settings, endpoints = (yaml.safe_load(open(flags[name])) for name in ({flag!r}, "--endpoint-file"))
data, endpoint = pathlib.Path("data", settings["bench_name"]), endpoints[{who}]
assert (data / "model_answer/baseline.jsonl").exists()
done = [json.loads(line)["uid"] for line in open(data / {out!r})]
for question in map(json.loads, open(data / "question.jsonl")):
    if question["uid"] not in done:
        (address,), messages = endpoint["endpoints"], [{{"role": "user", "content": question["uid"]}}]
        body = {{"model": endpoint["model"], "messages": messages, "temperature": 0.1}}
        key = {{"Key": address["api_key"]}}
        asked = urllib.request.Request(address["api_base"], json.dumps(body).encode(), key)
        text = json.load(urllib.request.urlopen(asked))["choices"][0]["message"]["content"]
        kept = json.dumps({{"uid": question["uid"], "games": [{{"score": text}}]}})
        print(kept, file=open(data / {out!r}, "a"))
"""
_CLONE = {
    "gen_answer.py": _STEP.format(
        flag="--config-file", who='settings["model_list"][0]', out="model_answer/subject.jsonl"
    ),
    "gen_judgment.py": _STEP.format(
        flag="--setting-file", who='settings["judge_model"]', out="model_judgment/judge/subject.jsonl"
    ),
    "show_result.py": """
import json
def load_judgments(judges, bench):
    rows = map(json.loads, open(f"data/{bench}/model_judgment/{judges[0]}/subject.jsonl"))
    scores = {row["uid"]: float(score) for row in rows if (score := row["games"][0]["score"])}
    return {"uid": list(scores), "scores": list(scores.values())}
""",
    "utils/judge_utils.py": "JUDGE_SETTINGS = {'hard_prompt': {'baseline': 'baseline'}}",
    "config/arena-hard-v2.0.yaml": "judge_model: another\ntemperature: 1.0",
    "data/arena-hard-v2.0/model_answer/baseline.jsonl": "",
}


KEY = "the-judges-key"


@pytest.fixture
def clone(tmp_path):
    for name, text in _CLONE.items():
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clone" / name).write_text(text)
    write_questions(tmp_path / "clone", "abcd")
    return tmp_path / "clone"


def write_questions(clone, uids):
    kinds = {"story": "creative_writing"} | dict.fromkeys(uids, "hard_prompt")
    questions = ({"uid": uid, "category": kind} for uid, kind in kinds.items())
    write_lines(clone / "data/arena-hard-v2.0/question.jsonl", questions)


@pytest.fixture
def sit(tmp_path, clone, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    async def sit(url, subject=None):
        settings = (subject or at(url, "endpoint")) | at(url, "general.judge", key_env="JUDGE_KEY")
        settings |= {"general.arena_python": sys.prefix, "general.arena_folder": str(clone)}
        return await run(tmp_path / "run", settings | {"benchmarks": "arena_hard", "general.limit": 3})

    return sit


def uid(body):
    return body["messages"][0]["content"]


def judging(verdicts, answer=lambda body: "An answer"):
    return stand_in(lambda body: verdicts[uid(body)] if body["model"] == "judge" else answer(body))


async def test_a_harness_resumes_until_it_is_scored_and_starts_afresh_on_other_questions(sit, clone):
    verdicts = {"a": "1", "b": "", "c": "0.5", "e": "1"}
    with judging(verdicts) as (url, sent):
        with pytest.raises(RunError, match="1 of arena_hard's 3 questions met an error"):
            await sit(url)
        verdicts["b"] = "0"
        assert await sit(url) == {"arena_hard/score": 0.5, "arena_hard/unscored": 0, "arena_hard/cut": 0}
        write_questions(clone, "e")
        assert (await sit(url))["arena_hard/score"] == 1
    assert list(map(uid, sent)) == list("abcabcbee")
    assert {body["model"]: body.headers["Key"] for body in sent} == {"endpoint": None, "judge": KEY}


async def test_an_endpoint_samples_as_its_server_does_and_its_cut_replies_are_counted(sit, tmp_path, capsys):
    def answer(body):
        if "max_tokens" in body:
            return Raw(400, "Use 'max_completion_tokens' instead.")
        return completion("Hm", "length") if uid(body) == "a" else "Hm\n</think>\n\nYes"

    with judging(dict.fromkeys("abc", "1"), answer) as (url, sent):
        results = await sit(url, at(url, "endpoint", extra_body={"top_k": 5}))
    assert results["arena_hard/cut"] == pytest.approx(1 / 3) and "cut short" in capsys.readouterr().out
    expected = {"model": "endpoint", "top_k": 5, "max_completion_tokens": 2048}
    assert sent_to("endpoint", sent)[-1] == expected | {"messages": [{"role": "user", "content": "c"}]}
    answers = lines(tmp_path / "run/arena_hard/data/arena-hard-v2.0/model_answer/subject.jsonl")
    assert answers[-1]["games"] == [{"score": "Yes"}]


async def test_a_checkpoint_samples_as_its_makers_advise(sit, tmp_path, monkeypatch):
    async def generate(engine, transcript, on_progress):
        jobs.append(job := transcript.job)
        for _ in range(job.max_tokens):
            transcript.add(job.prompt[1], None)

    async def sampled(advice, **fields):
        jobs.clear()
        write_json(folder / "generation_config.json", advice)
        with judging(dict.fromkeys("abc", "1")) as (url, _):
            results = await sit(url, {"model.path": str(folder), "general.max_tokens": 2} | fields)
        assert results["arena_hard/cut"] == 1
        return {(job.temperature, job.shaping.top_k, job.shaping.top_p) for job in jobs}

    jobs, folder = [], shutil.copytree("configs/seed", tmp_path / "model")
    monkeypatch.setattr(service, "generate", generate)
    qwens = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95}
    assert await sampled(qwens) == {(0.6, 20, 0.95)} and len({job.seed for job in jobs}) == 3
    assert await sampled(qwens, **{"general.temperature": 1}) == {(1, 20, 0.95)}
    assert await sampled(qwens | {"do_sample": False}) == {(0, 0, 1)}
    with pytest.raises(InputError, match=r"top_p is 95 in the generation_config\.json"):
        await sampled({"top_p": 95})


async def test_no_key_is_inherited_or_left_on_the_disk_though_it_is_echoed_and_the_harness_dies(
    sit, clone, tmp_path
):
    with (clone / "gen_judgment.py").open("a") as script:
        script.write("import os\nprint(text, 'JUDGE_KEY' in os.environ)\nos._exit(1)")
    with judging(dict.fromkeys("abc", f"wrong key {KEY}")) as (url, _), pytest.raises(RunError) as failure:
        await sit(url)
    assert f"harness failed: wrong key {'*' * len(KEY)} False" in str(failure.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_local_data_set_is_known_by_its_questions_and_not_by_what_evalscope_deletes(tmp_path, monkeypatch):
    def conditions():
        general = {"evalscope_python": sys.executable, "datasets": {"aime25": {"local_path": str(tmp_path)}}}
        return Harness("aime25", load_config("evaluate", {"general": general}, EvaluateConfig)).conditions

    monkeypatch.setattr(Harness, "_try_out", lambda *_: None)
    (tmp_path / "data").mkdir()
    for name in ("data/test.jsonl", "dataset_infos.json"):
        (tmp_path / name).write_text("{}")
    first = conditions()
    (tmp_path / "dataset_infos.json").unlink()
    assert conditions() == first
    (tmp_path / "data/test.jsonl").write_text("[]")
    assert conditions() != first


@pytest.mark.parametrize(
    ("benchmark", "fields", "message"),
    [
        ("bfcl", {"general.bfcl_python": ""}, "general.bfcl_python is empty.*pip install bfcl-eval=="),
        ("bfcl", {"general.bfcl_python": "no/such/python"}, "general.bfcl_python cannot run bfcl"),
        ("bfcl", {}, "cannot run bfcl .*Error: .*bfcl_eval.*pip install bfcl-eval=="),
        ("live_code_bench", {}, "would run code that the model writes. Set general.run_code=true"),
        ("aime25", {}, "aime25 has no data.*general.download=true"),
        ("arena_hard", {}, "general.arena_folder has no gen_answer.py"),
        ("aime25", {"general.max_tokens": 256}, "leaves a prompt no room in agent.max_tokens"),
        ("aime25", {"endpoint.max_total_tokens": 1000}, "the cap on endpoint would not hold"),
    ],
)
async def test_what_cannot_run_is_refused_at_the_start(tmp_path, benchmark, fields, message):
    pythons = {f"general.{name}_python": sys.executable for name in ("bfcl", "evalscope", "arena")}
    with pytest.raises(InputError, match=message):
        await run(tmp_path / "run", {"benchmarks": benchmark, "general.max_tokens": 64} | pythons | fields)
    assert not (tmp_path / "run").exists()
