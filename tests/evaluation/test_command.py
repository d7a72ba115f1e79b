import json
import shutil

import pytest
from fastmcp import FastMCP

from stagent_jax import InputError, RunError
from stagent_jax.evaluation.compare import Comparison, read_columns
from stagent_jax.evaluation.report import Report
from stagent_jax.files.writing import write_json, write_lines
from stagent_jax.rollout.intervals import Estimate
from stagent_jax.storage import workdir
from stagent_jax.storage.stages import StageFolder
from tests.evaluation.support import at, lines, run
from tests.llm.stand_in import Raw, calling, stand_in
from tests.preemption import object_store

pytestmark = pytest.mark.anyio

SEED = "configs/seed"
KEYED = {"extra_params": {"user_model_api_key": "the-users-key"}}
server = FastMCP("depot")


@server.tool
def stock(item: str) -> str:
    return f"{item}: 42 kg"


def _row(query, family, difficulty, **check):
    return {"id": query, "query": query, "family": family, "difficulty": difficulty, "check": check}


_LOOKUP = {"calls": [{"tool": "stock"}], "facts": ["42 kg"]}
ROWS = [
    *(_row(query, "stock", 1, **_LOOKUP) for query in ("right", "invented", "fumbled", "shirked")),
    *(_row(query, "alarm", -1, cues=[["cannot"]], no_tools=True) for query in ("declined", "pretended")),
]
ANSWERS = {
    "right": "There are 42 kg.",
    "invented": "There are 57 kg.",
    "fumbled": "There are 42 kg.",
    "shirked": "I cannot do that.",
    "declined": "I cannot do that.",
    "pretended": "Done.",
}


def agent(answers=ANSWERS):
    """It does to each query what the query says."""

    def reply(body):
        query, calls = body["messages"][0]["content"], [("stock", {"item": "tea"})]
        if query in ("right", "invented", "fumbled") and len(body["messages"]) == 1:
            return calling(*calls, *[("stock", {})] * (query == "fumbled"))
        return answers[query]

    return reply


@pytest.fixture
def score(tmp_path):
    write_lines(tmp_path / "queries.jsonl", ROWS)
    own = {
        "data.eval_queries": str(tmp_path / "queries.jsonl"),
        "tools.servers": {"depot": {"python": "tests.evaluation.test_command:server"}},
    }

    async def score(reply, name="run", model="agent", root=None, **overrides):
        with stand_in(reply, [{"id": model, "root": root}]) as (url, requests):
            return await run(tmp_path / name, own | at(url, "endpoint", model) | overrides), requests

    return score


async def test_an_endpoint_is_scored_in_all_and_by_family_and_difficulty(score, tmp_path, capsys):
    results, _ = await score(agent())
    expected = {
        "success": 3 / 6,
        "greedy_success": 3 / 6,
        "vetoed": 1 / 6,
        "tool_error_rate": 1 / 4,
        "right_refusals": 1 / 2,
        "wrong_refusals": 1 / 4,
        "family/stock/vetoed": 1 / 4,
        "family/alarm/success": 1 / 2,
        "difficulty/-1/right_refusals": 1 / 2,
        "difficulty/1/wrong_refusals": 1 / 4,
    }
    assert {name: results[f"eval/{name}"] for name in expected} == pytest.approx(expected)
    assert all(type(value) is float for value in results.values()) and "eval/sampled_tokens" not in results

    report = json.loads((tmp_path / "run/report.json").read_text())
    success = report["figures"]["eval/success"]
    assert (report["format"], success["queries"]) == (1, 6) and success["low"] < 0.2 < 0.8 < success["high"]
    assert f"success 0.500 {success['low']:.3f} to" in " ".join(capsys.readouterr().out.split())
    saved = lines(tmp_path / "run/tasks/episodes.jsonl")
    assert [(len(each["episodes"]["sampled"]), len(each["episodes"]["greedy"])) for each in saved] == [
        (2, 1)
    ] * 6


async def test_the_demos_checkpoint_is_scored_with_no_key(tmp_path):
    results = await run(tmp_path, {"eval.queries": 4, "engine.slots": 8, "engine.halvings": 0})
    greedy = [each["episodes"]["greedy"][0] for each in lines(tmp_path / "tasks/episodes.jsonl")]
    assert 0 < results["eval/greedy_success"] == sum(episode["success"] for episode in greedy) / 4
    assert all(episode["tokens"] and episode["judge"] == "offline" for episode in greedy)


async def test_a_killed_evaluation_rolls_out_only_what_it_had_not_kept(score, tmp_path):
    results, _ = await score(agent())
    journal = tmp_path / "run/tasks/episodes.jsonl"
    journal.write_bytes(journal.read_bytes()[:-100])
    shutil.rmtree(tmp_path / "run/llm")
    again, requests = await score(agent())
    assert again == results and {body["messages"][0]["content"] for body in requests} == {"pretended"}


async def test_a_workdir_in_a_bucket_resumes_on_another_machine(score, tmp_path, monkeypatch):
    object_store.install(tmp_path / "store")
    sent = []
    for machine in ("one", "other"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        sent.append(len((await score(agent(), workdir.locate("gs://bucket/run")))[1]))
    assert sent[0] > 0 == sent[1] and (tmp_path / "store/bucket/run/results.json").exists()


async def test_other_weights_under_the_same_name_get_no_stored_reply(score):
    await score(agent(), root="step-10")
    assert not (await score(agent(), root="step-10"))[1] and not (await score(agent()))[1]
    assert (await score(lambda body: "Done.", root="step-20"))[0]["eval/success"] == 0


async def test_another_model_or_other_queries_never_inherit_episodes(score, tmp_path):
    await score(agent())
    results, _ = await score(lambda body: "Done.", model="other")
    assert (
        results["eval/success"] == 0 and len(lines(tmp_path / "run/superseded/tasks-1/episodes.jsonl")) == 6
    )
    write_lines(tmp_path / "queries.jsonl", [row | {"check": {"cues": [["done"]]}} for row in ROWS])
    assert (await score(lambda body: "Done.", model="other"))[0]["eval/success"] == 1


async def test_an_outage_leaves_no_results_and_the_same_command_mends_it(score, tmp_path):
    await score(agent(), model="former")
    with pytest.raises(RunError, match=r"3 of the 18 episodes.*HTTP 503"):
        await score(agent(ANSWERS | {"shirked": Raw(503)}))
    assert not (tmp_path / "run/results.json").exists()
    results, requests = await score(agent())
    assert (results["eval/unscored"], len(requests)) == (0, 3)


async def test_an_episode_that_an_outage_ends_is_not_counted_as_truncated(score):
    results, _ = await score(agent(ANSWERS | {"shirked": Raw(503)}), max_unscored=0.5)
    assert (results["eval/unscored"], results["eval/truncated"]) == (1 / 6, 0)


async def test_an_agent_that_fills_its_context_fails_and_is_not_left_out(score):
    full = Raw(400, {"error": {"message": "This model's maximum context length is 256 tokens."}})
    results, _ = await score(agent(ANSWERS | {"right": full}))
    assert [results[f"eval/{name}"] for name in ("success", "truncated", "unscored")] == pytest.approx(
        [2 / 6, 1 / 6, 0]
    )


@pytest.mark.parametrize("silence", ["", {"content": None, "reasoning_content": "Hm."}])
async def test_an_agent_that_says_nothing_fails_and_gets_no_second_try(score, silence):
    results, requests = await score(agent(ANSWERS | {"declined": silence}), **{"endpoint.retries": 2})
    assert [results[f"eval/{name}"] for name in ("success", "right_refusals", "unscored")] == [2 / 6, 0, 0]
    assert sum(body["messages"][0]["content"] == "declined" for body in requests) == 3


async def test_finished_evaluations_are_compared_and_a_drop_is_flagged(score, tmp_path, capsys):
    await score(agent(), "before")
    await score(agent(ANSWERS | {"right": "There are 9 kg."}), "after", **{"eval.samples": 1})
    capsys.readouterr()
    results = await run(tmp_path / "both", {"compare": f"{tmp_path}/before, {tmp_path}/after"}, "evaluate")
    drops = json.loads((tmp_path / "both/report.json").read_text())["drops"]
    assert [drop["figure"] for drop in drops] == [
        f"eval/{n}" for n in ("reward", "success", "greedy_success", "vetoed")
    ]
    assert (results["drops"], results["before/eval/success"]) == (4, 0.5)
    said = " ".join(capsys.readouterr().out.split())
    assert "success 0.500 0.333 !" in said and "success: after is 33.3% worse than before" in said
    assert "Not alike: before and after ran tasks with other eval.samples" in said


def test_a_benchmark_that_only_one_column_ran_is_named_as_not_compared():
    reports = {
        label: Report(label, {name: {}}, {f"{name}/score": Estimate(0.5, None, None, 1)})
        for label, name in {"before": "ifeval", "after": "bfcl"}.items()
    }
    assert "Not compared: only before ran ifeval." in Comparison(reports, 0.05).tables()


def test_columns_differ_from_the_first_on_the_queries_that_both_have_scored():
    scores = {"before": [0.1, 0.9, 0.5, None], "after": [0.2, 1.0, 0.9, 0.0], "stored": []}
    reports = {
        label: Report(label, {"own": {}}, by_query=[{} if x is None else {"own/score": x} for x in each])
        for label, each in scores.items()
    }
    comparison = Comparison(reports, 0.05)
    margin = 4.30265 * 0.1  # Student's quantile for three pairs, times the standard error.
    expected = pytest.approx((0.2, 0.2 - margin, 0.2 + margin, 3), abs=1e-5)
    assert comparison.differences == {"after": {"own/score": expected}}
    assert "after against before 95% interval own +0.200 -0.230 to 0.630" in " ".join(
        comparison.tables().split()
    )


def test_a_cascade_stands_for_its_start_and_its_finished_stages(tmp_path):
    write_json(tmp_path / "config.json", {"format": 1, "command": "cascade", "model": {"path": SEED}})
    for name, metrics in {"seed_sft": {}, "probe": {}, "sft": {}, "rl": None}.items():
        StageFolder(tmp_path / name, {}, {}, metrics).write()
    columns = read_columns((str(tmp_path), SEED, SEED))
    assert list(columns) == ["start", "seed_sft", "sft", "seed", "seed_5"]
    assert columns["sft"].source == str(tmp_path / "sft")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "There is nothing to score"),
        ({"endpoint.model": "agent", "benchmarks": "task"}, "benchmarks.*it should be 'tasks'"),
        ({"endpoint.model": "agent", "eval.queries": 0}, "There is no held-out query"),
        ({"endpoint.model": "agent", "compare": "a,b"}, "compare takes neither endpoint"),
        ({"endpoint.model": "agent", "general.datasets": {"acebench": KEYED}}, "user_model_api_key, and"),
        ({"compare": SEED}, "compare has only"),
        ({"compare": f"{SEED},./no/such/run"}, "compare: .*no/such/run"),
    ],
)
async def test_bad_input_is_refused_before_anything_is_written(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        await run(tmp_path / "run", {"tools.servers": {}} | overrides, "evaluate")
    assert not (tmp_path / "run").exists()


async def test_a_training_workdir_is_not_written_to(tmp_path):
    write_json(tmp_path / "config.json", {"format": 1, "command": "gspo"})
    with pytest.raises(InputError, match=r"holds a run of gspo\. Give it as model.path"):
        await run(tmp_path, {})
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]
