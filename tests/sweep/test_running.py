"""Resuming, failures, and what a sweep makes of its trials' metrics."""

import asyncio
import dataclasses
import json
import shutil

import pytest
from matplotlib.figure import Figure
from scipy import stats

from experiments.sweep import report
from experiments.sweep.running import run_sweep
from tests.browser import chromium, opened
from tests.sweep.support import fake_launch, flags_of, plan_of, run, table

VETOES = "grid({'reward.veto': ['none', 'hard']}, seeds(3))"
CURVES = {
    "none": [[0.1, 0.2, 0.3, 0.4], [0.1, 0.3, 0.5, 0.6], [0.1, 0.2, 0.2, 0.8]],
    "hard": [[0.1, 0.4, 0.4, 0.5], [0.1, 0.7, 0.7, 0.8], [0.1, 0.2, 0.9, 0.9]],
}


def rewards(flags):
    return CURVES[flags["reward.veto"]][int(flags["seed"])]


def summary(plan, metric):
    return {row["arm"]: row for row in table(plan.folder / "summary.csv") if row["metric"] == metric}


def test_means_intervals_and_paired_differences_are_students(tmp_path):
    results = run(plan := plan_of(tmp_path, VETOES), fake_launch(rewards), parallel=2)
    none, hard = ([curve[-1] for curve in CURVES[arm]] for arm in CURVES)
    row = summary(plan, "eval/reward")["hard"]
    assert [float(row[end]) for end in ("low", "high")] == pytest.approx(
        stats.ttest_1samp(hard, 0).confidence_interval()
    )
    assert [float(row[f"difference_{end}"]) for end in ("low", "high")] == pytest.approx(
        stats.ttest_rel(hard, none).confidence_interval()
    )
    last = table(plan.folder / "results.csv")[-1]
    assert (last["reward.veto"], last["seed"], last["status"], last["episodes"]) == (
        "hard",
        "2",
        "done",
        "30",
    )
    assert (float(last["mean/reward"]), last["median/seconds"]) == (pytest.approx(1 / 3), "4")
    assert "hard 3/3 0.733 (0.216 to 1.250) 0.133" in " ".join(report.table(results).split())


def test_the_target_is_the_worst_end_of_a_seed_and_an_arm_that_misses_a_fixed_one_has_no_mean(tmp_path):
    run(plan := plan_of(tmp_path, VETOES), fake_launch(rewards))
    rows = table(plan.folder / "results.csv")
    assert [row["target"] for row in rows] == ["0.4", "0.6", "0.8"] * 2
    assert [row["episodes_to_target"] for row in rows] == ["30", "30", "30", "10", "10", "20"]

    run(plan := plan_of(tmp_path, f"Sweep(trials={VETOES}, target=0.5)"), launch=None)
    none, hard = summary(plan, "episodes_to_target").values()
    assert (none["seeds"], none["mean"], hard["mean"], hard["difference"]) == ("2", "", "20.0", "")


def test_a_trial_that_got_worse_sets_no_target_and_misses_it(tmp_path):
    curves = {"none": [0.3, 0.2, 0.1], "hard": [0.3, 0.4, 0.5]}
    run(plan := plan_of(tmp_path, VETOES, seed="0"), fake_launch(lambda flags: curves[flags["reward.veto"]]))
    assert [row["episodes_to_target"] for row in table(plan.folder / "results.csv")] == ["", "20"]


def test_if_no_trial_improved_there_is_no_target_to_reach_in_no_episodes(tmp_path):
    results = run(plan_of(tmp_path, VETOES, seed="0"), fake_launch(lambda _: [0.3, 0.2]))
    assert "episodes_to_target" not in results.comparisons


def test_seeds_that_agree_give_no_interval(tmp_path):
    gains = {"none": 0.0, "hard": 0.1}
    fake = fake_launch(lambda flags: [0, int(flags["seed"]) / 3 + gains[flags["reward.veto"]]])
    hard = run(plan_of(tmp_path, VETOES), fake).comparisons["eval/reward"]["hard"]
    assert hard.mean.low < hard.mean.high and hard.difference[:3] == (pytest.approx(0.1), None, None)


def test_a_mean_that_lacks_a_failed_trial_says_so_and_rewards_are_drawn_only_if_compared(tmp_path):
    def fake(flags):
        return "Diverged." if (flags["reward.veto"], flags["seed"]) == ("hard", "2") else rewards(flags)

    results = run(plan := plan_of(tmp_path, VETOES), fake_launch(fake))
    row, page = summary(plan, "eval/reward")["hard"], (plan.folder / "report.html").read_text()
    assert [row[name] for name in ("trials", "finished", "failed", "pairs")] == ["3", "2", "1", "2"]
    assert "hard 2/3, 1 failed 0.650" in " ".join(report.table(results).split())
    assert "1 failed" in page and "on 2 of 3 seeds" in page and "<h3>reward</h3>" in page

    sweep = plan.sweep.model_copy(update={"metrics": ("mean/loss",)})
    report.write(dataclasses.replace(plan, sweep=sweep), results)
    assert "<h3>reward</h3>" not in (plan.folder / "report.html").read_text()


def test_a_failed_trial_stops_no_other_and_only_what_is_not_done_runs_again(tmp_path):
    def started_by(fake, **overrides):
        run(plan_of(tmp_path, VETOES, **overrides), fake_launch(fake, started := []))
        return started

    assert len(started_by(lambda flags: "No judge." if flags["seed"] == "1" else rewards(flags))) == 6
    rows = table(tmp_path / "run/results.csv")
    assert [(row["status"], row["error"]) for row in rows[:2]] == [("done", ""), ("failed", "No judge.")]
    assert started_by(rewards) == ["reward.veto=none,seed=1", "reward.veto=hard,seed=1"]
    assert started_by(rewards) == []
    shutil.rmtree(tmp_path / "run/trials/reward.veto=hard,seed=0")
    (tmp_path / "run/trials/reward.veto=hard,seed=2/metrics.jsonl").unlink()
    assert started_by(rewards) == ["reward.veto=hard,seed=0", "reward.veto=hard,seed=2"]
    assert len(started_by(rewards, steps="200")) == 6


def test_some_trials_can_run_alone_and_the_results_keep_all(tmp_path):
    plan = plan_of(tmp_path, VETOES)
    for only in ("hard,seed=[01]", "none,seed=2"):
        run(dataclasses.replace(plan, only=only), fake_launch(rewards))
    assert [row["status"] == "done" for row in table(plan.folder / "results.csv")] == [0, 0, 1, 1, 1, 0]
    assert summary(plan, "eval/reward")["hard"]["difference"] == ""  # They have no seed in common.


def test_trials_that_run_at_once_have_slots_of_their_own(tmp_path):
    busy, seen, fake = set(), set(), fake_launch(rewards)

    async def launch(launcher, command, log):
        assert launcher[0] not in busy
        busy.add(launcher[0])
        status = await fake(launcher, command, log)
        seen.add(frozenset(busy))
        busy.remove(launcher[0])
        return status

    asyncio.run(run_sweep(plan_of(tmp_path, VETOES), 2, [["gpu{slot}"]], launch))
    assert max(seen, key=len) == {"gpu0", "gpu1"}


def test_a_cascades_stages_and_its_evaluation_become_columns(tmp_path):
    async def launch(launcher, command, log):
        if command[0] == "experiments.evaluate":
            assert flags_of(command)["model.path"] == str(log.parent / "rl/model")
            (log.parent / "evaluation").mkdir()
            (log.parent / "evaluation/results.json").write_text(json.dumps({"bfcl/score": 0.25}))
            return 0
        (log.parent / "rl").mkdir()
        stages = {"sft": {"eval/reward": 0.1, "families": {}}, "rl": {"eval/reward": 0.2}}
        (log.parent / "stages.json").write_text(json.dumps(stages))
        return await fake_launch(lambda _: [0.1, 0.2])(launcher, ["", f"--workdir={log.parent}/rl"], log)

    run(plan := plan_of(tmp_path, "Sweep(trials=seeds(1), command='cascade', evaluation={})"), launch)
    (row,) = table(plan.folder / "results.csv")
    assert [row[name] for name in ("sft/eval/reward", "eval/reward", "evaluation/bfcl/score")] == [
        "0.1",
        "0.2",
        "0.25",
    ]


def test_the_picture_has_each_arms_means_and_its_name_as_text(tmp_path, monkeypatch):
    names, saved = [r"$\nope{$", "_无"], []
    plan = plan_of(tmp_path, f"grid({{'agent.prompt.system': {names}}}, seeds(2))")
    results = run(plan, fake_launch(lambda flags: [0.1, 0.2 + 0.2 * int(flags["seed"])]))
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: (saved.append(figure), save(figure, path)))

    assert report.draw(plan, results)
    assert (plan.folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert [text.get_text() for text in saved[0].legends[0].get_texts()] == names
    assert list(saved[0].axes[0].lines[1].get_ydata()) == pytest.approx([0.1, 0.3])


def test_a_sweep_with_no_finished_trial_has_no_picture(tmp_path):
    plan = plan_of(tmp_path, "seeds(1)")
    results = run(plan, fake_launch(lambda flags: "It broke."))
    (plan.folder / "curves.png").touch()
    assert not report.draw(plan, results)
    assert not (plan.folder / "curves.png").exists()


def test_text_stays_text_in_the_tables_and_on_the_page(tmp_path):
    texts = ["<script>alert(1)</script>", ' =HYPERLINK("x"),\n;=1', "@SUM(A1)"]
    plan = plan_of(tmp_path, f"grid({{'agent.prompt.system': {texts}}}, seeds(2))")

    def fake(flags):
        return "-2+<img src=x>" if "@" in flags["agent.prompt.system"] else [-1, int(flags["seed"]) - 0.5]

    run(plan, fake_launch(fake))
    rows = table(plan.folder / "results.csv")[::2]
    assert [row["agent.prompt.system"] for row in rows] == [texts[0], f"'{texts[1]}", f"'{texts[2]}"]
    assert (rows[0]["eval/reward"], rows[2]["error"]) == ("-0.5", "'-2+<img src=x>")
    with chromium() as browser, opened(browser, plan.folder / "report.html") as page:
        card = page.locator(".comparisons .card").first
        assert card.locator("th span").all_text_contents() == texts and card.locator("circle").count() == 4
        assert page.locator("td.bad").first.text_content() == "-2+<img src=x>"
        assert page.locator(".chart").first.locator(".band").count() == 2
        assert (
            plan.folder / page.locator("a").last.evaluate("a => decodeURIComponent(a.pathname)")
        ).is_file()


def test_a_swept_key_reaches_no_name_or_file(tmp_path, capsys):
    keys = {"tools.servers.own": [{"command": "run", "args": [f"--key=SECRET_{n}"]} for n in "ab"]}
    urls = {"user.url": [f"http://127.0.0.1:1/SECRET_{n}/v1" for n in "ab"], "user.model": ["m"]}
    plan = plan_of(tmp_path, f"grid({keys}, {urls})")
    run(plan, fake_launch(lambda _: [0.1, 0.2]))
    assert [row["status"] for row in table(plan.folder / "results.csv")] == ["done"] * 4
    written = [f"{path} {path.read_bytes()}" for path in plan.folder.rglob("*") if path.is_file()]
    assert "secret_" not in f"{written} {capsys.readouterr()}".lower()
