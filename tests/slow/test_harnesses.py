"""The real harnesses against a stand-in that knows the answers. Nothing is downloaded.

Set BFCL_PYTHON and EVALSCOPE_PYTHON to their environments' Pythons. Without them these are skipped.
"""

import itertools
import json
import os

import pytest

from stagent_jax import InputError, RunError
from stagent_jax.files.writing import write_lines
from tests.evaluation.support import at, run
from tests.llm.stand_in import Raw, calling, completion, stand_in

pytestmark = pytest.mark.anyio

KEY = "the-agents-own-key"


@pytest.fixture
def sit(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_KEY", KEY)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))

    async def sit(benchmark, reply, **general):
        harness = "bfcl" if benchmark == "bfcl" else "evalscope"
        python = os.environ.get(name := f"{harness.upper()}_PYTHON") or pytest.skip(f"{name} is not set")
        settings = {
            f"general.{field}": each for field, each in ({f"{harness}_python": python} | general).items()
        }
        with stand_in(lambda body: _with_its_model(reply(body))) as (url, requests):
            settings |= at(url, "endpoint", key_env="AGENT_KEY") | at(
                url, "general.judge", key_env="AGENT_KEY"
            )
            results = await run(
                tmp_path / "run", settings | {"benchmarks": benchmark, "general.max_tokens": 77}
            )
        for path in filter(os.path.isfile, (tmp_path / "run").rglob("*")):
            assert KEY.encode() not in path.read_bytes()
        assert all(body.headers["Authorization"] == f"Bearer {KEY}" for body in requests)
        assert all(body["max_tokens"] == 77 for body in requests if body["model"] == "endpoint")
        assert results.pop(f"{benchmark}/cut") == 0
        assert not any("temperature" in body for body in requests if body["model"] == "endpoint")
        return results, requests

    return sit


def _with_its_model(reply):
    """evalscope insists on that field."""
    return reply if isinstance(reply, Raw) else Raw(200, completion(reply).body | {"model": "stand-in"})


def asked(body):
    return json.dumps(body["messages"][-1]["content"])


async def test_bfcl_scores_a_right_call_and_retries_only_what_failed(sit):
    def reply(body):
        """It knows the second of the `simple` questions, whose function has a dot in its name."""
        return calling(("math_factorial", {"number": 5})) if "factorial" in asked(body) else "I cannot."

    settings = {"bfcl_categories": "simple,irrelevance", "limit": 2}
    with pytest.raises(RunError, match="1 of bfcl's 4 questions met an error"):
        await sit("bfcl", lambda body: Raw(400) if "factorial" in asked(body) else reply(body), **settings)
    results, requests = await sit("bfcl", reply, **settings)
    assert results == {"bfcl/score": 0.75, "bfcl/unscored": 0, "bfcl/simple": 0.5, "bfcl/irrelevance": 1}
    assert len(requests) == 1


async def test_bfcl_leaves_out_the_questions_that_met_an_error(sit):
    seen = itertools.count()
    settings = {"bfcl_categories": "irrelevance", "limit": 21}
    results, _ = await sit("bfcl", lambda body: calling(("x", {})) if next(seen) else Raw(400), **settings)
    assert results == pytest.approx({"bfcl/score": 0, "bfcl/unscored": 1 / 21, "bfcl/irrelevance": 0})


async def test_bfcl_gives_its_overall_score_only_with_leave_to_run_code(sit):
    with pytest.raises(InputError, match=r"general\.run_code"):
        await sit("bfcl", lambda body: "I cannot.", bfcl_categories="all")
    results, _ = await sit("bfcl", lambda body: "I cannot.", run_code=True, limit=1)
    assert results["bfcl/overall"] == pytest.approx((1 / 5 + 1 / 6 + 0) / 3, abs=1e-4)  # For irrelevance.


def _sum(word):
    return {"problem": f"What is the {word} number?", "answer": "42"}


def _choice(word):
    row = {"question": f"Pick the {word} one.", "options": ["no", "yes"], "answer": "B", "category": "math"}
    return row | {"cot_content": "The answer is (B).", "question_id": len(word)}


def _instruction(word):
    rules = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{"keywords": None}]}
    return {"key": len(word), "prompt": f"Say the {word} thing without commas."} | rules


def _program(word):
    """The harness allows 7 s for each case, out of which it must first start a Python."""
    cases = json.dumps([{"input": f"{n}\n", "output": f"{2 * n}\n", "testtype": "stdin"} for n in range(10)])
    row = {"question_content": f"Double the {word} number.", "starter_code": "", "metadata": "{}"}
    return row | {
        "contest_date": "2025-03-01T00:00:00.500",
        "public_test_cases": cases,
        "private_test_cases": cases,
    }


def _function(word):
    parameters = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    return {
        "id": f"normal_atom_bool_{len(word)}",
        "question": f"user: Switch on the {word} lamp.",
        "function": json.dumps([{"name": "lamp", "description": "Switches it.", "parameters": parameters}]),
        "rubric": json.dumps({"ground_truth": {"lamp": {"on": True}}}),
    }


@pytest.mark.parametrize(
    ("benchmark", "row", "right", "subset", "splits", "chosen"),
    [
        ("aime24", _sum, r"\boxed{42}", "default", ["test"], None),
        ("aime25", _sum, r"\boxed{42}", "default", ["test"], None),
        ("mmlu_pro", _choice, "ANSWER: B", "default", ["test", "validation"], ["math"]),
        ("ifeval", _instruction, "Here it is", "default", ["train"], None),
        ("live_code_bench", _program, "```python\nprint(2 * int(input()))\n```", "v6", ["test"], None),
        ("acebench", _function, "[lamp(on=True)]", "en", ["normal"], ["normal_atom_bool"]),
    ],
)
async def test_evalscope_scores_a_data_set_of_our_own(
    sit, tmp_path, monkeypatch, benchmark, row, right, subset, splits, chosen
):
    (tmp_path / "tokenizers/punkt_tab").mkdir(parents=True)  # These instructions never read it.
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    (data := tmp_path / "data").mkdir()
    for split in splits:
        write_lines(
            data / f"{split}.jsonl", map(row, "abcde" if split == "validation" else ["easy", "hardest"])
        )
    files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
    card = json.dumps({"configs": [{"config_name": subset, "data_files": files}]})
    (data / "README.md").write_text(f"---\n{card}\n---\n")

    def reply(body, otherwise="Well, no."):
        return right if "the easy" in asked(body) else otherwise

    datasets = {benchmark: {"local_path": str(data)} | ({"subset_list": chosen} if chosen else {})}
    if benchmark == "aime25":
        with pytest.raises(RunError, match="1 of aime25's 2 questions met an error"):
            await sit(benchmark, lambda body: reply(body, Raw(400)), datasets=datasets)
    results, requests = await sit(
        benchmark, reply, datasets=datasets, run_code=benchmark == "live_code_bench"
    )
    assert results == {f"{benchmark}/score": 0.5, f"{benchmark}/unscored": 0}
    assert len(requests) == (1 if benchmark == "aime25" else 2)
