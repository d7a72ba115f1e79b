"""What a refresh reads and keeps, and where the report ends up."""

import statistics
import threading

import pytest

from experiments.report import rebuild
from stagent_jax import InputError
from stagent_jax.report import Report, episodes, reader, report
from stagent_jax.report.curves import Curve
from stagent_jax.storage import workdir
from tests.preemption.conftest import bucket  # noqa: F401
from tests.report.support import episode, group, groups_in, log_step, start, tokenizer
from tools_env.map_view import MAP_VIEW


def log_steps(logs, steps, text="Step"):
    for step in steps:
        log_step(logs, step, [group(episode(f"{text} {step}"))])


def queries(folder):
    return [each["query"] for each in groups_in(folder / "report.html")]


def test_a_long_curve_keeps_few_points_and_its_mean():
    curve = Curve()
    for step in range(1, 4097):
        curve.add(step, step % 8)
    steps, values = zip(*curve.points(), strict=True)
    assert len(steps) == curve.most_points and list(steps) == sorted(steps) and steps[-1] > 4080
    assert statistics.fmean(values) == 3.5 and curve.last == (4096, 0)


def test_a_refresh_reads_only_what_is_new_and_equals_a_rebuilt_report(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_STEPS", 4)
    read, parse, sample = [], reader.parse_row, episodes.sample
    monkeypatch.setattr(reader, "parse_row", lambda *given: read.append("row") or parse(*given))
    monkeypatch.setattr(episodes, "sample", lambda *given: read.append("file") or sample(*given))
    live = Report(tmp_path, view=MAP_VIEW)
    with start(tmp_path) as logs:
        for step in range(1, 31):
            log_steps(logs, [step])
            read.clear()
            live.write()
            assert read == ["row", "file"] and len(queries(tmp_path)) <= 6
    assert queries(tmp_path) == [f"Step {step}" for step in (30, 24, 16, 8, 1)]
    refreshed = (tmp_path / "report.html").read_bytes()
    rebuild(str(tmp_path), [])
    assert (tmp_path / "report.html").read_bytes() == refreshed
    rebuild(str(tmp_path), [5, 6])
    assert queries(tmp_path) == ["Step 6", "Step 5"]


def test_steps_that_a_resume_runs_again_are_replaced_and_a_torn_row_waits(tmp_path):
    live = Report(tmp_path)
    with start(tmp_path) as logs:
        log_steps(logs, [1, 2, 3])
        live.write()
    with start(tmp_path, 1) as logs:
        log_step(logs, 2, [group(episode("Again 2", reward=0.5))])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "rew')
    live.write()
    assert queries(tmp_path) == ["Again 2", "Step 1"]


def test_long_episodes_are_cut_in_the_middle_and_keep_their_answer(tmp_path):
    long = episode("q" * 30_000, "The answer.", [({}, "first" + "x" * 1_000_000 + "last")])
    with start(tmp_path) as logs:
        log_step(logs, 1, [group(long, long)] * 5)
    Report(tmp_path, tokenizer=tokenizer()).write()
    assert (tmp_path / "report.html").stat().st_size < 300_000
    shown = groups_in(tmp_path / "report.html")[0]["episodes"][0]
    (_, result), answer = shown["turns"][-2:]
    assert result.startswith("first") and result.endswith("last") and "characters are left out" in result
    head, left_out, tail, (pieces, _) = shown["tokens"]
    assert len(head) + left_out + len(tail) == 30_000 and ["assistant", "".join(pieces)] == answer


def test_a_call_that_could_not_be_read_is_not_shown_as_an_empty_one(tmp_path):
    trajectory = episode(calls=[({}, "Error")])
    trajectory.messages[1]["tool_calls"][0]["function"]["name"] = ""
    with start(tmp_path) as logs:
        log_step(logs, 1, [group(trajectory)])
    Report(tmp_path).write()
    role, text = groups_in(tmp_path / "report.html")[0]["episodes"][0]["turns"][1]
    assert role == "call" and "malformed" in text


def test_it_is_written_during_the_run_off_its_thread_and_no_failure_ends_the_run(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(report, "REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(report, "_MOST_BUSY", 1)
    write, threads, tried = report.write_page, [], threading.Semaphore(0)

    def failing_at_first(*given, **values):
        threads.append(threading.current_thread())
        try:
            if len(threads) == 1:
                raise OSError("No space left on device")
            write(*given, **values)
        finally:
            tried.release()

    monkeypatch.setattr(report, "write_page", failing_at_first)
    with start(tmp_path) as logs, pytest.raises(KeyboardInterrupt), Report(tmp_path).refreshing():
        assert tried.acquire(timeout=60)
        log_steps(logs, [1])
        assert tried.acquire(timeout=60) and queries(tmp_path) == ["Step 1"]
        assert threading.current_thread() not in threads
        log_steps(logs, [2])
        raise KeyboardInterrupt
    assert queries(tmp_path) == ["Step 2", "Step 1"] and "No space left" in caplog.text


def test_a_bucket_gets_the_report_with_episodes_that_the_mirror_has_given_up(bucket):  # noqa: F811
    folder = workdir.locate("gs://bucket/run")
    with workdir.claim(folder), start(folder) as logs, Report(folder).refreshing():
        log_steps(logs, [1, 2])
        workdir.upload(folder)
        assert not (folder / "trajectories/train-000001.jsonl").stat().st_size
    assert queries(bucket / "run") == ["Step 2", "Step 1"]
    rebuild("gs://bucket/run", [1])
    assert queries(bucket / "run") == ["Step 1"]


def test_what_is_no_run_or_is_damaged_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        rebuild(str(tmp_path / "absent"), [])
    assert not (tmp_path / "absent").exists()
    with start(tmp_path) as logs:
        log_steps(logs, [1])
    with pytest.raises(InputError, match="--steps has 2, of which no episode"):
        rebuild(str(tmp_path), [1, 2])
    (tmp_path / "trajectories/train-000001.jsonl").write_text("[1]\n")
    with pytest.raises(InputError, match=r"train-000001\.jsonl has a line"):
        rebuild(str(tmp_path), [])
