"""`stagent_jax.evaluate` on a user's own Env and Benchmark, and when it may reuse episodes."""

import functools
import importlib
import json
import os
import subprocess
import sys

import fastmcp
import pytest

import stagent_jax
from configs import evaluate as packaged
from experiments.config import load_config
from stagent_jax import InputError
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.files.writing import write_json, write_lines
from stagent_jax.fingerprint import Fingerprint
from stagent_jax.runs.services import with_reports
from tests.evaluation.support import at, cast, lines, run, write_travelbench
from tests.llm.stand_in import calling, stand_in, verdict

ENV = """
import stagent_jax

class Guess(stagent_jax.Env):
    def reset(self):
        return stagent_jax.Observation([{"role": "user", "content": "Guess."}])

    def step(self, message):
        return stagent_jax.Observation(reward=REWARD * (message["content"] == self.row["secret"]), done=True)

def reward(row, trajectory):
    return REWARD

class Checked(stagent_jax.Domain):
    def check(self, row, trajectory):
        return stagent_jax.Score(reward=REWARD)
"""
BENCHMARK = """
from stagent_jax.envs.guarded import load_envs
from stagent_jax.evaluation import Benchmark, roll_out_rows
from stagent_jax.rollout import roll_out
from stagent_jax.rollout.intervals import estimate

class Mine(Benchmark):
    async def run(self, subject, folder):
        rows = [{"id": secret, "secret": secret} for secret in "abcd"]
        agent = subject.agent(self.config.agent, load_envs(self.config.env))

        async def sample(index):
            return {"sampled": await roll_out(agent, rows[index], 2, (index,), 1.0)}

        results = await roll_out_rows(self.config, rows, sample, folder / "episodes.jsonl", subject.slots)
        return {"mine/score": estimate([each["sampled"].rewards for each in results])}
"""


@pytest.fixture
def write_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write_code(reward=1.0):
        (tmp_path / "guessing.py").write_text(f"{ENV}\nREWARD = {reward}\n")
        return tmp_path / "guessing.py"

    yield write_code
    sys.modules.pop("guessing", None)


@pytest.fixture
def config(tmp_path):
    write_lines(tmp_path / "rows.jsonl", [{"id": each, "query": "Guess.", "secret": each} for each in "ab"])
    config = stagent_jax.default_config()
    config.data.eval_queries = str(tmp_path / "rows.jsonl")
    with stand_in(lambda body: "a") as (url, _):
        config.endpoint = {"url": url, "model": "agent"}
        yield config


@pytest.fixture
def rerun(config, tmp_path):
    """Returns the reward, and whether it came from the episodes that were there before."""

    def rerun():
        journal = tmp_path / "run/tasks/episodes.jsonl"
        if journal.exists():
            write_lines(journal, [record | {"old": True} for record in lines(journal)])
        reward = stagent_jax.evaluate(config, tmp_path / "run")["eval/reward"]
        return reward, any("old" in record for record in lines(journal))

    return rerun


def as_released(stage, function):
    stored = json.loads(stage.read_text())
    kept = ("the model", "queries", "agent", "user", "eval.samples", "rollout.temperature")
    inputs = {name: stored["inputs"][name] for name in kept}
    inputs["reward"] = stored["inputs"]["reward"] | {"function": function}
    inputs["tools"] = {"servers": {}, "max_result_chars": 8000}
    inputs["the contents of reward.function"] = function.rpartition(":")[0]
    write_json(stage, stored | {"inputs": inputs})


@pytest.mark.anyio
async def test_it_blocks_inside_an_event_loop_and_returns_what_it_wrote(config, write_code, tmp_path):
    write_lines(tmp_path / "rows.jsonl", [{"secret": "a"}, {"secret": "b"}])
    config.env.factory = f"{write_code()}:Guess"
    results = stagent_jax.evaluate(config, str(tmp_path / "run"))
    assert results == json.loads((tmp_path / "run/results.json").read_text())
    assert results["eval/reward"] == 0.5


def test_a_checkpoint_is_scored_and_resumed_with_the_applications_blocked(write_code, tmp_path):
    write_lines(tmp_path / "rows.jsonl", [{"secret": "a"}])
    script = f"""
import sys
sys.modules.update(experiments=None, tools_env=None, configs=None)
{write_code().read_text()}
config = stagent_jax.default_config()
config.model.path, config.env.factory = "configs/seed", Guess
config.data.eval_queries = {str(tmp_path / "rows.jsonl")!r}
config.agent.update(max_tokens=256, max_turn_tokens=4)
config.engine.update(slots=2, halvings=0)
first, again = (stagent_jax.evaluate(config, {str(tmp_path / "run")!r}) for _ in range(2))
assert first == again and first["eval/sampled_tokens"] > 0
"""
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)
    assert not (tmp_path / "run/superseded").exists()


@pytest.mark.parametrize(
    ("field", "name", "scale"),
    [("env.factory", "Guess", 0.5), ("reward.function", "reward", 1), ("domain", "Checked", 1)],
)
def test_episodes_are_reused_until_the_named_file_is_edited(config, write_code, rerun, field, name, scale):
    config.update_from_flattened_dict({field: f"{write_code(1.0)}:{name}"})
    assert [rerun(), rerun()] == [(scale, False), (scale, True)]
    write_code(0.5)
    assert rerun() == (scale / 2, False)


@pytest.mark.parametrize("as_object", [False, True])
def test_a_module_that_is_edited_after_its_import_vouches_for_no_episode(
    config, write_code, rerun, as_object
):
    write_code(1.0)
    module = importlib.import_module("guessing")
    config.env.factory = module.Guess if as_object else "guessing:Guess"
    assert [rerun(), rerun()] == [(0.5, False), (0.5, True)]
    write_code(0.25)
    assert rerun() == (0.5, False)  # Python still has the old code.
    module = importlib.reload(sys.modules["guessing"])
    config.env.factory = module.Guess if as_object else "guessing:Guess"
    assert rerun() == (0.125, False)


def test_an_edit_to_a_base_class_in_another_file_is_seen(config, write_code, rerun, tmp_path):
    write_code(1.0)
    (tmp_path / "derived.py").write_text("import guessing\nclass Derived(guessing.Guess): pass")
    config.env.factory = f"{tmp_path}/derived.py:Derived"
    assert [rerun(), rerun()] == [(0.5, False), (0.5, True)]
    write_code(0.25)
    assert not rerun()[1]


@pytest.mark.parametrize("kind", ["cell", "partial", "closure"])
@pytest.mark.parametrize(("field", "name"), [("env.factory", "Guess"), ("reward.function", "reward")])
def test_code_that_no_file_describes_is_reused_until_it_changes(config, rerun, kind, field, name):
    def define(reward):
        exec(f"{ENV}\nREWARD = {reward}", cell := {"__name__": "__main__"})
        in_cell = cell[name]
        code = {"cell": in_cell, "partial": functools.partial(in_cell), "closure": lambda *row: in_cell(*row)}
        config.update_from_flattened_dict({field: code[kind]})
        return rerun()

    (first, _), again, edited = map(define, (1.0, 1.0, 0.5))
    assert (again, edited) == ((first, True), (first / 2, False))


@pytest.mark.parametrize("change", ["env", "partial", "meta", "edit"])
def test_a_stage_of_the_first_release_is_reused_but_not_by_what_it_could_not_have_had(
    config, write_code, rerun, tmp_path, change
):
    write_code()
    config.reward.function = "guessing:reward"
    if change == "env":  # So that only the Env tells the two apart.
        config.reward.function, config.domain = "", "guessing:Checked"
    rerun()
    as_released(stage := tmp_path / "run/tasks/stage.json", config.reward.function)
    assert rerun() == (1, True) and "domain" in json.loads(stage.read_text())["inputs"]
    as_released(stage, config.reward.function)
    changes = {
        "env": {"env.factory": "guessing:Guess"},
        "partial": {"reward.function": functools.partial(sys.modules["guessing"].reward)},
        "meta": {"tools.meta": ("secret",)},
        "edit": {},
    }
    config.update_from_flattened_dict(changes[change])
    if change == "edit":
        os.utime(stage, (1, 1))  # The file is now the newer.
    assert not rerun()[1]


DEPOTS = """
import fastmcp, os
mcp = fastmcp.FastMCP("depots")

@mcp.tool
def track() -> str:
    with open(os.environ["CALLS"], "a") as file:
        file.write("call")
    return os.environ["DEPOT"]

mcp.run(show_banner=False, log_level="ERROR")
"""


def tracking(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else calling(("track", {}))


def test_episodes_are_reused_until_a_servers_settings_or_code_change(config, rerun, tmp_path, monkeypatch):
    def serving(depot, source=DEPOTS):
        (tmp_path / "depots.py").write_text(source)
        env = {"DEPOT": depot, "CALLS": str(tmp_path / "calls.txt"), "FASTMCP_CHECK_FOR_UPDATES": "off"}
        entry = {"command": sys.executable, "args": [str(tmp_path / "depots.py")], "env": env}
        config.tools.servers = {"depots": entry}
        return rerun()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config.reward.function = lambda row, trajectory: float(trajectory.answer == "Oslo")
    with stand_in(tracking) as (config.endpoint.url, _):
        assert [serving("Lima"), serving("Lima"), serving("Oslo")] == [(0, False), (0, True), (1, False)]
        assert serving("Oslo", DEPOTS.replace('["DEPOT"]', '["DEPOT"].upper()')) == (0, False)
    assert "depots.py" not in "".join(
        (tmp_path / "run" / each).read_text() for each in ("report.json", "tasks/stage.json")
    )


@pytest.mark.anyio
async def test_a_remote_server_is_known_by_what_it_reports():
    async def fingerprint(version, description):
        server = fastmcp.FastMCP("shop", version=version)
        server.tool(lambda: 1, name="price", description=description)
        async with Toolbox(
            ToolsConfig(servers={"shop": {"python": f"{__name__}:given", "kwargs": {"server": server}}})
        ) as tools:
            return with_reports(
                Fingerprint(), tools, ToolsConfig(servers={"shop": {"url": "http://127.0.0.1"}})
            )

    first, *others = [await fingerprint(*each) for each in ("1a", "1a", "2a", "1b")]
    assert [first == each for each in others] == [True, False, False]


def given(server):
    return server


def test_an_edit_to_the_domains_rubric_is_seen(config, rerun, tmp_path):
    rubric = tmp_path / "rubric.md"
    rubric.write_text(stagent_jax.Domain.rubric.read_text())
    source = (
        f"import pathlib, stagent_jax\nclass Own(stagent_jax.Domain): rubric = pathlib.Path({str(rubric)!r})"
    )
    (tmp_path / "own_domain.py").write_text(source)
    config.domain = f"{tmp_path}/own_domain.py:Own"
    with stand_in(lambda body: verdict()) as (url, _):
        config.reward.judge.update(url=url, model="judge")
        assert [rerun()[1], rerun()[1]] == [False, True]
        rubric.write_text(f"Be strict.\n{rubric.read_text()}")
        assert not rerun()[1]


def test_a_users_benchmark_is_scored_printed_and_compared(config, write_code, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(BENCHMARK)
    config.benchmarks = f"tasks,{tmp_path}/mine.py:Mine"
    for name, reward in {"before": 1.0, "after": 0.5}.items():
        config.env.factory = f"{write_code(reward)}:Guess"
        results = stagent_jax.evaluate(config, tmp_path / name)
        assert (results["eval/reward"], results["mine/score"]) == (reward / 2, reward / 4)
    assert len(lines(tmp_path / "after/mine/episodes.jsonl")) == 4
    stagent_jax.evaluate({"compare": f"{tmp_path}/before,{tmp_path}/after"}, tmp_path / "both")
    assert "! mine: after is 50.0% worse than before" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"benchmarks": "json:loads"}, "benchmarks has 'json:loads'. Give a subclass of"),
        ({"benchmarks": "nowhere.py:Mine"}, "benchmarks 'nowhere.py:Mine': importing"),
        ({"benchmarks": "travelbench"}, "it should be 'tasks' or a Benchmark class"),
        ({"suite": "json:loads"}, "suite is 'json:loads'"),
        ({"env": {"factory": "json:loads"}}, "env.factory could start no episode"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(config, tmp_path, fields, message):
    config.update(fields)
    with pytest.raises(InputError, match=message):
        stagent_jax.evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_training_workdir_is_refused_with_the_remedy(config, tmp_path):
    write_json(tmp_path / "config.json", {"format": 1, "command": "gspo"})
    with pytest.raises(InputError, match=r"holds a run of gspo\. Give it as model.path"):
        stagent_jax.evaluate(config, tmp_path)


def test_the_packaged_configs_serve_as_they_are(tmp_path):
    config = packaged.get_config()
    config.benchmarks = "travelbench"
    config.travelbench.update(folder=write_travelbench(tmp_path / "data"), subtasks="unsolvable")
    with stand_in(cast()) as (url, _):
        config.endpoint.update(url=url, model="endpoint")
        assert stagent_jax.evaluate(config, tmp_path / "run")["travelbench/unsolvable/score"] == 100
    with pytest.raises(InputError, match="There is no held-out query"):
        stagent_jax.evaluate(load_config("demo", {"eval.queries": 0}), tmp_path / "demo")


@pytest.mark.anyio
async def test_the_command_takes_a_library_config_with_an_env(config, write_code, tmp_path):
    source = "import stagent_jax\ndef get_config():\n    return stagent_jax.default_config()"
    (tmp_path / "library_config.py").write_text(source)
    fields = {"env.factory": f"{write_code()}:Guess", "data.eval_queries": config.data.eval_queries}
    fields |= at(config.endpoint.url, "endpoint")
    assert (await run(tmp_path / "run", fields, f"{tmp_path}/library_config.py"))["eval/reward"] == 0.5
