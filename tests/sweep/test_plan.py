"""Which trials a sweep's file makes, and what is refused before any runs."""

import json

import pytest

from experiments.config import load_config
from experiments.sweep import grid, named, seeds, zipped
from experiments.sweep.plan import make_plan, packaged_sweeps
from stagent_jax import InputError
from stagent_jax.storage import workdir
from tests.sweep.support import ENV_SWEEP, flags_of, plan_of

VETOES = "grid({'reward.veto': ['hard', 'none']}, seeds(2))"


def test_grids_zips_names_and_seeds_combine():
    trials = grid(zipped({"a": [1, 2], "b": [3, 4]}), named("kind", {"x": {"c": 5, "d": 6}}), seeds(2))
    assert [tuple(each.values.values()) for each in trials] == [
        (*pair, 5, 6, seed) for pair in ((1, 3), (2, 4)) for seed in (0, 1)
    ]
    assert trials[-1].labels == {"a": 2, "b": 4, "kind": "x", "seed": 1}


def test_an_override_reaches_every_trial_and_pins_a_swept_field_under_the_same_name(tmp_path):
    whole, pinned = plan_of(tmp_path, VETOES), plan_of(tmp_path, VETOES, seed="1", steps="7")
    assert [trial.name for trial in pinned.trials] == [trial.name for trial in whole.trials[1::2]]
    assert pinned.trials[1].name == "reward.veto=none,seed=1"
    assert {trial.identity["config"]["steps"] for trial in pinned.trials} == {7}
    assert not (tmp_path / "run").exists()


def test_a_pinned_value_names_the_same_trial_however_it_is_spelled(tmp_path):
    sweep = "zipped({'loss.kl': [1.0], 'model.scan': [True], 'data.families': [('route',)]})"
    pinned = plan_of(tmp_path, sweep, **{"loss.kl": "1", "model.scan": "True", "data.families": '["route"]'})
    assert pinned.trials[0].name == plan_of(tmp_path, sweep).trials[0].name


def test_a_trials_command_gives_the_config_that_was_checked_and_its_folder_is_its_own(tmp_path):
    texts = ["../../up", "A", "a", "北京", "上海", "1", "x" * 300]
    others = (
        "[{'optimizer.learning_rate': np.float32(0.5), 'data.families': ('route',), 'loss.clip_low': None}]"
    )
    trials = plan_of(tmp_path, f"grid({{'agent.prompt.system': {texts}}}, {others})").trials
    assert len({trial.name.lower() for trial in trials}) == len(texts)
    for trial, text in zip(trials, texts, strict=True):
        flags = flags_of(trial.commands[0])
        assert flags.pop("workdir") == str(tmp_path / "run/trials" / trial.name) and len(trial.name) < 128
        config = load_config(flags.pop("config"), flags)
        assert (config.agent.prompt.system, config.optimizer.learning_rate) == (text, 0.5)


@pytest.mark.parametrize(
    ("sweep", "overrides", "message"),
    [
        ("grid({'steps': [1, 2, 0]})", {}, "trial steps=0.*steps = 0 is wrong"),
        ("grid({'reward.vetoo': ['hard']})", {}, "Did you mean reward.veto"),
        ("grid({'batch.minibatches': [2, 99]})", {}, "more than rollout.queries"),
        ("grid({'loss.kind': ['gspo', 'absent.py:mine']})", {}, "importing absent.py failed"),
        ("grid({'data.queries': ['absent.jsonl']})", {}, "no such file"),
        ("grid({'reward.veto': 'hard'})", {}, "reward.veto needs a list"),
        ("grid({'seed': [object()]})", {}, "Give numbers, text"),
        ("grid({'env.factory': [Sweep]})", {}, "name a class or a function as 'file.py:name'"),
        ("grid({'env.factory': ['absent.py:Guess']})", {}, "env.factory.*importing absent.py failed"),
        ("Sweep(trials=seeds(1), command='cascade')", {"env.factory": "a.py:B"}, "cannot use env.factory"),
        ("zipped({'seed': [0, 1], 'steps': [1]})", {}, "2 and 1 values"),
        ("grid(seeds(2), seeds(3))", {}, "two axes set seed"),
        ("[]", {}, "trials: List should have at least 1"),
        ("None", {}, "gave no sweep"),
        ("Sweep(trials=seeds(1), command='rl')", {}, "command: Input should be"),
        ("named('arm', {'a': {}, 'b': {'steps': 120}})", {}, "arm=a and arm=b have the same config"),
        ("named('arm', {'a': {}}) + named('arm', {'a': {'steps': 1}})", {}, "Two different trials"),
        ("named('arm', {'a': {'steps': 1}})", {"steps": "2"}, "what a named choice means"),
        ("seeds(1)", {"export.folder": "out"}, "Remove export.folder"),
        ("seeds(1)", {"tools.servers.travel.kwargs": {"places": 3}}, "tools.servers has wrong kwargs"),
        ("seeds(1)", {"general.limit": "1"}, "no field general.limit"),
        ("Sweep(trials=seeds(1), evaluation={'benchmarks': 'bfc'})", {}, "benchmarks"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_is_written(tmp_path, sweep, overrides, message):
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, sweep, **overrides)
    assert not (tmp_path / "run").exists()


def test_another_runs_workdir_and_a_change_that_a_trial_cannot_resume_with_are_refused(tmp_path):
    trial = plan_of(tmp_path, VETOES).trials[-1]
    (trial.folder / "checkpoints/1").mkdir(parents=True)
    workdir.write_config(trial.folder, {"command": "gspo", **trial.values.all})
    with pytest.raises(InputError, match=r"veto=none,seed=1.*optimizer\.learning_rate"):
        plan_of(tmp_path, VETOES, **{"optimizer.learning_rate": "0.1"})
    with pytest.raises(InputError, match=r"rollout\.staleness = 1"):  # A run alone could resume with it.
        plan_of(tmp_path, VETOES, **{"rollout.staleness": "0"})
    with pytest.raises(InputError, match="holds a run of gspo"):
        make_plan("sweeps/veto", {}, trial.folder)


def test_a_trial_is_done_only_until_the_map_of_its_tasks_changes(tmp_path):
    (places := tmp_path / "places.csv").write_text("name,lat,lon")
    servers = {"travel": {"python": "tools_env:create_server", "kwargs": {"places": str(places)}}}
    (trial,) = plan_of(tmp_path, "seeds(1)", **{"tools.servers": servers}).trials
    trial.begin()
    trial.end(0)
    places.write_text("name,lat,lon\nHome,60.17,24.94")
    (later,) = plan_of(tmp_path, "seeds(1)", **{"tools.servers": servers}).trials
    assert (trial.outcome()[0], later.outcome()[0]) == ("done", "unfinished")


@pytest.mark.parametrize("finished", [True, False])
def test_a_trial_starts_afresh_after_an_edit_and_comes_back_if_it_is_undone(tmp_path, finished):
    def begun(reward, **fields):
        (tmp_path / "mine.py").write_text(f"def reward(row, trajectory): return {reward}")
        (trial,) = plan_of(
            tmp_path, "seeds(1)", **{"reward.function": f"{tmp_path}/mine.py:reward"}, **fields
        ).trials
        status, remark = trial.outcome()[0], trial.begin()
        if finished:
            trial.end(0)
        return status, "reward.function has changed" in remark, (trial.folder / "trained").exists()

    begun(0)
    (tmp_path / "run/trials/seed=0/trained").touch()
    assert begun(0) == ("done" if finished else "unfinished", False, True)
    assert begun(0, steps="500") == ("unfinished", False, True)
    assert begun(1) == ("unfinished", True, False)
    assert (tmp_path / "run/trials/superseded/seed=0-1/trained").exists()
    assert begun(0) == ("unfinished", True, True)


@pytest.mark.parametrize("factory", ["Guess", "__file__ + ':Guess'"])
def test_a_trial_changes_with_the_file_of_its_env(tmp_path, factory):
    source = ENV_SWEEP.replace("factory = Guess", f"factory = {factory}")
    (file := tmp_path / "guessing.py").write_text(source)
    trial = make_plan(str(file), {}, tmp_path / "run").trials[0]
    trial.begin()
    trial.end(0)
    assert make_plan(str(file), {}, tmp_path / "run").trials[0].outcome()[0] == "done"
    file.write_text(source.replace("Guess.", "Guess again."))
    assert make_plan(str(file), {}, tmp_path / "run").trials[0].outcome()[0] == "unfinished"


def test_a_record_without_domain_meta_or_env_stands_for_the_travel_agent(tmp_path):
    (trial,) = plan_of(tmp_path, "seeds(1)").trials
    identity = {name: trial.identity[name] for name in ("command", "config", "evaluation")}
    del identity["config"]["domain"], identity["config"]["env"], identity["config"]["tools"]["meta"]
    servers = {"travel": {"python": "tools_env:create_server", "cache": True}}
    identity["config"]["tools"]["servers"], identity["config"]["loss"]["kind"] = servers, "gspo"
    trial.begin()
    (trial.folder / "trial.json").write_text(json.dumps({"error": "", "identity": identity}))
    changes = [{}, {"tools.meta": ["time"]}, {"env.factory": "stagent_jax:Env"}]
    outcomes = [plan_of(tmp_path, "seeds(1)", **each).trials[0].outcome()[0] for each in changes]
    assert outcomes == ["done", "unfinished", "unfinished"]


def test_an_evaluation_takes_its_own_fields_and_each_arms_last_model(tmp_path):
    plan = make_plan("sweeps/transfer", {"seed": "0", "general.limit": "3", "steps": "2"}, tmp_path)
    training, scoring = ([flags_of(trial.commands[i]) for trial in plan.trials] for i in (0, 1))
    assert [each["model.path"].split("/")[-2] for each in scoring] == ["configs", "seed_sft", "sft", "rl"]
    assert scoring[0]["general.limit"] == "3" and "general.limit" not in training[0]
    assert {each["cascade.store"] for each in training} == {str(tmp_path / "stages")}


@pytest.mark.parametrize(("command", "stage"), [("gspo", ""), ("cascade", "rl")])
def test_a_trial_that_exports_an_adapter_is_scored_from_its_workdir(tmp_path, command, stage):
    sweep = f"Sweep(trials=seeds(1), command='{command}', evaluation={{}})"
    (trial,) = plan_of(tmp_path, sweep, **{"model.lora.rank": "2", "export.format": "adapter"}).trials
    assert flags_of(trial.commands[1])["model.path"] == str(trial.folder / stage)


@pytest.mark.parametrize("name", ["split", "veto", "loss", "noise", "staleness", "transfer"])
def test_each_ablation_is_valid_and_has_the_same_trials_in_both_sizes(name, tmp_path):
    small, large = (make_plan(f"sweeps/{name}{size}", {}, tmp_path).trials for size in ("", "_30b"))
    assert [trial.name for trial in small] == [trial.name for trial in large] and len(small) >= 6
    assert "30B" in large[0].identity["config"]["model"]["path"]


@pytest.mark.parametrize(
    ("name", "trials"),
    [("algorithms", 18), ("rates", 18), ("correction", 12), ("split_full", 10), ("veto_full", 10)],
)
def test_the_sweeps_of_one_size_are_valid(name, trials, tmp_path):
    assert f"sweeps/{name}" in packaged_sweeps()
    assert len(make_plan(f"sweeps/{name}", {}, tmp_path).trials) == trials
