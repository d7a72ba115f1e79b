"""The stages that need no model, and when a stage runs again."""

import collections
import json
import os

import pytest

from configs import demo
from experiments import config as configs
from experiments.cascade import recipe
from experiments.schema import TRAVEL
from stagent_jax import InputError, RunError
from stagent_jax.api import train_async
from stagent_jax.config import Config, with_domain
from stagent_jax.llm import EndpointConfig
from stagent_jax.llm.config import REPLY_FIELDS
from stagent_jax.settings import fields
from stagent_jax.storage.stages import StageFolder
from tests.cascade.support import NO_DOMAIN, lines, reply, run, write_files
from tests.llm.stand_in import Raw, stand_in, verdict
from tests.support import compilations


@pytest.fixture
def cascade(tmp_path):
    """Runs stages, and has the list of `requests`."""
    write_files(tmp_path)
    with stand_in(reply) as (url, requests):

        def go(*stages, **changes):
            run(tmp_path, url, *stages, **changes)

        go.requests = requests
        yield go


def test_the_seed_set_has_perfect_episodes_the_long_tail_negatives_and_general_data(cascade, tmp_path):
    cascade("pool", "seed_data", **{"cascade.seed_share": 1})
    conversations = lines(tmp_path / "run/seed_data/conversations.jsonl")
    answers = collections.Counter(each["messages"][-1]["content"] for each in conversations)
    assert answers == {"Done.": 24, "I cannot.": 3, "Hello": 7}
    asked = {each["messages"][0]["content"] for each in conversations}
    written = {row["query"] for row in lines(tmp_path / "run/seed_data/long_tail.jsonl")}
    assert len(written) == 2 and written < asked and not {"Sum 3", "Sum 11"} & asked  # Wrong, and held out.
    first = conversations[0]
    assert (first["teacher"], first["messages"][1]["reasoning_content"]) == ("teacher", "Add.")
    metrics = StageFolder.read(tmp_path / "run/seed_data").metrics
    assert metrics["rejected"] == 2 and metrics["teacher/cost"] == pytest.approx(metrics["teacher/calls"])


def test_a_stage_runs_again_only_for_a_change_that_it_reads_and_nothing_is_lost(cascade, tmp_path, capsys):
    def skipped(**changes):
        capsys.readouterr()
        cascade("pool", "seed_data", **changes)
        return [
            line.split()[1][:-1] for line in capsys.readouterr().out.splitlines() if "done already" in line
        ]

    result = tmp_path / "run/seed_data/conversations.jsonl"
    assert skipped() == []
    paid, first = len(cascade.requests), result.read_bytes()
    moved = (tmp_path / "pool.csv").rename(tmp_path / "moved.csv")
    assert skipped(**{"data.queries": str(moved), "reward.veto": "soft", "steps": 9}) == ["pool", "seed_data"]
    moved.rename(tmp_path / "pool.csv")

    assert skipped(**{"cascade.mix.general_share": 0.5}) == ["pool"] and result.read_bytes() != first
    assert skipped() == ["pool"] and result.read_bytes() == first
    result.unlink()
    assert skipped() == ["pool"] and result.read_bytes() == first
    assert len(cascade.requests) == paid and not (tmp_path / "run/superseded").exists()

    assert skipped(**{"teacher.extra_body": {"reasoning_effort": "high"}}) == ["pool"]
    assert (tmp_path / "run/superseded/seed_data-1/conversations.jsonl").read_bytes() == first
    assert len(cascade.requests) > paid and skipped() == ["pool", "seed_data"]

    (tmp_path / "general.jsonl").write_text((tmp_path / "general.jsonl").read_text().replace("Hi", "Hey"))
    assert skipped() == ["pool"] and b"Hey" in result.read_bytes()


OWN_DOMAIN = """
import stagent_jax
from stagent_jax.config.schema import DataConfig

class Data(DataConfig):
    level: int = 1

class Mine(stagent_jax.Domain):
    groups = {"data": Data()}
"""


def test_a_stage_starts_afresh_for_another_domain_or_meta(cascade, tmp_path, capsys):
    def printed(**changes):
        cascade("pool", **changes)
        return capsys.readouterr().out

    printed()
    assert "tools.meta has changed" in printed(**{"tools.meta": ["time"]})
    assert "done already" in printed()
    assert "domain has changed" in printed(**NO_DOMAIN)

    (tmp_path / "mine.py").write_text(OWN_DOMAIN)
    own = NO_DOMAIN | {"domain": f"{tmp_path}/mine.py:Mine"}
    assert "domain has changed" in printed(**own)
    assert "data.level has changed" in printed(**own, **{"data.level": 2})


def test_no_held_out_query_is_taught_even_from_general_data_or_past_eval_queries(cascade, tmp_path):
    general = tmp_path / "general.jsonl"
    general.write_text(general.read_text() + "\n" + general.read_text().replace("Hi", "Sum 20"))
    cascade("pool", "seed_data", **{"cascade.seed_share": 1, "eval.queries": 1})
    asked = {each["messages"][0]["content"] for each in lines(tmp_path / "run/seed_data/conversations.jsonl")}
    assert asked >= {"Hi", "Sum 10"} and not asked & {"Sum 20", "Sum 11"}


def test_an_outage_leaves_a_stage_unfinished_and_running_again_makes_up_for_it(tmp_path):
    write_files(tmp_path)
    away, changes = [True], {"reward.judge.retries": 0, "cascade.seed_share": 1}

    def flaky(request):
        lost = away and request["model"] == "judge" and "Sum 0" not in request["messages"][-1]["content"]
        return Raw(500, "away") if lost else reply(request)

    with stand_in(flaky) as (url, _):
        with pytest.raises(RunError, match="10 of 11 queries could not be scored"):
            run(tmp_path, url, "pool", "seed_data", **changes)
        away.clear()
        run(tmp_path, url, "pool", "seed_data", **changes)
    assert StageFolder.read(tmp_path / "run/seed_data").metrics["failed_queries"] == 0
    assert len(lines(tmp_path / "run/seed_data/domain.jsonl")) == 24


def test_every_field_belongs_to_a_stage_unless_it_changes_only_speed_or_limits():
    known = {name for stage in recipe.STAGES for name in (*stage.fields, *stage.extent)}
    known |= {"mesh", "engine", "model.remat", "batch.microbatch", "batch.length_step", "cascade.stages"}
    known |= {"checkpoint_every", "keep_checkpoints", "rollout.max_failures", "cascade.max_unscored"}
    known |= {
        "batch.row_tokens",
        "checkpoint_minutes",
        "keep_every",
        "keep_best",
        "cascade.store",
        "max_unscored",
    }
    known |= {"tools.meta", "fork", "env", "datasets"}  # Every stage has the first. The last two are refused.
    known |= {"model.remat_keeps", "profile", "wandb", "accept_edit_at", "tools.defined_in"}
    known |= {"batch.conversations", "data.conversations", "data.skip_long"}  # The cascade sets these.
    limits = {*EndpointConfig.model_fields, "timeout", "start_deadline", "cache_size"} - {*REPLY_FIELDS}
    for field, _ in fields(with_domain(Config, TRAVEL)):
        covered = any(f"{field}.".startswith(f"{name}.") for name in known)
        assert covered or field.rpartition(".")[2] in limits, field


ADDER = """
import fastmcp
mcp = fastmcp.FastMCP()

@mcp.tool
def add(a: int, b: int) -> int:
    import offsets
    return a + b + offsets.OFFSET
"""


@pytest.fixture
def taught(cascade, tmp_path, capsys, monkeypatch):
    """Runs the teacher on a server whose helper has this offset. Returns whether it was done, and 0 + 1."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "adding.py").write_text(ADDER)

    def taught(offset=None):
        if offset is not None:
            (tmp_path / "offsets.py").write_text(f"OFFSET = {offset}")
        servers = {"own": {"python": f"{tmp_path}/adding.py:mcp"}}
        cascade("pool", "seed_data", **{"tools.servers": servers, "cascade.seed_share": 1})
        conversations = (each["messages"] for each in lines(tmp_path / "run/seed_data/conversations.jsonl"))
        result = next(each[2]["content"] for each in conversations if each[0]["content"] == "Sum 0")
        return "seed_data: done already" in capsys.readouterr().out, result

    return taught


def test_the_teacher_runs_again_after_an_edit_to_what_a_tool_imports(taught):
    assert [taught(0), taught(0), taught(100), taught(0)] == [
        (False, "1"),
        (True, "1"),
        (False, "101"),
        (True, "1"),
    ]


@pytest.mark.parametrize("edited", [False, True])
def test_a_stage_of_the_first_release_holds_unless_a_servers_file_is_newer(taught, tmp_path, edited):
    taught(0)
    stage = StageFolder.read(tmp_path / "run/seed_data")
    del stage.inputs["domain"], stage.inputs["tools.meta"]
    stage.inputs["tools.servers"] = {"own": {"python": f"{tmp_path}/adding.py:mcp"}}
    stage.write()
    if edited:
        os.utime(stage.path / "stage.json", (1, 1))
    assert taught()[0] != edited
    assert taught(100) == (False, "101")


def test_a_spending_cap_stops_a_stage_and_raising_it_goes_on(cascade, tmp_path):
    with pytest.raises(RunError, match=r"teacher\.max_cost"):
        cascade("pool", "seed_data", **{"teacher.max_cost": 5, "teacher.concurrency": 1})
    cascade("pool", "seed_data", **{"teacher.max_cost": 500})
    sent = collections.Counter(json.dumps(each["messages"]) for each in cascade.requests)
    assert max(sent.values()) == 2 and not (tmp_path / "run/superseded").exists()


@pytest.mark.parametrize(
    ("judgement", "reason"), [(verdict(1, 0.5, 1), "the fidelity reason"), (Raw(400, "too long"), "too long")]
)
def test_a_stage_that_would_be_empty_stops_with_the_reason(judgement, reason, tmp_path):
    write_files(tmp_path)
    with (
        stand_in(lambda request: judgement if request["model"] == "judge" else reply(request)) as (url, _),
        pytest.raises(RunError, match=f"seed_data would be empty.*{reason}"),
    ):
        run(tmp_path, url)


def probed(cascade, folder, rewards):
    """Stands in for the probe, as a user with rewards from elsewhere would."""
    cascade("pool")
    StageFolder(folder / "run/probe", {}, {}, {}).write()
    rows = zip(lines(folder / "run/pool/queries.jsonl"), rewards, strict=False)
    records = (json.dumps({"id": row["id"], "rewards": each}) for row, each in rows)
    (folder / "run/probe/rewards.jsonl").write_text("\n".join(records))


def test_the_split_warns_of_a_hopeless_rl_set_and_stops_at_an_empty_one(cascade, tmp_path, caplog):
    probed(cascade, tmp_path, [[0, 0]] * 5 + [[0, 1], [0.5, 1], [1, 1]])
    cascade("split", teacher={})
    assert "RL set" not in caplog.text
    cascade("split", **{"cascade.curriculum.keep_noise": 1})
    assert "never solved 83%" in caplog.text and "83% of the RL set had no variance" in caplog.text

    probed(cascade, tmp_path, [[0, 0]] * 5 + [[1, 1]])
    with pytest.raises(RunError, match=r"found 5 noise, 1 trivial, so the .* would be empty"):
        cascade("split")
    probed(cascade, tmp_path, [[0, 1], [0, 7]])
    with pytest.raises(InputError, match=r"rewards\.jsonl:2.*from 0 to 1"):
        cascade("split")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "has no query"),
        ('{"query": "Sum 1", "teacher_budget": "2"}', "teacher_budget of line-1"),
        ('{"query": "Sum 1", "teacher_budget": 0}', "teacher_budget of line-1"),
        ('{"query": "Sum 1", "tools": ["subtract"]}', "subtract, which no server has"),
    ],
)
def test_a_wrong_edit_to_a_stage_s_file_is_refused(line, message, cascade, tmp_path):
    probed(cascade, tmp_path, [[0, 1], [0.5, 1]])
    cascade("seed_data")
    StageFolder(tmp_path / "run/split", {}, {}, {}).write()
    (tmp_path / "run/split/sft.jsonl").write_text(line)
    with pytest.raises(InputError, match=message):
        cascade("sft_data")


def test_a_stage_alone_names_the_one_that_must_run_first(cascade):
    cascade("pool")
    with pytest.raises(InputError, match="Run the stage seed_sft first"):
        cascade("probe")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"teacher": {}}, r"scripted teacher cannot solve it\. Set teacher\.url"),
        (NO_DOMAIN | {"teacher": {}}, r"needs a teacher.*Set teacher\.url"),
        ({"env.factory": "mine.py:Guess"}, r"cannot use env\.factory"),
        ({"reward.judge": {}}, "has no `check`"),
        ({"teacher.key_env": "NO_SUCH_KEY"}, "NO_SUCH_KEY"),
        ({"cascade.mix.general": "absent.jsonl"}, r"absent\.jsonl"),
        ({"cascade.mix.negative_share": 0.7}, "add up to 1 or more"),
        ({"cascade.stages": ["prob"]}, "'probe'"),
        ({"cascade.sft.epoch": 1}, r"Did you mean cascade\.sft\.epochs"),
        ({"export.folder": "out"}, "as rl/model"),
        ({"model.path": str(demo.SEED), "agent.max_tokens": 8}, "shortest query's prompt"),
        ({"batch.minibatches": 3}, r"batch\.minibatches"),
        ({"agent.max_tokens": 9999}, "positions"),
        ({"loss.kind": "absent.py:mine"}, r"loss\.kind .* importing absent\.py"),
    ],
)
def test_what_a_late_stage_would_fail_on_is_refused_before_anything_is_paid(
    changes, message, cascade, tmp_path
):
    with compilations() as compiled, pytest.raises(InputError, match=message):
        cascade(**changes)
    assert not (compiled or cascade.requests or (tmp_path / "run").exists())


@pytest.mark.anyio
async def test_the_offline_cascade_mixes_in_verified_negatives_and_keeps_other_commands_out(tmp_path):
    small = {"data.tasks": 70, "eval.queries": 7, "data.unanswerable": 0.5, "cascade.seed_share": 0.5}
    small |= {"cascade.synthesis": {"samples": 2, "long_tail": 6}, "cascade.mix.negative_share": 0.5}
    await recipe.train(
        configs.load_config("cascade_demo", small | {"cascade.stages": ["pool", "seed_data"]}), tmp_path
    )

    assert StageFolder.read(tmp_path / "seed_data").metrics["rejected"] == 0
    answers = {each["messages"][-1]["content"][:16] for each in lines(tmp_path / "seed_data/negatives.jsonl")}
    assert answers >= {"I could not look", "Sorry, I cannot ", "Where are you go"}
    assert len(lines(tmp_path / "seed_data/long_tail_episodes.jsonl")) == 6
    with pytest.raises(InputError, match="holds a cascade"):
        await train_async(configs.load_config("demo", {"data.tasks": 8, "eval.queries": 0}), tmp_path)


@pytest.mark.anyio
@pytest.mark.parametrize("variant", ["", "_v6e", "_lora", "_lora_gpu", "_cascade"])
async def test_the_30b_configs_do_nothing_until_their_judge_has_an_address(tmp_path, variant):
    train = recipe.train if variant == "_cascade" else train_async
    with pytest.raises(InputError, match=r"reward\.judge\.url is empty"):
        await train(configs.load_config(f"qwen3_30b_a3b{variant}"), tmp_path)
    assert not any(tmp_path.iterdir())
