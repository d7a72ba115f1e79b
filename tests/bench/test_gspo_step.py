import pytest

from experiments.bench import gspo_step, harness, loop, synthetic
from stagent_jax import RunError
from stagent_jax.agent import load_tokenizer

PEER = {"seconds": 16.0, "tokens": 60.0, "moved": 1e-6}


@pytest.fixture
def canned(monkeypatch, tmp_path):
    """A full-size harness whose sides all answer at once. Our steps take 2 s, after a slow first one."""
    step = {"seconds": 2, "time/sampling": 1, "time/training": 1, "sampled_tokens": 60, "compile_seconds": 0}
    record = loop.Record([step | {"seconds": 99, "compile_seconds": 97}, step], [], [[1, 2]], 0)
    monkeypatch.setattr(harness.Harness, "ours", lambda *_: record)
    monkeypatch.setattr(harness.Harness, "run", lambda *_: PEER)
    monkeypatch.setattr(gspo_step, "tunix", lambda *_: PEER)
    monkeypatch.setattr(gspo_step, "TUNIX", tmp_path)
    return harness.Harness()


def test_each_case_is_held_to_its_peers_target(canned):
    assert [(each.work, each.against, each.ratio, each.met) for each in gspo_step.run(canned)] == [
        ("GSPO step, dense, short prompts", "TRL", 8, True),
        ("GSPO step, dense, short prompts", "Tunix", 8, True),
        ("GSPO step, MoE, short prompts", "TRL", 8, True),
        ("GSPO step, dense, long prompts", "TRL", 8, True),
        ("GSPO step, dense, long prompts", "Tunix", 8, False),
        ("GSPO step, MoE, long prompts", "TRL", 8, True),
    ]


def test_without_its_environment_tunix_is_left_out_in_one_line(canned, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(gspo_step, "TUNIX", tmp_path / "absent")
    assert [each.against for each in gspo_step.run(canned)] == ["TRL"] * 4
    (line,) = capsys.readouterr().out.splitlines()
    assert "Tunix" in line and "make bench-step" in line


def test_a_peer_that_does_not_train_is_refused(canned, monkeypatch):
    monkeypatch.setattr(gspo_step, "tunix", lambda *_: PEER | {"moved": 0.0})
    with pytest.raises(RunError, match="Tunix left some weights"):
        gspo_step.run(canned)


def test_the_system_message_has_its_length_and_many_different_tokens():
    tokens = load_tokenizer(synthetic.SEED).encode(gspo_step.system_message(768))
    assert len(tokens) == 768 and len(set(tokens)) > 200
    assert gspo_step.system_message(0) == ""
