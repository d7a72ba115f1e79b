"""`train` and a loop of one's own, on a task that has nothing to do with the travel agent."""

import asyncio
import inspect
import json
import re
import signal
import threading

import nbclient
import nbformat
import numpy as np
import pytest

import stagent_jax
from experiments import gspo as script
from stagent_jax import InputError, Observation, RunError, losses
from stagent_jax.agent import episode
from stagent_jax.config.schema import DataConfig
from stagent_jax.runs import loops
from stagent_jax.storage.logs import read_episodes
from tests.library.support import ROOT, Tally, example, metrics, run_script, same_weights, small_config


def test_the_readmes_first_example_learns_with_the_library_alone(tmp_path):
    source = example("README.md")
    assert len(source.splitlines()) < 40
    done = run_script(source, tmp_path, JAX_NUM_CPU_DEVICES="1")
    assert done.returncode == 0, done.stderr
    before, after = (row["eval/reward"] for row in metrics(tmp_path / "runs/rl") if "eval/reward" in row)
    assert before < 0.5 < 0.8 < after
    assert max(len(each["step_rewards"]) for each in read_episodes(tmp_path / "runs/rl", "train", 1)) == 3


def test_train_returns_the_last_evaluation_and_a_finished_run_gives_it_again(task, trained):
    workdir, returned = trained
    rows = metrics(workdir)
    assert returned == rows[-1] and returned["step"] == 3 and returned["eval/reward"] > 0
    assert all(row["grad_norm"] > 0 for row in rows if "loss" in row)
    assert stagent_jax.train(small_config(task), workdir) == returned
    assert metrics(workdir) == rows
    assert json.loads((workdir / "config.json").read_text())["env"]["factory"].endswith("support:Tally")


def test_held_out_rows_are_not_trained_on(trained):
    def rows(kind, steps):
        return {each["row"]["modulus"] for step in steps for each in read_episodes(trained[0], kind, step)}

    assert len(rows("eval", [3])) == 2 and rows("eval", [3]).isdisjoint(rows("train", [1, 2, 3]))


def test_the_command_has_the_very_loop_that_train_runs():
    for name in ("gspo", "learn"):
        assert inspect.getsource(getattr(script, name)) == inspect.getsource(getattr(loops, name))


def test_the_manuals_own_loop_resumes_after_a_kill_and_gives_the_weights_of_train(task, trained, tmp_path):
    setting = f"""
import os, signal
from tests.library.support import Tally, small_config

class Tally(Tally):
    def score(self, trajectory):
        if os.environ.get("KILL") and max(trajectory.versions, default=0) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().score(trajectory)

config = small_config({str(task)!r}, Tally)
"""
    source = setting + example("docs/own-loop.md")
    assert len(example("docs/own-loop.md").splitlines()) <= 25
    assert run_script(source, tmp_path, KILL="1").returncode == -signal.SIGKILL
    resumed = run_script(source, tmp_path)
    assert re.search("resuming after step [12]", resumed.stdout), resumed.stderr
    assert same_weights(tmp_path / "runs/own", trained[0])
    assert [row["step"] for row in metrics(tmp_path / "runs/own") if "loss" in row] == [1, 2, 3]


async def advantages_of(groups):
    return await stagent_jax.on_device(losses.group_advantages, np.array([each.rewards for each in groups]))


def test_a_loop_that_never_loads_the_weights_still_samples_with_them(task, trained, tmp_path):
    async def forgetful(run):
        for _ in run.steps():
            groups = await run.roll_out()
            for minibatch in await run.make_batch(groups, await advantages_of(groups)):
                await run.update(minibatch)
            await run.finish_step({"mine": 7})

    stagent_jax.train(small_config(task), tmp_path, forgetful)
    assert same_weights(tmp_path, trained[0])
    assert [row["mine"] for row in metrics(tmp_path) if "loss" in row] == [7] * 3


def test_a_loop_may_roll_out_twice_run_two_epochs_and_stop_early_while_sampling_runs_ahead(task, tmp_path):
    ratios = []

    async def unusual(run):
        for step in run.steps():
            groups = await run.roll_out() + await run.roll_out()
            minibatches = await run.make_batch(groups, await advantages_of(groups))
            ratios.append([(await run.update(each))["ratio"] for each in minibatches[::-1] * 2])
            if step == 2:
                break
            await run.finish_step()

    returned = stagent_jax.train(small_config(task, **{"rollout.staleness": 1}), tmp_path, unusual)
    assert all(first == pytest.approx(1) and 1 not in later for first, *later in ratios)
    assert returned["step"] == 2 and (tmp_path / "checkpoints/2").exists()
    assert all(row["episodes"] >= 16 and row["staleness"] <= 1 for row in metrics(tmp_path) if "loss" in row)


def test_a_loop_that_does_not_finish_its_step_is_told(task, tmp_path):
    async def hasty(run):
        for _ in run.steps():
            await run.roll_out()

    with pytest.raises(RuntimeError, match="finish_step"):
        stagent_jax.train(small_config(task), tmp_path, hasty)


@pytest.mark.parametrize("mistake", [{"mine": None}, {"seconds": 1}, {"eval/mine": 1}])
def test_a_wrong_metric_is_refused_once_its_step_is_safe(task, tmp_path, mistake):
    async def loop(run):
        for _ in run.steps():
            await loops.learn(run, await run.roll_out())
            await run.finish_step(mistake)

    with pytest.raises(ValueError, match=f"Your metric {next(iter(mistake))}"):
        stagent_jax.train(small_config(task, checkpoint_every=0), tmp_path, loop)
    assert (tmp_path / "checkpoints/1").exists()


def test_a_loop_may_not_join_minibatches_or_train_past_the_last_step(task, tmp_path):
    async def loop(run):
        for _ in run.steps():
            groups, _ = await asyncio.gather(run.roll_out(), run.roll_out())
            first, second = await run.make_batch(groups, await advantages_of(groups))
            await run.update(first)
            with pytest.raises(ValueError, match="cut or joined"):
                await run.update(first + second)
            await run.finish_step()
        await run.update(second)

    with pytest.raises(RuntimeError, match="All 1 steps are finished"):
        stagent_jax.train(small_config(task, steps=1), tmp_path, loop)


def test_a_limit_on_live_envs_holds_and_stalls_no_synchronous_run(task, tmp_path):
    alive, most = set(), []

    class Scarce(Tally):
        def __init__(self, row):
            super().__init__(row)
            alive.add(self)
            most.append(len(alive))

        def close(self):
            alive.remove(self)

    stagent_jax.train(small_config(task, Scarce, steps=1, **{"env.concurrency": 3}), tmp_path)
    assert (max(most), alive) == (3, set())
    assert [row["unscored"] for row in metrics(tmp_path) if "loss" in row] == [0]


def at_step_three(action):
    """A `Tally` that does this in each episode that the weights of step 2 have sampled."""

    def score(self, trajectory):
        return action() if max(trajectory.versions, default=0) == 2 else Tally.score(self, trajectory)

    return type("Tally", (Tally,), {"score": score, "__module__": Tally.__module__})


@pytest.mark.parametrize("fault", ["wrong type", "interrupt", "sigterm"])
def test_a_run_that_is_stopped_loses_no_finished_step(task, trained, tmp_path, fault):
    sent = []

    async def stop():
        if not sent:
            sent.append(signal.SIGINT if fault == "interrupt" else signal.SIGTERM)
            signal.pthread_kill(main, sent[0])
        await asyncio.Event().wait()

    main = threading.get_ident()
    factory = at_step_three((lambda: "good") if fault == "wrong type" else stop)
    error = {"wrong type": InputError, "interrupt": KeyboardInterrupt, "sigterm": SystemExit}[fault]
    with pytest.raises(error):
        stagent_jax.train(small_config(task, factory, checkpoint_every=0), tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["2"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    stagent_jax.train(small_config(task, accept_edit_at=2), tmp_path)
    assert same_weights(tmp_path, trained[0])


def test_an_env_that_keeps_failing_stops_the_run_with_the_cause(task, tmp_path):
    config = small_config(task, at_step_three(lambda: 1 / 0), max_unscored=1.0, **{"rollout.max_failures": 3})
    with pytest.raises(RunError, match=r"3 groups in a row .* Tally.score raised ZeroDivisionError"):
        stagent_jax.train(config, tmp_path)


def test_a_bug_of_ours_stops_the_run_at_once(task, tmp_path, monkeypatch):
    monkeypatch.setattr(episode, "_call_errors", lambda *_: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        stagent_jax.train(small_config(task, **{"eval.queries": 0}), tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.factory": type("Wrong", (Tally,), {"step": lambda self, turn: "No."})}, "Wrong.step returned"),
        ({"env.factory": "absent.py:Tally"}, "env.factory 'absent.py:Tally'"),
        ({"env.factory": 7}, "env.factory = 7"),
        ({"env.factory": type("Long", (Tally,), {"reset": lambda self: LONG})}, "agent.max_tokens"),
        ({"reward.function": "reward.py:reward"}, "env.factory and reward.function"),
        ({"data.queries": ""}, "Set data.queries"),
        ({"env.factory": ""}, "no column is `query`"),
        ({"domain": "json:loads"}, "subclass of stagent_jax.Domain"),
    ],
)
def test_a_wrong_config_is_refused_before_anything_is_written(task, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        stagent_jax.train(small_config(task, **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


LONG = Observation([{"role": "user", "content": "word " * 100}])


def test_a_mistyped_field_is_named_and_a_config_with_no_reward_is_refused(task, tmp_path):
    config = small_config(task, "")
    (tmp_path / "queries.txt").write_text("Hello?\nAnd you?\n")
    config.data.queries = str(tmp_path / "queries.txt")
    with pytest.raises(InputError, match="Nothing would score"):
        stagent_jax.train(config, tmp_path / "run")
    config.rollout.group_sise = 4
    with pytest.raises(InputError, match=r"Did you mean rollout\.group_size"):
        stagent_jax.train(config, tmp_path / "run")


def test_train_blocks_in_a_notebook_with_a_class_from_a_cell(task, trained, tmp_path):
    cells = [
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\nimport stagent_jax",
        inspect.getsource(Tally),
        "from tests.library.support import small_config\n"
        f"result = stagent_jax.train(small_config({str(task)!r}, Tally), {str(tmp_path / 'run')!r})",
        "print(result['step'])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=None, startup_timeout=600)
    assert notebook.cells[-1].outputs[0].text == "3\n"
    assert same_weights(tmp_path / "run", trained[0])


def test_a_strangers_domain_brings_its_own_fields_tasks_and_checker(task, tmp_path):
    class Data(DataConfig):
        count: int = 5

    class Echo(stagent_jax.Domain):
        groups = {"data": Data()}  # noqa: RUF012

        def tasks(self, split):
            return [{"id": f"{split}-{n}", "query": f"Say {n}."} for n in range(self.config.data.count)]

        def check(self, row, trajectory):
            return stagent_jax.Score(reward=len(trajectory.answer), success=not trajectory.answer)

    assert stagent_jax.default_config(Echo).data.count == 5
    config = small_config(task, "", domain=Echo, steps=1, **{"data.queries": "", "agent.prompt.system": ""})
    config.data.count = 3
    assert 0 <= stagent_jax.train(config, tmp_path)["eval/success"] <= 1
    assert [each["row"]["id"] for each in read_episodes(tmp_path, "greedy", 1)] == [
        f"heldout-{n}" for n in range(3)
    ]


def test_the_reference_page_lists_the_public_names():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in stagent_jax.__all__ if not re.search(rf"`{name}\b", page)] == []
    assert all(getattr(stagent_jax, name) for name in stagent_jax.__all__)


def test_the_library_says_nothing_of_travel():
    words = r"travel|\btrips?\b|itinerar|weather|hotel|\bflights\b|helsinki|\bcit(y|ies)|latitude|\bcafe"
    files = [path for path in (ROOT / "stagent_jax").rglob("*.*") if path.suffix != ".pyc"]
    found = {
        path.name for path in files if re.search(f'{words}|"position"\\)', path.read_text("utf-8"), re.I)
    }
    assert len(files) > 100 and not found
