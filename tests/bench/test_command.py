import json

import pytest
from absl.testing import flagsaver

from experiments.bench import __main__ as bench
from experiments.bench import decode, experts, harness, machine, train
from experiments.bench.results import Result, Target, table
from stagent_jax import InputError, RunError

CPU = {"platform": "cpu", "device": "cpu", "device_bytes": 0}
H100 = {"platform": "gpu", "device": "NVIDIA H100 80GB HBM3", "device_bytes": 75 * 2**30}
FASTER = Result("Step", "ms", 100, 150, "peer", 50, Target("ratio", ">=", 1.4), speedup=True, note="A note.")


@pytest.fixture
def command(in_process):
    def run(*names, **values):
        bench.flags.FLAGS.mark_as_parsed()
        with flagsaver.flagsaver(**values):
            bench.main(list(names))

    return run


@pytest.mark.parametrize(
    ("result", "ratio", "met"),
    [
        (FASTER, 1.5, True),
        (Result("", "ms", 150, 100, target=Target("ratio", ">=", 1.4), speedup=True), 2 / 3, False),
        (Result("", "ms", 30, 10, target=Target("ratio", "<=", 2)), 3, False),
        (Result("", "tok/s", 2000, 200, target=Target("ours", ">=", 2300)), 10, False),
        (Result("", "ms", 7, target=Target("ours", "<=", 8)), None, True),
        (Result("", "ms", 7, target=Target("ratio", "<=", 8)), None, None),
        (Result("", "ms", 7, 7), 1, None),
    ],
)
def test_a_verdict_follows_from_the_figure_that_the_target_names(result, ratio, met):
    assert (result.ratio, result.met) == (ratio, met)


def test_the_table_shows_each_figure_and_claims_nothing_without_the_peer():
    alone = Result("Alone", "tok/s", 12345.6, against="peer", target=Target("ratio", ">=", 3))
    _, _, first, second, _, note = table([FASTER, alone]).splitlines()
    first, second = ("|".join(cell.strip() for cell in row.split("|")) for row in (first, second))
    assert first == "|Step|ms|100|150|peer|50.0|1.50x as fast|>= 1.4x as fast|met|"
    assert second == "|Alone|tok/s|12,346|||||>= 3x|no peer|"
    assert note == "- Step: A note."


def test_without_names_it_runs_what_the_machine_can():
    assert bench.suited([], H100, small=False) == bench.suited([], CPU, small=True) == list(bench.NAMES)
    for found in (CPU, H100 | {"device_bytes": 40 * 2**30}):
        left_out = set(bench.NAMES) - set(bench.suited([], found, small=False))
        assert left_out == {"decode", "prefill", "train", "lora"}


def test_help_lists_every_benchmark():
    assert all(f"\n  {name} " in bench.__doc__ for name in bench.NAMES)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("decod", {}, "Did you mean decode"),
        ("zzz", {}, "Choose from decode, prefill"),
        ("veto", {}, "python -m experiments.bench.veto"),
        ("curation.lexical", {}, "python -m experiments.bench.curation.lexical"),
        ("curation", {}, r"Did you mean curation\."),
        ("decode", {}, "needs a GPU with 80 GB. --size=small"),
        ("experts", {"output": "/no/such/folder/out.json"}, "--output=.* cannot be written"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(command, name, values, message):
    with pytest.raises(InputError, match=message):
        command(name, **values)


def test_a_target_holds_only_at_full_size_on_its_own_hardware(in_process, monkeypatch):
    monkeypatch.setattr(train, "run", lambda _: [FASTER])
    full = bench.Harness()
    assert bench.measure("train", full, H100)[0].met
    assert bench.measure("train", full, H100 | {"device": "NVIDIA H200"})[0].met is None
    assert bench.measure("train", in_process, H100)[0].met is None


def test_a_failure_or_a_missing_peer_costs_no_other_result(command, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(machine, "PEERS", ("no-such-peer",))
    monkeypatch.setattr(decode, "run", lambda _: 1 / 0)
    monkeypatch.setattr(experts, "run", lambda harness: [Result("Work", "s", 2, *harness.peer("train"))])
    with pytest.raises(RunError, match=r"decode failed\. ZeroDivisionError"):
        command("decode", "experts", size="small", output=str(tmp_path / "out.json"))

    report, printed = json.loads((tmp_path / "out.json").read_text()), capsys.readouterr().out
    assert [(row["benchmark"], row["ours"], row["peer"]) for row in report["results"]] == [
        ("experts", 2, None)
    ]
    assert list(report["failed"]) == ["decode"]
    assert "for want of no-such-peer. Run: pip install" in printed
    assert f"jax {report['machine']['versions']['jax']}" in printed and "| Work " in printed


def test_the_peak_memory_of_a_side_leaves_out_that_of_the_command():
    ballast = b"x" * 600_000_000
    side = harness.Harness().ours(harness.peak_resident_bytes)
    assert 10_000_000 < side < len(ballast) < harness.peak_resident_bytes()
