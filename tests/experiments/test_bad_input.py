import json
import subprocess
import sys

import pytest

from experiments.common import cli
from experiments.config import load_config, packaged_configs
from experiments.schema import TRAVEL
from stagent_jax import InputError, train, train_sft
from stagent_jax.config import Config, with_domain
from stagent_jax.settings import fields
from tests.support import compilations

FIELDS = dict(fields(with_domain(Config, TRAVEL)))


def test_help_describes_every_field():
    assert [name for name, info in FIELDS.items() if not info.description] == []


@pytest.mark.parametrize("name", packaged_configs())
def test_every_packaged_config_loads_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(name, {"seed": "7"}).seed == 7


def test_overrides_are_read_by_the_type_of_their_field():
    text = {
        "agent.prompt.system": "123",
        "loss.clip_low": "1e-3",
        "model.remat": "True",
        "agent.prompt.show": "['time']",
    }
    config = load_config("demo", text | {"tools.servers": '{"mine": {"url": "http://localhost/mcp"}}'})
    assert (config.agent.prompt.system, config.loss.clip_low, config.model.remat) == ("123", 1e-3, True)
    assert (config.agent.prompt.show, list(config.tools.servers)) == (("time",), ["mine"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"step": "3"}, "no field step. Did you mean steps?"),
        ({"learning_rate": "3"}, "Did you mean optimizer.learning_rate?"),
        ({"rolout.staleness": "0"}, "Did you mean rollout.staleness?"),
        ({"rollout.top_p": "0.9"}, "no field rollout.top_p"),
        ({"optimizer.lr": "1"}, "optimizer has: kind, learning_rate, "),
        ({"loss.k1ind": "grpo"}, "Did you mean loss.kind?"),
        ({"agent.prompt.show": "['time', 'citty']"}, "names citty, which no query has"),
        ({"data.families": "['rout']"}, "nearest_place"),
        ({"steps.more": "1"}, "no field steps.more"),
        ({"steps": "many"}, "steps = 'many' is wrong"),
        ({"steps": "0"}, "steps = 0 is wrong: it should be greater than 0"),
        ({"optimizer.learning_rate": "NaN"}, "finite"),
        ({"rollout.temperature": "0"}, "rollout.temperature"),
        ({"rollout.group_size": "1"}, "rollout.group_size"),
        ({"loss.kind": "ppo"}, "one of gspo, gspo_token, grpo"),
        ({"model.path": ""}, "set model.path"),
        ({"model.path": "./nowhere"}, "nowhere"),
        ({"mesh.data": "3"}, "does not match the 8 device"),
        ({"mesh.tensor": "4"}, "mesh.tensor is 4, which does not divide"),
        ({"batch.minibatches": "99"}, "batch.minibatches"),
        ({"agent.max_tokens": "8"}, "agent.max_tokens is 8"),
        ({"agent.max_tokens": "99999"}, "positions"),
        ({"data.queries": "missing.jsonl"}, "missing.jsonl"),
        ({"data.queries": "plain.txt"}, "reward.function"),
        ({"tools.servers": "{}"}, "which no server has"),
        ({"export.folder": "plain.txt"}, "is a file"),
    ],
    ids=str,
)
def test_bad_input_is_refused_before_anything_compiles_or_is_written(
    overrides, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.txt").write_text("Where is a cafe?\nWhere is a bar?\n")
    with compilations() as compiled, pytest.raises(InputError) as refusal:
        config = load_config("demo", {"data.tasks": 8, "eval.queries": 4} | overrides)
        train(config, tmp_path / "run")
    assert message in str(refusal.value)
    assert compiled == [] and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("reply", "message"), [([], "no assistant message"), (["1" * 999], "agent.max_tokens")]
)
def test_a_conversation_that_cannot_be_trained_is_refused_by_line(reply, message, tmp_path):
    chats = [[("user", "Hi"), *(("assistant", text) for text in texts)] for texts in (["Hello"], reply)]
    lines = [
        json.dumps({"messages": [{"role": role, "content": text} for role, text in chat]}) for chat in chats
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(lines))
    config = load_config("demo", {"data.conversations": str(tmp_path / "chats.jsonl"), "eval.queries": 0})
    with pytest.raises(InputError, match=rf"chats\.jsonl:2.*{message}"):
        train_sft(config, tmp_path / "run")


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl"])
def test_a_folder_with_someone_elses_files_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text('{"mine": true}')
    with pytest.raises(InputError, match="another --workdir"):
        train(load_config("demo", {"data.tasks": 8, "eval.queries": 0}), tmp_path)
    assert (tmp_path / name).read_text() == '{"mine": true}'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config(:", "SyntaxError"),
        ("x = 1", "has no get_config"),
        ("def get_config(): return 3", "gave no config"),
    ],
)
def test_a_broken_config_file_is_refused(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_config(str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--steps=5"], "Did you mean --config.steps?"),
        (["--learning_rate", "1"], "Did you mean --config.optimizer.learning_rate?"),
        (["--config.model.path", "--workdir=run"], "--config.model.path has no value"),
        (["--config.model.path"], "--config.model.path has no value"),
    ],
)
def test_a_field_written_as_a_flag_or_without_a_value_is_refused(argv, message, monkeypatch):
    monkeypatch.setattr(cli.flags, "FLAGS", cli.flags.FlagValues())  # Other commands' flags may be defined.
    with pytest.raises(InputError) as refusal:
        cli.take_overrides(argv, {})
    assert message in str(refusal.value)


def run(*flags):
    return subprocess.run([sys.executable, "-m", "experiments.gspo", *flags], capture_output=True, text=True)


def test_a_refusal_is_one_line_and_a_failing_exit():
    done = run("--config=demo", "--config.sede", "1")
    assert (done.returncode, done.stderr) == (1, "error: The config has no field sede. Did you mean seed?\n")


def test_help_lists_every_field():
    done = run("--help")
    assert done.returncode == 0
    assert all(f"--config.{field}=" in done.stdout for field in FIELDS)
